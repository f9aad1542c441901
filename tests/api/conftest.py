import pytest

from tests.harness import watched_cluster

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
    with watched_cluster(tmp_path_factory.mktemp("api")) as cluster:
        cluster.xce("up", "--slots", 4)
        cluster.configure(CONFIG)
        cluster.api = connect(cluster)
        yield cluster
        cluster.xce("down")


@pytest.fixture
def api(shared):
    return shared.api
