"""Whose processes are whose, and hosts on which none can start."""

import os
import resource
import shlex
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from msgspec import structs

from tests.api.tools import Api, start_server, token
from tests.compat.tools import turn_on
from tests.faults.keeper_cases import LEAVE_DESCENDANTS, descendants
from tests.faults.site import await_death, end, keeper_pid, note_of, outcome, seconds_of
from tests.field.doors import Lsf, Slurm, run
from tests.harness import kill, until
from xce.model.config import Config
from xce.model.units import seconds
from xce.worker.keeper import procs
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.notes import Stage, write_note
from xce.worker.keeper.strays import Strays

pytestmark = pytest.mark.slow

# It records each signal that it can, and ends when its input does.
BYSTANDER = """
import os, signal, sys
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
    signal.signal(number, lambda number, _: print(number, flush=True))
if sys.argv[1:] and os.fork():
    os._exit(0)
print(os.getpid(), flush=True)
sys.stdin.read()
print("alive")
"""


@pytest.fixture
def host(cluster, site):
    return cluster.start_worker()


@pytest.mark.parametrize("stranger", ["started later", "of another boot", "in a session of that number"])
def test_13_a_process_with_a_jobs_old_pid_is_neither_signalled_nor_adopted(cluster, host, stranger):
    (cluster.work / "job.sh").write_text(cluster.latch().wait)
    job = int(cluster.xce("submit", "job.sh").stdout)
    path, note = note_of(cluster, job)
    keeper = keeper_pid(cluster)
    end(host)
    for pid in (keeper, note.launcher[0], note.main[0]):
        kill(pid)
    as_daemon = ["fork"] * ("session" in stranger)
    settings = {"program": "python", "stdin": subprocess.PIPE, "start_new_session": True}
    bystander = cluster.popen("-Sc", BYSTANDER, *as_daemon, **settings)
    pid, started = procs.identify(int(bystander.stdout.readline()))
    if as_daemon:
        bystander.wait()
    if stranger == "of another boot":
        saved, note = (pid, started), structs.replace(note, boot_id="the one before")
    else:
        saved = bystander.pid, note.main[1]
        assert saved[1] < started
    with path.open("wb") as file:
        write_note(file.fileno(), structs.replace(note, launcher=saved, main=saved))
    Strays(Folder(str(path.parents[1]))).keep({note.attempt: frozenset([saved])})

    cluster.start_worker()
    assert outcome(cluster.ended(job)) == ("EXIT", "lost", None, 1)
    assert not cluster.charged()
    assert [path.suffix for path in cluster.home.glob("workers/w1/scripts/*")] == [".hosts"]  # which jobs share
    with closing(bystander.stdout):
        bystander.stdin.close()
        assert bystander.stdout.read() == "alive\n"


@pytest.mark.parametrize("noted", ["its pid", "only its start"])
def test_14_what_a_job_leaves_is_found_although_its_keeper_and_launcher_were_killed(cluster, host, noted):
    """One child has dropped the job's variables, so that only its session ties it to the job."""
    latch, child = cluster.latch(), "sh -c 'echo $$ >> pids; exec sleep 1000' &"
    job = cluster.submit(f"{child} env -i XCE_TEST_CLUSTER=$XCE_TEST_CLUSTER {child} {latch.wait}")
    (path, note), keeper = note_of(cluster, job), keeper_pid(cluster)
    left = [procs.identify(int(pid)) for pid in cluster.await_lines("pids", 2)]
    end(host)
    kill(keeper)
    kill(note.launcher[0])
    if noted == "its pid":
        latch.open()
        await_death(note.main)
        changes = {"main": (note.main[0], 0)}  # or its zombie, until init reaps that, would vouch for the session
    else:
        cluster.xce("cancel", job)
        changes = {"stage": Stage.SPAWNING, "main": None}
    with path.open("wb") as file:
        write_note(file.fileno(), structs.replace(note, **changes))

    cluster.start_worker()
    cluster.ended(job)
    assert not any(map(procs.is_alive, [note.main, *left]))


@pytest.mark.parametrize("how", ["exit", "cancel", "timeout"])
def test_14_what_a_job_leaves_is_dead_before_its_end_is_told_and_its_slots_are_reused(cluster, site, host, how):
    assert seconds(Config().kill_grace) < 10
    site.configure("kill_grace: 500ms\n")
    latch = cluster.latch()
    job = cluster.submit(LEAVE_DESCENDANTS + latch.wait, "--cpus", 4)
    left = descendants(cluster)
    alive_check = "; ".join(f"! grep -qs '(sleep) [^Z]' /proc/{pid}/stat || echo {pid} >> met" for pid, _ in left)
    next_in_the_slots = cluster.submit(alive_check)
    if how == "exit":
        latch.open()
    elif how == "cancel":
        cluster.xce("cancel", job)
    else:
        cluster.xce("modify", job, "--time", "1ms")

    cluster.xce("wait", job, status=None)
    assert not any(map(procs.is_alive, left))
    first, second = cluster.job(job), cluster.ended(next_in_the_slots)
    assert first["reason"] == {"exit": None, "cancel": "cancelled", "timeout": "timeout"}[how]
    assert (second["state"], cluster.lines("met")) == ("DONE", [])
    # It ended with its script, and the deaf child's grace came after that.
    assert seconds_of(second["started_at"]) - seconds_of(first["finished_at"]) >= 0.25


