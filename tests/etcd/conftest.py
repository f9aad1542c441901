import pytest

pytest.register_assert_rewrite("tests.etcd.machines", "tests.etcd_cluster")

from tests.etcd.machines import Machines  # noqa: E402
from tests.etcd_cluster import Etcd  # noqa: E402


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path / "etcd") as made:
        yield made


@pytest.fixture
def etcd_of_three(tmp_path):
    with Etcd(tmp_path / "etcd", ["127.0.0.1"] * 3) as made:
        yield made


@pytest.fixture
def machines(tmp_path):
    """Afterwards every process is gone, and no daemon may have logged a traceback."""
    made = Machines(tmp_path)
    yield made
    logs = made.close()
    print(logs)
    assert "Traceback" not in logs
