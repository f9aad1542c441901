"""How much of a report is taken for outside use, with the cores driven by hand."""

import json

import pytest

from tests.rejoin.harness import Cluster
from xce.model.config import Config
from xce.model.config_check import Contradiction, check
from xce.model.facts import ResourcesProbed

VCS = {"resources": {"vcs": 1}}
SETTINGS = {"shared_resources": {"vcs": 4, "db": 1}, "resource_probe": "/probe", "probed_resources": ("vcs",)}


class Probed(Cluster):
    def begin(self):
        self.controller.licences.begin(self.wall)

    def prints(self, output):
        self.controller.licences.reported(output)
        self.settle()

    def ends(self, used, holders=None, total=4):
        """Returns what the cluster's jobs may then hold."""
        report = {"total": total, "free": total - used}
        if holders is not None:
            report["holders"] = [dict(zip(("user", "host"), each.split("@"), strict=True)) for each in holders]
        self.prints(json.dumps({"vcs": report}).encode())
        return self.state.shared_capacity["vcs"]

    def report(self, *arguments, **named):
        self.begin()
        return self.ends(*arguments, **named)


@pytest.fixture
def cores():
    made = Probed()
    made.configure(**SETTINGS)
    return made


@pytest.fixture
def host(cores):
    return cores.add_host("a")


def test_jobs_checking_out_and_in_move_nothing_and_commit_nothing(cores, host):
    assert cores.state.shared_capacity == {"vcs": 0, "db": 1}
    assert cores.report(2) == 2
    cores.start(host, **VCS), cores.start(host, **VCS)
    assert [cores.report(used) for used in (2, 3, 4, 3, 2)] == [2] * 5
    assert len(cores.facts(ResourcesProbed)) == 1
    assert [cores.start(host, **VCS)] == cores.declined()


def test_a_job_that_starts_or_ends_while_the_probe_runs_is_not_taken_for_an_outsider(cores, host):
    assert cores.report(1) == 3
    first = cores.start(host, **VCS)
    cores.begin()
    second = cores.start(host, **VCS)
    host.finish(first), host.finish(second)
    assert cores.ends(3) == 3


def test_jobs_that_follow_one_another_while_the_probe_runs_do_not_hide_an_outsider(cores, host):
    assert cores.report(0) == 4
    cores.begin()
    for _ in range(3):
        host.finish(cores.start(host, **VCS))
    assert cores.ends(3) == 2


def test_without_holders_an_outsider_that_leaves_looks_like_a_job_that_has_yet_to_check_out(cores, host):
    assert cores.report(2) == 2
    cores.start(host, **VCS), cores.start(host, **VCS)
    assert [cores.report(4), cores.report(2)] == [2, 2]
    cores.configure(**SETTINGS, checkout_within="5s")
    assert cores.report(2) == 2
    cores.wait(5)
    assert cores.report(2) == 4


def test_holders_show_outsiders_coming_and_going_whatever_the_jobs_do(cores, host):
    cores.add_host("b")
    assert cores.report(0, []) == 4
    cores.start(host, **VCS), cores.start(host, **VCS)
    assert cores.report(2, ["bo@a", "alice@b"]) == 2
    assert cores.report(3, ["alice@A.example.com"] * 2 + ["bo@desk"]) == 3
    assert cores.report(1, []) == 3  # such as one that the server reserves
    assert cores.report(2, ["alice@a"] * 2) == 4
    assert cores.report(3, ["alice@a"] * 3) == 3  # more than her jobs asked for


def test_a_checkout_beside_a_job_of_the_same_user_is_remembered_across_a_failover(cores, host):
    assert cores.report(1, ["alice@a"]) == 3
    cores.start(host, **VCS)
    cores.fail_over()
    assert cores.state.shared_capacity["vcs"] == 0
    assert [cores.report(1, ["alice@a"]), cores.report(2, ["alice@a"] * 2), cores.report(0, [])] == [3, 3, 4]


def test_a_checkout_from_before_its_machine_joined_is_not_taken_for_a_jobs(cores):
    assert cores.report(1, ["alice@a"]) == 3
    cores.start(cores.add_host("a"), **VCS)
    assert cores.report(1, ["alice@a"]) == 3


def test_a_jobs_checkout_on_a_host_that_is_forgotten_meanwhile_is_not_taken_for_an_outsiders(cores, host):
    assert cores.report(0, []) == 4
    cores.start(host, **VCS)
    cores.begin()
    host.disconnect()
    cores.operate("forget", host)
    assert host.name not in cores.state.hosts
    assert cores.ends(1, ["alice@a"]) == 4


def test_the_configuration_caps_what_a_larger_server_has_free(cores):
    assert [cores.report(40, total=50), cores.report(47, total=50), cores.report(0, total=2)] == [4, 3, 2]
    cores.configure(shared_resources={"vcs": 4})
    assert (cores.state.shared_capacity, cores.state.outside_use) == ({"vcs": 4}, {})


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        (b"", "printed no JSON object"),
        (b"vcs=3", "printed no JSON object"),
        (b" " * 5_000_000, "printed more than 4M"),
        (b'{"VCS": {"total": 4, "free": 4}}', "said nothing of vcs"),
        (b'{"vcs": {"total": 4}}', "missing required field `free`"),
        (b'{"vcs": {"total": 4, "free": 5}}', "`free` is more than `total`"),
        (b'{"vcs": {"total": 4, "free": -1}}', ">= 0 - at `$.free`"),
    ],
    ids=range(7),
)
def test_a_bad_report_stops_the_resource_and_keeps_the_estimate(cores, host, output, problem):
    assert cores.report(2) == 2
    cores.start(host, **VCS)
    cores.begin()
    cores.prints(output)
    assert problem in cores.state.outside_use["vcs"].problem
    assert cores.state.shared_capacity == {"vcs": 0, "db": 1}
    assert cores.report(2) == 2


def test_a_probe_of_an_unknown_resource_is_refused():
    with pytest.raises(Contradiction, match=r"no shared resource 'vsc'.*vcs"):
        check(Config(**SETTINGS | {"probed_resources": ("vsc",)}))
    with pytest.raises(Contradiction, match="nothing to report on"):
        check(Config(resource_probe="/probe"))
