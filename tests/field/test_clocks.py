"""Case 12: machines whose clocks disagree, or are stepped."""

import os
import re
import time

import pytest

from tests.compat.tools import run, turn_on
from tests.faults.site import await_log, end, outcome, seconds_of
from tests.harness import PATIENCE, until
from tests.rejoin.harness import Cluster as Cores
from xce.controller.core import KEEP_REQUEST_KEYS_MS

SHIFTED = """
import os, time
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + int(os.readlink({link!r})) * 60 * 10**9
time.time = lambda: time.time_ns() / 10**9
"""
NEGATIVE = re.compile(r"\s-\d")


class Clock:
    """The wall clock of the processes that are given its `env`."""

    def __init__(self, folder, minutes=0):
        folder.mkdir()
        self._link, self.env = folder / "minutes", {"PYTHONPATH": str(folder)}
        (folder / "sitecustomize.py").write_text(SHIFTED.format(link=str(self._link)))
        self.set(minutes)

    def set(self, minutes):
        os.symlink(str(minutes), draft := self._link.with_name("draft"))
        draft.replace(self._link)


def check_times(cluster, row):
    """Returns how long it waited and ran. The run time is one that the test could have seen."""
    submitted, started, finished = (seconds_of(row[f"{each}_at"]) for each in ("submitted", "started", "finished"))
    assert started <= finished < started + PATIENCE
    assert int(run(cluster, "sacct", "-nX", "-j", row["id"], "-o", "ElapsedRaw").stdout) in range(PATIENCE)
    return started - submitted, finished - started


@pytest.mark.slow
@pytest.mark.parametrize("minutes", [-20, 20])
def test_12_a_workers_clock_changes_no_start_limit_or_duration(cluster, site, tmp_path, minutes):
    clock, latch = Clock(tmp_path / "clock", minutes), cluster.latch()
    worker = cluster.start_worker(env=clock.env)
    turn_on(cluster)
    assert f"The clock of worker w1 is 20m {'ahead' if minutes > 0 else 'behind'}" in cluster.xce("doctor").stdout
    within_limits = cluster.submit(latch.wait, "--time", "5m", "--deadline", "+5m")
    abandoned, over_time = cluster.submit(cluster.latch().wait), cluster.submit("sleep 1000", "--time", "1s")
    asked, suspended = time.monotonic(), cluster.submit("sleep 1000", "--deadline", "+8s")
    until(lambda: (row := cluster.job(suspended))["started_at"] or row["reason"], "the start")
    cluster.xce("suspend", suspended, status=None)  # so that only its deadline can end it

    row = cluster.ended(over_time)
    waited, ran = check_times(cluster, row)
    assert (row["reason"], 0 <= waited < PATIENCE, ran >= 0.999) == ("timeout", True, True)
    assert run(cluster, "squeue", "-h", "-j", over_time, "-t", "all", "-o", "%T").stdout == "TIMEOUT\n"
    assert run(cluster, "squeue", "-h", "-j", over_time).stdout == ""
    assert int(run(cluster, "sacct", "-nX", "-j", within_limits, "-o", "ElapsedRaw").stdout) in range(PATIENCE)
    row = cluster.ended(suspended)
    assert (row["reason"], "deadline" in row["detail"]) == ("timeout", True)
    assert time.monotonic() - asked >= 8

    clock.set(-minutes)
    cluster.xce("run", "--", "sleep", "0.2")  # the keeper has looked at its limits since
    latch.open()
    row = cluster.ended(within_limits)
    assert outcome(row) == ("DONE", None, 0, 1)
    check_times(cluster, row)

    end(worker)
    cluster.xce("cancel", "--force", abandoned)
    check_times(cluster, cluster.job(abandoned))


@pytest.mark.slow
def test_12_a_step_of_the_controllers_clock_delays_and_times_out_nothing(cluster, tmp_path):
    clock, latch = Clock(tmp_path / "clock"), cluster.latch()
    (address,) = cluster.init("lost_after: 1m\n")
    controller = cluster.start_controller(address, env=clock.env)
    await_log(controller, "primary for term")
    cluster.start("scheduler", env=clock.env)
    cluster.start_worker()
    turn_on(cluster)
    throughout = cluster.submit(latch.wait, "--time", "5m")
    cluster.await_state(throughout, "RUN")

    for minutes in (60, -60, 0):
        held, abandoned = cluster.submit("true", "--hold"), cluster.submit("sleep 1000")
        cluster.await_state(abandoned, "RUN")
        clock.set(minutes)
        cluster.xce("cancel", "--force", abandoned)
        cluster.xce("release", held)
        short = cluster.submit("sleep 0.3", "--time", "5m", "--after", held)
        assert [outcome(cluster.ended(job)) for job in (held, short)] == [("DONE", None, 0, 1)] * 2
        assert check_times(cluster, cluster.job(short))[1] >= 0.299
        check_times(cluster, cluster.job(held))
        assert cluster.job(abandoned)["started_at"] <= cluster.job(abandoned)["finished_at"]

    latch.open()
    row = cluster.ended(throughout)
    assert outcome(row) == ("DONE", None, 0, 1)
    check_times(cluster, row)
    assert "UNAVAIL" not in controller.log.read_text()
    # One job was submitted two hours after it started, by the clocks of those moments.
    for listing in "bhist -a", "bhist -a -l", "bjobs -a -l", "sacct -S now-1days -o Elapsed,Planned,Suspended":
        assert not NEGATIVE.search(run(cluster, *listing.split()).stdout), listing
    for listing in "jobs --all", "usage", "usage --json":
        assert not NEGATIVE.search(cluster.xce(*listing.split()).stdout), listing


@pytest.mark.parametrize("failover", [False, True])
def test_12_a_clock_that_leaps_ahead_forgets_no_request_that_may_be_retried(monkeypatch, failover):
    """On the cores, where minutes can pass."""
    cores = Cores()
    cores.wait(KEEP_REQUEST_KEYS_MS / 1000 - 30)
    cores.submit()
    keys = cores.state.answers.count
    wall = Cores.wall.fget
    monkeypatch.setattr(Cores, "wall", property(lambda self: wall(self) + 4 * KEEP_REQUEST_KEYS_MS))
    if failover:
        cores.fail_over()
    cores.submit()
    cores.wait(KEEP_REQUEST_KEYS_MS / 1000 - 1)
    assert cores.state.answers.count == keys + 1
    cores.wait(60)
    assert cores.state.answers.count < keys
