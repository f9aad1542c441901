import os

import pytest

pytest.register_assert_rewrite("tests.root.users")

from tests.faults.site import Site  # noqa: E402
from tests.harness import PATIENCE  # noqa: E402


@pytest.fixture(autouse=True)
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def cluster(cluster):
    cluster.env["XCE_CONNECT_TIMEOUT"] = f"{PATIENCE - 10}s"
    return cluster


@pytest.fixture
def site(cluster):
    return Site(cluster)
