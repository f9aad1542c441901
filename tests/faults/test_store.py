"""Snapshots, trimming, the history, and files that are damaged or too new."""

import signal
import sqlite3
from contextlib import closing

import pytest

from tests.faults.site import await_log, end, freeze, outcome, thaw
from tests.harness import until
from xce.controller.primary import SNAPSHOT_AFTER_BYTES
from xce.model.facts import ENTRY, Purged, decode_entry
from xce.state.snapshot import SNAPSHOT

FORGETFUL = """
from xce.controller import core
core.KEEP_ENDED_JOBS_MS, core.PURGE_EVERY_MS = 0, 10
"""


def query(cluster, statement, *values, database="log.db"):
    with closing(sqlite3.connect(cluster.home / "state" / database, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def force_a_snapshot(cluster):
    """Submits scripts that are large enough, and waits until the log has been trimmed."""
    first = query(cluster, "SELECT min(position) FROM entries")
    for number in range(2):
        (cluster.work / "large.sh").write_text(f"echo $XCE_JOB_ID >> runs\n#{first}{number}" + "x" * (3 << 20))
        assert 2 * (cluster.work / "large.sh").stat().st_size > SNAPSHOT_AFTER_BYTES
        cluster.xce("submit", "--hold", "large.sh")
    until(lambda: query(cluster, "SELECT min(position) FROM entries") > first, "the log to be trimmed")


def everything(cluster):
    jobs = cluster.json("jobs", "--all")
    return jobs, [cluster.story(job) for job in {row["id"] for row in jobs}]


def test_a_standby_and_a_restart_get_the_same_jobs_from_a_snapshot_and_its_tail(cluster, site_with_standby):
    site = site_with_standby
    standby = site.controllers[site.addresses[1]]
    cluster.start_worker()
    cluster.xce("wait", cluster.submit("exit $XCE_ARRAY_INDEX", "--array", "0-3"), status=1)
    until(lambda: freeze_outside_the_database(cluster, standby), "the standby to be between two reads")
    force_a_snapshot(cluster)
    cluster.ended(cluster.submit("exit 9"))
    cluster.submit("echo $XCE_JOB_ID >> runs", "--after", 2)
    before = everything(cluster)

    site.kill_primary()
    thaw(standby.pid)
    assert everything(cluster) == before
    site.kill_primary()
    site.start_controller()
    assert everything(cluster) == before
    cluster.xce("release", 2, 3)
    cluster.xce("wait", 2, 3, 5)
    assert sorted(cluster.lines("runs")) == ["2", "3", "5"]


def freeze_outside_the_database(cluster, process):
    """A process that is frozen in the instant that it holds SQLite's write lock would hold up the primary."""
    freeze(process.pid)
    try:
        for database in ("log.db", "history.db"):
            query(cluster, "BEGIN IMMEDIATE", database=database)
    except sqlite3.OperationalError:
        thaw(process.pid)
        return False
    return True


@pytest.fixture
def forgetful(cluster):
    """A site whose controller drops ended jobs from memory at once."""
    (address,) = cluster.init()
    program = cluster.work / "forgetful.py"
    program.write_text(f"{FORGETFUL}\nfrom xce.cli.main import main\nmain()\n")

    def start():
        return cluster.start(program.name, "controller", "--listen", address, program="python")

    return start


def await_purge(cluster, *jobs):
    def purged():
        entries = (decode_entry(data, "the log") for (data,) in query(cluster, "SELECT data FROM entries"))
        return [job for entry in entries for fact in entry.facts if isinstance(fact, Purged) for job in fact.jobs]

    until(lambda: all(purged().count(job) >= jobs.count(job) for job in jobs), "the jobs to leave memory")


def test_jobs_that_have_left_memory_are_still_listed_depended_on_and_requeued(cluster, forgetful):
    controller = forgetful()
    cluster.start("scheduler")
    cluster.start_worker()
    good = cluster.submit("echo kept", "--name", "good")
    work = "echo $XCE_ARRAY_INDEX $WORD >> runs; [ $XCE_ARRAY_INDEX$XCE_ATTEMPT != 21 ]"
    (cluster.work / "list").write_text("alu\nfpu\n")
    mixed = cluster.submit(work, "--each-line", "list", "--env", "WORD=recalled")
    await_purge(cluster, good, mixed)
    end(controller)
    forgetful()

    assert [outcome(row) for row in cluster.json("jobs", "--all")] == [
        ("DONE", None, 0, 1),
        ("DONE", None, 0, 1),
        ("EXIT", "failed", 1, 1),
    ]
    assert [row["id"] for row in cluster.json("jobs", "--all", "--name", "go*")] == [good]
    assert [row["item"] for row in cluster.json("jobs", "--all")] == [None, "alu", "fpu"]
    assert "DONE" in cluster.story(good)
    cluster.await_host("w1")
    assert cluster.xce("logs", good).stdout == "kept\n"
    children = [cluster.submit("true", "--after", parent) for parent in (good, mixed, f"{mixed}_1")]
    assert children == [3, 4, 5]
    assert [cluster.ended(child)["reason"] for child in children] == [None, "dependency", None]

    cluster.xce("requeue", mixed, "--failed")
    cluster.xce("wait", mixed)
    await_purge(cluster, mixed, mixed)
    assert [outcome(row) for row in cluster.json("jobs", mixed)] == [("DONE", None, 0, 1), ("DONE", None, 0, 2)]
    assert sorted(cluster.lines("runs")) == ["1 recalled", "2 recalled", "2 recalled"]


def files(cluster):
    return {path.name: path.read_bytes() for path in (cluster.home / "state").iterdir()}


def test_state_that_is_damaged_or_too_new_stops_the_start_and_is_left_untouched(cluster):
    (address,) = cluster.init()
    controller = cluster.start_controller(address)
    await_log(controller, "primary for term")
    force_a_snapshot(cluster)
    for _ in range(3):
        cluster.submit("true")
    before = everything(cluster)
    assert end(controller, signal.SIGTERM) == 0

    state, healthy = cluster.home / "state", files(cluster)
    snapshot, log, history = (state / name for name in ("snapshot", "log.db", "history.db"))
    ((last,),) = query(cluster, "SELECT max(position) FROM entries")

    def set_entry(position, data):
        query(cluster, "UPDATE entries SET data = ? WHERE position = ?", data, position)

    def add_entry(data):
        query(cluster, "INSERT INTO entries VALUES (?, ?)", last + 1, data)

    def drop_entries(first, stop):
        query(cluster, "DELETE FROM entries WHERE position >= ? AND position < ?", first, stop)

    restore, upgrade = "Put back a backup", "Upgrade XCE"
    cases = {
        "a garbled entry": (lambda: set_entry(last - 1, ENTRY.wrap(b"a")[:-1] + b"b"), log, restore),
        "a missing entry": (lambda: drop_entries(last - 1, last), log, restore),
        "a log cut short": (lambda: drop_entries(last - 1, last + 1), log, restore),
        "a zeroed log": (lambda: log.write_bytes(bytes(8192)), log, restore),
        "a snapshot cut short": (lambda: snapshot.write_bytes(healthy["snapshot"][:-1]), snapshot, restore),
        "a missing snapshot": (snapshot.unlink, log, restore),
        "a zeroed history": (lambda: history.write_bytes(bytes(8192)), history, restore),
        "an older history": (
            lambda: query(cluster, "UPDATE progress SET position = 1", database="history.db"),
            history,
            restore,
        ),
        "a newer entry": (lambda: add_entry(ENTRY._replace(version=99).wrap(b"")), log, upgrade),
        "a newer snapshot": (lambda: snapshot.write_bytes(SNAPSHOT._replace(version=99).wrap(b"")), snapshot, upgrade),
        "a newer log": (lambda: query(cluster, "PRAGMA user_version = 99"), log, upgrade),
        "a newer history": (
            lambda: query(cluster, "PRAGMA user_version = 99", database="history.db"),
            history,
            upgrade,
        ),
    }
    for name, (damage, path, remedy) in cases.items():
        damage()
        damaged = files(cluster)
        last_words = cluster.xce("controller", status=1).stderr.splitlines()[-1]
        assert str(path) in last_words and remedy in last_words, f"{name}: {last_words}"
        assert [file for file, data in files(cluster).items() if data != damaged.get(file)] == [], name
        for file, data in healthy.items():
            (state / file).write_bytes(data)

    cluster.start_controller(address)
    assert everything(cluster) == before
