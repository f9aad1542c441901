import pytest

from tests.harness import Cluster, Gate

SETTINGS = """
kill_grace: 300ms
shared_resources: {vcs: 2}
queues:
  normal: {default: true}
  other: {priority: 10}
"""


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("shared"))
    try:
        made.xce("up", "--slots", 4)
        made.configure(SETTINGS)
        yield made
        assert "Traceback" not in made.logs()
    finally:
        made.close()


@pytest.fixture
def idle(shared_cluster, tmp_path):
    """A cluster with four free slots that a module's tests use in turn, each in an empty folder of its own."""
    shared_cluster.work = tmp_path
    yield shared_cluster
    if active := {row["id"] for row in shared_cluster.json("jobs")}:
        shared_cluster.xce("cancel", *active, status=None)
        shared_cluster.xce("wait", *active, status=None)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
