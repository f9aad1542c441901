import pytest

from tests.faults.proxy import Proxy
from tests.faults.site import Site
from tests.harness import PATIENCE


@pytest.fixture
def cluster(cluster):
    cluster.env |= {"XCE_CONNECT_TIMEOUT": f"{PATIENCE - 10}s", "XCE_NO_CGROUPS": "1"}
    return cluster


@pytest.fixture
def site(cluster):
    return Site(cluster)


@pytest.fixture
def site_with_standby(cluster):
    return Site(cluster, controllers=2)


@pytest.fixture
def proxy(site):
    made = Proxy(site.addresses[0])
    yield made
    made.close()
