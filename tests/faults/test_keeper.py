"""The keeper, without cgroups."""

import os
import resource
import subprocess
import time

import pytest
from msgspec import structs

from tests.faults.keeper_cases import KeeperCases
from tests.faults.site import await_death, await_log, end, freeze, keeper_pid, note_of, outcome, spooled, thaw
from tests.harness import kill, until
from xce.worker.keeper import procs
from xce.worker.keeper.notes import write_note
from xce.worker.keeper.spool import Spool


@pytest.fixture
def host(cluster, site):
    worker = cluster.start_worker()
    assert "tracked through the process tree" in cluster.logs()
    return worker


class TestWithoutCgroups(KeeperCases):
    pass


def test_a_reused_pid_is_neither_signalled_nor_adopted(cluster, host):
    job = cluster.submit(cluster.latch().wait)
    path, note = note_of(cluster, job)
    keeper = keeper_pid(cluster)
    end(host)
    for pid in (keeper, note.launcher[0], note.main[0]):
        kill(pid)
    with subprocess.Popen(["sleep", "1000"], env=cluster.env, start_new_session=True) as stranger:
        try:
            earlier_holder = stranger.pid, note.main[1]
            assert procs.look_up(stranger.pid).identity != earlier_holder
            with path.open("wb") as file:
                write_note(file.fileno(), structs.replace(note, launcher=earlier_holder, main=earlier_holder))
            cluster.start_worker()
            assert outcome(cluster.ended(job)) == ("EXIT", "lost", None, 1)
            assert stranger.poll() is None
        finally:
            stranger.kill()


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


def test_a_host_whose_spool_cannot_be_written_is_closed_and_its_jobs_go_elsewhere(cluster, host):
    # Room for a launcher's note, but not for a job's record. Unlike a file's mode, this binds root too.
    resource.prlimit(keeper_pid(cluster), resource.RLIMIT_FSIZE, (200, 200))
    job = cluster.submit("echo $XCE_HOSTS >> runs", "--array", "1-3", "--no-rerun")
    until(lambda: "CLOSED" in cluster.host("w1")["status"], "the host to be closed")
    assert "cannot write the spool: File too large" in cluster.host("w1")["detail"]
    cluster.start_worker("w2")
    cluster.xce("wait", job)
    assert cluster.lines("runs") == ["w2"] * 3
    assert not cluster.charged()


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
