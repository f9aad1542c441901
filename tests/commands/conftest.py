import pytest

from tests.harness import Gate, watched_cluster

SETTINGS = """
kill_grace: 300ms
shared_resources: {vcs: 2}
queues:
  normal: {default: true}
  other: {priority: 10}
"""


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("shared")) as made:
        made.xce("up", "--slots", 4)
        made.configure(SETTINGS)
        yield made


@pytest.fixture
def idle(shared_cluster, tmp_path):
    """A cluster with four free slots that a module's tests use in turn, each in an empty folder of its own."""
    shared_cluster.work = tmp_path
    yield shared_cluster
    shared_cluster.cancel_active()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
