import getpass

import pytest

from tests.compat.tools import turn_on
from tests.harness import Gate, watched_cluster
from tests.lsf.tools import Lsf

SETTINGS = """
shared_resources: {lic: 2, spare: 1, vcssim: 2, vcssim_dynamic: 2}
queues:
  normal: {default: true}
  other: {priority: 10}
  short: {priority: 20, maximums: {time: 10m, cpus: 1, mem: 1G}}
reservations: {tapeout: {start: 2099-01-01, end: 2099-01-02, hosts: [h2], users: [ME]}}
hosts:
  h2: {variables: {bigmem: "yes"}}
""".replace("ME", getpass.getuser())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("site")) as made:
        made.start_controller(*made.init(SETTINGS))
        made.start("scheduler")
        for name in ("h1", "h2"):
            made.start_worker(name, slots=2)
        turn_on(made)
        yield made


@pytest.fixture
def lsf(site, tmp_path):
    """Two idle hosts of two slots, which a module's tests use in turn, each in an empty folder of its own."""
    site.work = tmp_path
    yield Lsf(site)
    site.cancel_active()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
