import pytest

from tests.api.tools import connect
from tests.compat.tools import turn_on
from tests.harness import watched_cluster
from tests.limits.caps import capped
from xce.home import Home
from xce.model.limits import MIB


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("limits")) as cluster:
        cluster.xce("up", "--slots", 2, preexec_fn=capped(seconds=60, memory=1024 * MIB))
        turn_on(cluster, "lsf", "slurm")
        cluster.api = connect(cluster)
        cluster.submit("true", "--hold", "--array", "1-20000")  # for others to depend on
        yield cluster


@pytest.fixture
def site(shared, tmp_path):
    """A cluster whose daemons are capped. One that died of it would have been started again, with another pid."""
    shared.work = tmp_path
    daemons = sorted(Home(str(shared.home)).daemons())
    yield shared
    assert sorted(Home(str(shared.home)).daemons()) == daemons
