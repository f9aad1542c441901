"""Disks that fail, files that are damaged, and limits that change. tests/root has disks that are really full."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.faults.site import Site, await_log, await_spooled_end, end, keeper_pid, note_of, outcome, spooled
from tests.faults.test_store import everything, force_a_snapshot, query
from tests.field.patched import start_patched_controller
from tests.harness import kill, until
from xce.worker.keeper import procs

pytestmark = pytest.mark.slow

BLOCK = 4096
# A worker does this only every ten minutes.
CLEAR_OLD_OUTPUT = "import sys; from xce.worker import output; output.clear_old_output(sys.argv[1], set())"


class Disk:
    def __init__(self, orders, call):
        self._orders, self._call = orders, call

    def fail(self, path):
        self._orders.write_text(f"{self._call} {path}")

    def mend(self):
        self._orders.unlink()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the failing disk needs a C compiler called cc")
    path = tmp_path_factory.mktemp("disk") / "failing_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("failing_disk.c")], check=True)
    return path


@pytest.fixture(params=["write", "sync"])
def disk(request, cluster, library):
    orders = cluster.work / "failing"
    cluster.env |= {"LD_PRELOAD": str(library), "FAILING_DISK": str(orders)}
    return Disk(orders, request.param)


@pytest.fixture
def host(cluster, site):
    return cluster.start_worker()


def faults(cluster):
    return " ".join(cluster.json("status")["faults"])


def test_21_a_log_that_fails_acknowledges_and_applies_nothing_until_it_mends(cluster, disk):
    site, latch = Site(cluster), cluster.latch()
    cluster.start_worker()
    running = cluster.submit(f"{latch.wait}; echo $XCE_JOB_ID >> runs; exit 7")
    cluster.await_state(running, "RUN")

    disk.fail("state/log.db")
    patient = cluster.popen("submit", "--", "sh", "-c", "echo $XCE_JOB_ID >> runs")
    until(lambda: "log.db cannot be used" in faults(cluster), "the fault to show")
    latch.open()
    await_spooled_end(cluster, running)
    assert [(row["id"], row["state"]) for row in cluster.json("jobs")] == [(running, "RUN")]
    assert (patient.poll(), cluster.lines("runs")) == (None, ["1"])

    disk.mend()
    assert patient.communicate() == ("2\n", "")
    cluster.xce("wait", 2)
    assert not faults(cluster)
    site.start_controller(site.kill_primary())
    assert [outcome(cluster.ended(job)) for job in (1, 2)] == [("EXIT", "failed", 7, 1), ("DONE", None, 0, 1)]
    assert cluster.lines("runs") == ["1", "2"]


def test_21_a_snapshot_that_fails_leaves_the_last_one_and_the_log_behind_it(cluster, disk):
    site, snapshot = Site(cluster), cluster.home / "state" / "snapshot"
    force_a_snapshot(cluster)
    good = snapshot.read_bytes()

    disk.fail("state/snapshot")
    for number in range(3):
        (cluster.work / "large.sh").write_text(f"true\n#{number}" + "y" * (3 << 20))
        cluster.xce("submit", "large.sh")
    until(lambda: "snapshot cannot be written" in faults(cluster), "the fault to show")
    before = everything(cluster)
    site.start_controller(site.kill_primary())
    assert everything(cluster) == before
    until(lambda: "snapshot cannot be written" in faults(cluster), "the fault to show again")
    assert snapshot.read_bytes() == good

    disk.mend()
    until(lambda: "snapshot" not in faults(cluster), "the fault to clear")
    assert snapshot.read_bytes() != good
    assert not list(snapshot.parent.glob("*.new"))


def test_21_a_spool_that_fails_loses_no_outcome_and_closes_its_host_until_it_mends(cluster, disk):
    site, first, second = Site(cluster), cluster.latch(), cluster.latch()
    cluster.start_worker()
    ending, going_on = (cluster.submit(f"{latch.wait}; exit 7", "--no-rerun") for latch in (first, second))
    for job in (ending, going_on):
        cluster.await_state(job, "RUN")

    disk.fail("w1/spool")
    address = site.kill_primary()  # or the outcome would be safe in the log before the spool had to sync it
    first.open()
    until(lambda: "spool cannot be written" in cluster.logs(), "the spool to fail")
    site.start_controller(address)
    assert outcome(cluster.ended(ending)) == ("EXIT", "failed", 7, 1)
    until(lambda: "Host w1 takes no jobs while it cannot write the spool" in faults(cluster), "the fault to show")
    waiting = cluster.submit("echo ran >> runs", "--no-rerun")
    until(lambda: "0 of 1 open" in cluster.xce("why", waiting).stdout, "the scheduler to be back, and to say why")
    assert (cluster.host("w1")["status"], cluster.job(going_on)["state"]) == (["CLOSED"], "RUN")

    disk.mend()
    cluster.xce("wait", waiting)
    assert (faults(cluster), cluster.lines("runs")) == ("", ["ran"])
    second.open()
    assert outcome(cluster.ended(going_on)) == ("EXIT", "failed", 7, 1)


@pytest.mark.parametrize("disk", ["write"], indirect=True)
def test_21_launches_that_find_the_spool_full_do_not_close_the_host_for_good(cluster, disk):
    Site(cluster)
    cluster.start_worker()
    cluster.xce("run", "true")
    disk.fail("w1/spool")
    job = cluster.submit("echo ran >> runs", "--array", "1-4", "--no-rerun")
    until(lambda: all("requeued" in cluster.story(f"{job}[{index}]") for index in range(1, 5)), "the launches to fail")
    assert cluster.lines("runs") == []
    disk.mend()
    cluster.xce("wait", job)
    assert cluster.lines("runs") == ["ran"] * 4


@pytest.mark.parametrize("disk", ["write", "change"], indirect=True)
def test_21_a_workers_whole_disk_fails_and_every_outcome_is_still_true(cluster, disk):
    Site(cluster)
    worker, latch = cluster.start_worker(), cluster.latch()
    ending, cancelled = cluster.submit(f"{latch.wait}; exit 7"), cluster.submit(cluster.latch().wait)
    for job in (ending, cancelled):
        cluster.await_state(job, "RUN")
    keeper = keeper_pid(cluster)
    old_output = cluster.home / "workers/w1/output/999.0.out"
    old_output.touch()
    os.utime(old_output, (0, 0))

    disk.fail("workers/w1/")
    latch.open()
    assert outcome(cluster.ended(ending)) == ("EXIT", "failed", 7, 1)
    cluster.xce("cancel", cancelled)
    row = cluster.ended(cancelled)
    assert (row["reason"], row["signal"]) == ("cancelled", signal.SIGTERM)
    waiting = cluster.submit("echo ran >> runs", "--no-rerun")
    cluster.await_host("w1", ["CLOSED"])
    cluster.xce("-c", CLEAR_OLD_OUTPUT, old_output.parent, program="python")

    disk.mend()
    cluster.xce("wait", waiting)
    assert (cluster.lines("runs"), keeper_pid(cluster), worker.poll()) == (["ran"], keeper, None)


@pytest.mark.parametrize("disk", ["write"], indirect=True)
def test_21_an_outcome_that_the_spool_could_not_take_outlasts_its_keeper(cluster, disk):
    site, latch = Site(cluster), cluster.latch()
    worker = cluster.start_worker()
    job = cluster.submit(f"{latch.wait}; exit 7")
    launcher, keeper = note_of(cluster, job)[1].launcher[0], keeper_pid(cluster)
    until(lambda: cluster.job(job)["started_at"], "the start")
    address = site.kill_primary()
    end(worker)

    disk.fail("w1/spool")
    latch.open()
    until(lambda: "cannot be written: No space" in cluster.logs(), "the spool to fail")
    kill(launcher)  # as when it has been idle for long
    until(lambda: procs.look_up(launcher) is None, "the keeper to notice")
    kill(keeper)
    disk.mend()
    site.start_controller(address)
    cluster.start_worker()
    assert outcome(cluster.ended(job)) == ("EXIT", "failed", 7, 1)


def start_alone(cluster):
    (address,) = cluster.init()
    controller = cluster.start_controller(address)
    await_log(controller, "primary for term")
    return address, controller


def await_history(cluster):
    last = query(cluster, "SELECT max(position) FROM entries")
    until(lambda: query(cluster, "SELECT position FROM progress", database="history.db") == last, "the history")


def test_22_a_torn_last_record_is_dropped(cluster):
    address, controller = start_alone(cluster)
    state, kept = cluster.home / "state", cluster.work / "kept"
    for _ in range(3):
        cluster.submit("true")
    before = everything(cluster)
    await_history(cluster)
    shutil.copytree(state, kept)  # the history hears only of a write that was finished
    whole = (state / "log.db-wal").stat().st_size
    cluster.submit("true", "--name", "torn")
    end(controller)
    for path in kept.glob("history.db*"):
        shutil.copy(path, state)
    assert (state / "log.db-wal").stat().st_size > whole + 100
    os.truncate(state / "log.db-wal", (state / "log.db-wal").stat().st_size - 100)

    cluster.start_controller(address)
    assert everything(cluster) == before
    assert cluster.submit("true") == 4


@pytest.mark.parametrize("file", ["log.db", "log.db-wal"])
def test_22_a_zeroed_block_in_the_logs_middle_stops_the_start_with_place_and_remedy(cluster, file):
    _, controller = start_alone(cluster)
    for number in range(8):
        cluster.submit("true", "--env", f"MORE={os.urandom(1500 + number * 1000).hex()}")
    await_history(cluster)
    # An orderly stop empties the one into the other.
    end(controller, signal.SIGKILL if "wal" in file else signal.SIGTERM)
    state, kept = cluster.home / "state", cluster.work / "kept"
    shutil.copytree(state, kept)

    blocks = (state / file).stat().st_size // BLOCK
    for block in sorted({blocks // 3, blocks // 2, blocks // 2 + 1, blocks * 2 // 3}):
        shutil.rmtree(state)
        shutil.copytree(kept, state)
        with (state / file).open("r+b") as damaged:
            os.pwrite(damaged.fileno(), bytes(BLOCK), block * BLOCK)
        for _ in range(2):  # a supervisor's second try must not get further
            last_words = cluster.xce("controller", status=1).stderr.splitlines()[-1]
            assert str(state / "log.db") in last_words and "Put back a backup" in last_words
            assert re.search(r"(Entry|entries after|byte) \d+", last_words), last_words


@pytest.mark.parametrize("damage", ["emptied", "garbled"])
@pytest.mark.parametrize("file", ["spool", "note"])
def test_22_a_worker_sets_a_damaged_file_aside_and_its_jobs_do_not_run_on_unseen(cluster, host, file, damage):
    latch = cluster.latch()
    other = cluster.submit(f"echo $XCE_ATTEMPT >> runs; {latch.wait}")
    only_once = cluster.submit(f"echo ran >> once; {latch.wait}", "--no-rerun")
    (_, others), (path, note) = (note_of(cluster, job) for job in (other, only_once))
    cluster.await_lines("once")
    cluster.await_lines("runs")
    keeper = keeper_pid(cluster)
    end(host)
    kill(keeper)
    kill(note.launcher[0])
    if file == "spool":
        (path,) = cluster.home.glob("workers/w1/spool/*.journal")
    with path.open("r+b") as damaged:
        damaged.truncate(0) if damage == "emptied" else damaged.write(b"\0" * 100)
    cluster.start_worker()

    assert outcome(cluster.ended(only_once)) == ("EXIT", "lost", None, 1)
    assert (procs.is_alive(note.main), procs.is_alive(others.main)) == (False, file == "note")
    latch.open()
    runs = ["1", "2"] if file == "spool" else ["1"]  # a note tells of one job alone
    assert outcome(cluster.ended(other)) == ("DONE", None, 0, len(runs))
    assert (cluster.lines("runs"), cluster.lines("once")) == (runs, ["ran"])
    assert len(list(cluster.home.glob("workers/w1/**/*.damaged-*"))) == 1
    assert (f"{path} at byte 0" if file == "spool" else f"{path} cannot be read") in cluster.logs()


def test_22_a_start_that_a_damaged_spool_has_lost_is_not_taken_for_a_failed_prolog(cluster, site, host):
    (prolog := cluster.work / "prolog").write_text(f"#!/bin/sh\n{(gate := cluster.gate()).wait}\n")
    prolog.chmod(0o755)
    site.configure(f"prolog: {prolog}\n")
    job = cluster.submit(f"echo ran >> runs; [ $XCE_ATTEMPT = 2 ] || {cluster.latch().wait}", "--no-rerun")
    until(lambda: spooled(cluster).running, "the prolog")
    (path,) = cluster.home.glob("workers/w1/spool/*.journal")
    in_the_prolog, keeper = path.stat().st_size, keeper_pid(cluster)
    gate.open()
    cluster.await_lines("runs")
    end(host)
    kill(keeper)
    os.truncate(path, in_the_prolog + 10)

    cluster.start_worker()
    assert (outcome(cluster.ended(job)), cluster.lines("runs")) == (("EXIT", "lost", None, 1), ["ran"])


@pytest.mark.parametrize("source", ["the log", "a snapshot"])
def test_24_what_was_accepted_is_replayed_under_lower_limits(cluster, site, source):
    job = cluster.submit("echo $XCE_ARRAY_INDEX >> runs", "--array", "1-1000000", "--cpus", 2, "--hold")
    site.configure("queues: {normal: {default: true, maximums: {cpus: 1}}}\n")
    if source == "a snapshot":
        force_a_snapshot(cluster)
    before = cluster.xce("jobs").stdout
    start_patched_controller(cluster, site.kill_primary(), "from xce.model import limits\nlimits.ARRAY_ELEMENTS = 10")

    assert cluster.xce("jobs").stdout == before
    assert "10" in cluster.xce("submit", "--array", "1-11", "--", "true", status=2).stderr
    assert "cpus" in cluster.xce("submit", "--cpus", 2, "--", "true", status=None).stderr
    cluster.start_worker()
    cluster.xce("release", f"{job}[1000000]")
    cluster.xce("wait", f"{job}[1000000]")
    assert cluster.lines("runs") == ["1000000"]
