"""The cluster that `xce up` looks after."""

import os
import signal
from pathlib import Path

import pytest

from tests.faults.site import await_death, keeper_pid, note_of, outcome, seconds_of
from tests.harness import PATIENCE, kill, until
from xce.cli.new_home import refuse_network_file_system
from xce.home import Home
from xce.model.errors import XceError
from xce.worker.keeper import procs

ROLES = ("controller", "scheduler", "worker")


def pids(cluster):
    return {daemon.role: daemon.pid for daemon in Home(str(cluster.home)).daemons()}


def kill_and_await_successor(cluster, role):
    victim = pids(cluster)[role]
    kill(victim)
    until(lambda: (cluster.daemon(role) or {}).get("pid") not in (None, victim), f"another {role}")


def test_each_daemon_is_restarted_when_killed_and_a_job_runs_through_it_all(personal):
    latch = personal.latch()
    job = personal.submit(f"echo ran >> runs; {latch.wait}; exit 4")
    personal.await_lines("runs")
    for role in ROLES:
        kill_and_await_successor(personal, role)
        assert personal.xce("run", "--", "echo", role).stdout == f"{role}\n"
    kill(keeper_pid(personal))
    assert personal.xce("run", "--", "echo", "keeper").stdout == "keeper\n"
    latch.open()
    assert outcome(personal.ended(job)) == ("EXIT", "failed", 4, 1)
    assert personal.lines("runs") == ["ran"]


def test_up_replaces_a_killed_supervisor_which_takes_over_the_daemons(personal):
    before = pids(personal)
    kill(before["supervisor"])
    personal.xce("up")
    assert [pids(personal)[role] for role in ROLES] == [before[role] for role in ROLES]
    kill_and_await_successor(personal, "scheduler")
    personal.xce("down")
    assert not personal.processes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["Ctrl-C", "hang-up"])
def test_it_outlives_the_process_group_that_started_it(cluster, number):
    command = cluster.popen(
        "run",
        "--",
        *("sh", "-c", f"echo started; {cluster.latch().wait}"),
        start_new_session=True,
    )
    assert command.stdout.readline() == "started\n"
    before = cluster.json("status")["daemons"], pids(cluster)
    os.killpg(command.pid, number)
    command.communicate(timeout=PATIENCE)  # which also shows that no daemon holds its pipes

    assert command.returncode == 128 + number
    assert cluster.job(1)["reason"] == "cancelled"
    assert cluster.xce("run", "--", "echo", "still up").stdout == "still up\n"
    assert (cluster.json("status")["daemons"], pids(cluster)) == before


def test_queued_jobs_and_history_survive_down_and_up(personal):
    personal.ended(personal.submit("exit 3"))
    personal.xce("queue", "pause", "normal")
    queued, held = personal.submit("echo $XCE_JOB_ID >> runs"), personal.submit("true", "--hold")
    before = personal.json("jobs", "--all"), personal.story(1)

    assert "has stopped" in personal.xce("down").stdout
    assert not personal.processes()
    assert "is stopped" in personal.xce("jobs", status=1).stderr
    assert "was not running" in personal.xce("down").stdout
    assert "4 slots" in personal.xce("up").stdout

    assert (personal.json("jobs", "--all"), personal.story(1)) == before
    personal.xce("queue", "resume", "normal")
    personal.xce("wait", queued)
    assert personal.lines("runs") == [str(queued)]
    assert personal.submit("true") == held + 1


def test_down_names_what_still_runs_and_up_records_how_it_ended(personal):
    first, second = personal.latch(), personal.latch()
    ending = personal.submit(f"{first.wait}; exit 6", "--name", "ends-while-down")
    going_on = personal.submit(f"{second.wait}; : > last", "--name", "goes-on")
    notes = [note_of(personal, job)[1] for job in (ending, going_on)]

    said = personal.xce("down").stdout
    assert all(words in said for words in ("2 jobs will go on running", "ends-while-down", "goes-on"))
    first.open()
    await_death(notes[0].main)
    personal.xce("up")
    assert outcome(personal.ended(ending)) == ("EXIT", "failed", 6, 1)
    assert personal.job(going_on)["state"] == "RUN"

    assert "1 job will go on running" in personal.xce("down").stdout
    assert procs.is_alive(notes[1].main)
    second.open()
    until(lambda: not personal.processes(), "the keeper to leave after its last job")
    (personal.work / "all gone").touch()
    personal.xce("up")
    row = personal.job(going_on)
    assert outcome(row) == ("DONE", None, 0, 1)
    earliest, latest = ((personal.work / name).stat().st_mtime for name in ("last", "all gone"))
    assert earliest - 0.02 <= seconds_of(row["finished_at"]) <= latest + 0.02
    assert not personal.charged()


def test_up_changes_the_slots_under_a_running_job(personal):
    latch = personal.latch()
    job = personal.submit(latch.wait)
    personal.await_state(job, "RUN")
    assert "is running, with 7 slots" in personal.xce("up", "--slots", 7).stdout
    assert [(host["slots"], host["slots_used"]) for host in personal.json("hosts")] == [(7, 1)]
    latch.open()
    assert outcome(personal.ended(job)) == ("DONE", None, 0, 1)


def test_a_home_too_long_for_a_socket_address_works(cluster):
    cluster.home = cluster.home / ("a long name " * 15) / ("é" * 100)
    cluster.env["XCE_HOME"] = str(cluster.home)
    assert cluster.xce("run", "--", "echo", "deep").stdout == "deep\n"
    cluster.xce("down")
    assert not cluster.processes()


def test_a_home_on_a_network_file_system_is_refused(tmp_path):
    shared = tmp_path.resolve() / "shared home"
    mount_point = str(shared).replace(" ", "\\040")
    mounts = f"/dev/a / ext4 rw 0 0\nfiler:/h {mount_point} nfs4 rw 0 0\ntmpfs {mount_point}/local tmpfs rw 0 0\n"
    (tmp_path / "link").symlink_to(shared)
    for path in (shared / "xce", tmp_path / "link" / "xce"):
        with pytest.raises(XceError, match=r"network file system \(nfs4\).*Set XCE_HOME"):
            refuse_network_file_system(str(path), mounts)
    for path in (shared / "local" / "xce", f"{shared} too"):
        refuse_network_file_system(str(path), mounts)


def test_it_listens_only_on_loopback(personal):
    sockets = set()
    for pid in personal.processes():
        sockets |= {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{pid}/fd").iterdir()}
    listening = []
    for table in Path("/proc/net").glob("[tu][cd]p*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{fields[9]}]" in sockets and fields[3] != "01":
                listening.append((table.name, fields[1].partition(":")[0]))
    assert listening == [("tcp", "0100007F")] * 2  # the controller and the API server
    assert "only on loopback" in personal.xce("controller", "--listen", "0.0.0.0:0", status=2).stderr


def test_up_says_why_a_daemon_cannot_start_and_leaves_nothing_running(personal):
    personal.xce("down")
    (personal.home / "state" / "snapshot").write_bytes(b"rubbish")
    said = personal.xce("up", status=1).stderr
    assert f"The controller failed: {personal.home}/state/snapshot" in said
    until(lambda: not personal.processes(), "the keeper to leave")
