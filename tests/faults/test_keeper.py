"""The keeper, without cgroups."""

import os
import time

import pytest

from tests.faults.keeper_cases import KeeperCases, submit_nested
from tests.faults.site import await_death, await_log, end, freeze, keeper_pid, spooled, thaw
from tests.harness import kill, until
from xce.worker.keeper import procs
from xce.worker.keeper.spool import Spool


@pytest.fixture
def host(cluster, site):
    worker = cluster.start_worker()
    assert "tracked through the process tree" in cluster.logs()
    return worker


class TestWithoutCgroups(KeeperCases):
    pass


def test_a_family_lists_parents_first_in_whatever_order_its_members_were_found(cluster, host):
    _, shells = submit_nested(cluster, "+m", cluster.latch().wait)
    table = procs.Table()
    assert [process.pid for process in table.with_descendants(map(table.by_pid.get, reversed(shells)))] == shells


def test_a_new_keeper_keeps_old_outcomes_for_the_configured_window(cluster, site, host):
    site.configure("worker_resync_window: 2h\n")
    job = cluster.submit("true")
    cluster.xce("wait", job)
    until(lambda: not spooled(cluster).unacknowledged, "the outcome to be acknowledged")
    keeper = procs.look_up(keeper_pid(cluster)).identity
    end(host)
    await_death(keeper)
    (segment,) = cluster.home.glob("workers/w1/spool/*.journal")
    os.utime(segment, (time.time() - 3600,) * 2)
    cluster.start_worker()
    assert [task.attempt.job for task in Spool(str(segment.parent)).archive()] == [job]


@pytest.mark.parametrize("recover", [thaw, kill])
def test_a_host_whose_keeper_hangs_does_not_keep_jobs_that_never_start(cluster, site, host, recover):
    keeper = keeper_pid(cluster)
    freeze(keeper)
    job = cluster.submit("echo ran >> runs; exit 7", "--no-rerun")
    until(lambda: cluster.job(job)["hosts"], "the dispatch")
    site.configure("worker_resync_timeout: 10ms\n")
    await_log(host, "keeper does not answer")
    until(lambda: cluster.host("w1")["status"] in (["DISCONNECTED"], ["UNAVAIL"]), "the host to be taken out")
    site.configure()
    recover(keeper)
    assert cluster.ended(job)["exit_code"] == 7
    assert cluster.lines("runs") == ["ran"]
