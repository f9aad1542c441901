import getpass
from functools import partial

import pytest

from tests.compat.tools import run, turn_on
from tests.harness import until, watched_cluster

SETTINGS = """
shared_resources: {vcs: 2}
queues:
  normal: {default: true}
  short: {priority: 10, maximums: {time: 1h}, hosts: [n2]}
host_groups: {fast: [n2]}
reservations: {course: {start: "2099-01-01 09:00", end: "2099-01-02 09:00", hosts: [n2], users: [ME]}}
hosts:
  n1: {variables: {amd: "true"}}
  n*: {gpus: {"0": a100, "1": a100}}
""".replace("ME", getpass.getuser())


def start_site(cluster, settings=SETTINGS):
    """Two hosts, n1 and n2, with four slots each."""
    (address,) = cluster.init(settings)
    cluster.start_controller(address)
    cluster.start("scheduler")
    for name in ("n1", "n2"):
        cluster.start_worker(name)
    turn_on(cluster, "slurm")


class Slurm:
    """`slurm.squeue("-h")` runs a command, as `Cluster.xce` does."""

    def __init__(self, cluster):
        self.cluster, self.work = cluster, cluster.work

    def __getattr__(self, command):
        return partial(run, self.cluster, command)

    def submit(self, command, *options):
        return int(self.sbatch("--parsable", *options, "--wrap", command).stdout)

    def output_of(self, command, *options, status=0, **settings):
        self.sbatch("--wait", "--output=out", *options, "--wrap", command, status=status, **settings)
        return self.cluster.lines("out")

    def queue(self, layout, *options):
        return self.squeue("-h", "-o", layout, *options).stdout.splitlines()

    def account(self, job, fields, *options):
        return self.sacct("-nP", "-j", job, "-o", fields, *options).stdout.splitlines()

    def await_state(self, job, state):
        until(lambda: set(self.queue("%T", "-t", "all", "-j", job)) == {state}, f"job {job} to be {state}")


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("slurm")) as made:
        start_site(made)
        yield made


@pytest.fixture
def slurm(site, tmp_path):
    """The tests use one idle site in turn, each in an empty folder."""
    site.work = tmp_path
    yield Slurm(site)
    site.cancel_active()