def test_14_a_dialects_long_grace_is_for_a_cancel_and_not_for_what_a_script_leaves(cluster, site, host):
    site.configure("kill_grace: 100ms\n")
    turn_on(cluster)
    deaf = "trap '' TERM; touch $0; sleep 10; echo outlived >> late"
    for door in (Lsf(cluster), Slurm(cluster)):
        ready = type(door).__name__
        door.await_end(door.submit(["sh", "-c", f"sh -c {shlex.quote(deaf)} {ready} & {cluster.gate(ready).wait}"]))
    assert cluster.lines("late") == []


# It takes its time over the first SIGTERM, and counts them all.
PATIENT = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
print(1 + sum(signal.sigtimedwait([signal.SIGTERM], 0.5) is not None for _ in range(2)))
"""


@pytest.mark.parametrize("through", ["", "srun"])
def test_14_a_cancelled_jobs_children_get_one_sigterm_and_their_whole_grace(cluster, site, host, through):
    site.configure("kill_grace: 100ms\n")
    turn_on(cluster)
    (cluster.work / "patient.py").write_text(PATIENT)
    script = f"{through} {sys.executable} -S patient.py & wait"
    job = int(run(cluster, "sbatch", "--parsable", "-o", "out", "--wrap", script).stdout)
    cluster.await_lines("out")
    run(cluster, "scancel", job)
    cluster.ended(job)
    assert cluster.lines("out") == ["ready", "1"]
    assert not list(cluster.home.glob("workers/w1/scripts/*.stopping"))


def fill_the_spool(cluster, site):
    # Room for a launcher's note, but not for a job's record. Unlike a file's mode, this binds root too.
    resource.prlimit(keeper_pid(cluster), resource.RLIMIT_FSIZE, (200, 200))
    return "File too large"


def remove_the_workers_mount(cluster, site):
    shutil.rmtree(cluster.home / "workers" / "w1" / "scripts")
    return "No such file or directory"


def remove_a_mount_that_the_prolog_checks(cluster, site):
    (prolog := cluster.work / "prolog").write_text(f"#!/bin/sh\nls {cluster.work}/mount-on-$XCE_HOST\n")
    prolog.chmod(0o755)
    os.mkdir(cluster.work / "mount-on-w2")
    site.configure(f"prolog: {prolog}\n")
    return "mount-on-w1"


@pytest.mark.parametrize("spoil", [fill_the_spool, remove_the_workers_mount, remove_a_mount_that_the_prolog_checks])
def test_15_a_host_that_fails_every_launch_is_closed_and_its_jobs_move_with_all_their_retries(
    cluster, site, host, spoil
):
    cause = spoil(cluster, site)
    once = cluster.submit("echo $XCE_HOST >> once", "--array", "1-3", "--no-rerun")
    failing = cluster.submit("echo $XCE_HOST >> thrice; exit 1", "--retries", 2)
    cluster.await_host("w1", ["CLOSED"])
    assert cause in cluster.host("w1")["detail"]
    until(lambda: "requeued" in cluster.story(f"{once}[1]"), "a launch to fail")

    cluster.start_worker("w2")
    cluster.xce("wait", once)
    assert cluster.ended(failing)["reason"] == "failed"
    assert cluster.lines("once") == cluster.lines("thrice") == ["w2"] * 3
    assert cluster.host("w1")["status"] == ["CLOSED"]
    assert not cluster.charged()


def test_15_a_users_failing_jobs_close_no_host(cluster, host):
    (cluster.work / "no-shell").write_text("#!/no/such/shell\n")
    for arguments in (
        ["--", "false"],
        ["no-shell"],
        ["--cwd", "gone", "--", "true"],
        ["--output", "no-shell/%a", "--", "true"],
    ):
        job = int(cluster.xce("submit", "--array", "1-12", *arguments).stdout)
        cluster.xce("wait", job, status=1)
        reason = "failed" if "false" in arguments else "launch"
        assert {(row["reason"], row["attempt"]) for row in cluster.json("jobs", job)} == {(reason, 1)}
        assert cluster.host("w1")["status"] == []


def test_15_nor_does_a_script_with_a_nul_in_its_first_line_end_its_launcher(cluster, host):
    """The commands refuse such a file, but the API takes it."""
    job = Api(start_server(cluster).url, token(cluster)).post("/jobs", 201, json={"script": "#!/bin/sh -\0\n"})["id"]
    row = cluster.ended(job)
    assert (row["reason"], row["detail"]) == ("launch", "on w1, cannot run /bin/sh: embedded null byte")
