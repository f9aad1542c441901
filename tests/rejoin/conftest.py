import pytest

from tests.rejoin.harness import Cluster


@pytest.fixture
def cores():
    return Cluster()


@pytest.fixture
def host(cores):
    return cores.add_host("a")


@pytest.fixture
def other(cores):
    return cores.add_host("b")
