import os

import pytest

import xce
from tests.harness import watched_cluster


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("shared")) as made:
        made.xce("up", "--slots", 4)
        made.configure("kill_grace: 300ms\nshared_resources: {vcs: 2}\nqueues: {normal: {default: true}, other: {}}")
        yield made


@pytest.fixture
def enter(monkeypatch):
    """Gives this process a cluster's environment and folder, so that the harness finds its jobs afterwards."""

    def enter(cluster):
        for name in os.environ.keys() - cluster.env.keys():
            monkeypatch.delenv(name)
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(cluster.work)

    return enter


@pytest.fixture
def idle(shared_cluster, tmp_path, enter):
    shared_cluster.work = tmp_path
    enter(shared_cluster)
    yield shared_cluster
    with xce.Client() as client:
        active = {job.id for job in client.jobs()}
        client.cancel(*active)
        client.wait(*active, timeout=90)


@pytest.fixture
def client(idle):
    with xce.Client() as made:
        yield made
