import pytest

from tests.harness import Cluster

pytest.register_assert_rewrite("tests.api.tools")

from tests.api.tools import connect  # noqa: E402

CONFIG = """
shared_resources: {vcs: 2}
queues:
  normal: {default: true}
  other: {}
  small: {maximums: {mem: 1G}}
fair_share:
  users: {ada: {shares: 3}}
"""


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """One personal cluster for all the tests that do it no harm."""
    cluster = Cluster(tmp_path_factory.mktemp("api"))
    try:
        cluster.xce("up", "--slots", 4)
        cluster.configure(CONFIG)
        cluster.api = connect(cluster)
        yield cluster
        cluster.xce("down")
    finally:
        logs = cluster.logs()
        cluster.close()
        print(logs[-20_000:])
    assert "Traceback" not in logs


@pytest.fixture
def api(shared):
    return shared.api
