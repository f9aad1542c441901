"""What XCE must not take for granted in SQLite, Linux, Python's build, or whoever started it."""

import asyncio
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import PATIENCE, until
from xce.cli import personal
from xce.cli.new_home import refuse_network_file_system
from xce.compat.slurm.ledger import Ledger
from xce.home import Daemon, short_path
from xce.model.errors import XceError
from xce.model.job import Job
from xce.model.limits import MIB
from xce.model.spec import JobSpec
from xce.net import inherited
from xce.protocol import tasks
from xce.protocol.requests import Select
from xce.site_command import SiteCommand
from xce.state.cluster import State
from xce.state.effects import JobEnded
from xce.store import database
from xce.store.history import History
from xce.store.log import Unavailable


def run_python(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_history_works_with_the_sqlite_of_red_hat_8(tmp_path, monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        db = real(*arguments, **options)
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return db

    async def scenario():
        history, state, name = History(str(tmp_path / "history.db")), State(), "\N{ROCKET}"
        state.position = 1
        jobs = [Job(number, JobSpec(name, "ann", 1, "normal", {}, "", ""), 0, 1, ended_at=1) for number in range(300)]
        for job in jobs:
            job.done.add(0)
        history.add(state, [JobEnded(job, {}) for job in jobs])
        try:
            assert sorted(await history.select(Select(names=(name,)))) == list(range(300))
        finally:
            await history.close()

    monkeypatch.setattr(sqlite3, "connect", connect)
    asyncio.run(scenario())


def test_the_write_ahead_log_shrinks_after_a_large_transaction(tmp_path):
    async def scenario():
        store = database.Database(str(tmp_path / "db"), 1, "CREATE TABLE rows (data BLOB)")
        try:
            for size in (2 * database.WAL_BYTES, 1):
                await store.run(
                    lambda db, size=size: db.execute("INSERT INTO rows VALUES (zeroblob(?))", (size,)).rowcount
                )
            assert (tmp_path / "db-wal").stat().st_size <= database.WAL_BYTES
        finally:
            await store.close()

    asyncio.run(scenario())


def test_a_database_whose_making_failed_is_not_left_locked(tmp_path):
    async def scenario():
        store = database.Database(str(tmp_path / "db"), 1, "CREATE TABLE rows (data); SELECT * FROM missing")
        with pytest.raises(Unavailable) as failure:
            await store.run(bool)
        with ExitStack() as cleanup:
            cleanup.callback((other := sqlite3.connect(tmp_path / "db", timeout=0)).close)
            other.execute("BEGIN IMMEDIATE")
        assert "no such table" in str(failure.value)
        await store.close()

    asyncio.run(scenario())


@pytest.fixture
def portable_python(monkeypatch):
    """One that was built against an old C library, as conda's is."""
    for module, name in (os, "memfd_create"), (os, "pidfd_open"), (signal, "pidfd_send_signal"):
        monkeypatch.delattr(module, name, raising=False)


def test_site_commands_and_job_steps_need_no_recent_call_of_python(portable_python):
    assert SiteCommand("probe", "cat", "1m").run({}, b"given").output == b"given"
    assert Ledger(None).enter({}, lambda free: free) == 0


@pytest.mark.parametrize(("trap", "ending"), [("", signal.SIGTERM), ("trap '' TERM;", signal.SIGKILL)])
def test_stopping_a_daemon_needs_none_either(portable_python, trap, ending):
    with subprocess.Popen(
        ["sh", "-c", f"{trap} echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as daemon:
        daemon.stdout.readline()
        personal.stop([Daemon("worker", "", daemon.pid)], patience=0.05 if trap else PATIENCE)
        assert daemon.poll() == -ending


def test_a_forked_child_does_not_close_every_number_up_to_its_limit(monkeypatch):
    ranges = []
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(os, "closerange", lambda *bounds: ranges.append(range(*bounds)))
    with open(os.devnull) as kept, open(os.devnull) as other:
        inherited.close_all_but(kept.fileno())
        closed = {number for each in ranges for number in each}
        assert other.fileno() in closed
        assert closed.isdisjoint({0, 1, 2, kept.fileno(), resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 1})


def test_the_child_that_encodes_a_snapshot_leaves_the_controllers_garbage_alone():
    source = """
import asyncio, gc, os
from xce.controller.forked import take_snapshot
from xce.state import snapshot
from xce.state.cluster import State

class Call:
    def __del__(self, controller=os.getpid(), getpid=os.getpid, exit=os._exit):
        if getpid() != controller:
            exit(6)

gc.disable()
call = Call()
call.cycle = call
del call
snapshot.encode = lambda *_, **__: b"%d" % gc.collect()  # as a long encoding comes to
asyncio.run(take_snapshot(State(), for_mirror=False))
"""
    assert subprocess.run([sys.executable, "-c", source], timeout=PATIENCE).returncode == 0


def test_the_child_that_encodes_a_snapshot_goes_quietly_when_its_controller_is_killed():
    source = """
import asyncio, os, signal
from xce.controller.forked import take_snapshot
from xce.state import snapshot
from xce.state.cluster import State

def encode(*_, **__):
    os.kill(os.getppid(), signal.SIGKILL)
    return bytes(1 << 24)  # more than a pipe holds

snapshot.encode = encode
asyncio.run(take_snapshot(State(), for_mirror=False))
"""
    ended = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (-signal.SIGKILL, "")


def test_the_memory_of_a_process_that_may_not_be_traced_still_counts():
    source = """
import os
from xce.worker.keeper import procs
if os.geteuid() == 0:
    os.setuid(65534)
procs.hide_memory()
held = b"x" * (32 << 20)
if os.fork() == 0:
    print(procs.proportional_memory(procs.look_up(os.getppid())))
else:
    os.wait()
"""
    assert int(run_python(source)) > 32 * MIB


def test_blanks_that_linux_does_not_escape_in_a_mount_point():
    mounts = "a /media/a\rb\x0cc vfat rw 0 0\n /x\N{NO-BREAK SPACE}y\\011z nfs rw 0 0\n"
    with pytest.raises(XceError, match="network file system"):
        refuse_network_file_system("/x\N{NO-BREAK SPACE}y\tz/xce", mounts)


def test_the_server_of_a_jobs_tasks_outlives_a_lack_of_descriptors(tmp_path):
    source = """
import resource, socket, sys
from xce.worker.keeper.tasks import TaskServer, Variables
server, listener = TaskServer("host", Variables({}, {})), socket.socket(fileno=int(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
server.serve(listener, {})
"""
    with ExitStack() as cleanup:
        path = cleanup.enter_context(short_path(str(tmp_path / "socket")))
        listener, *idlers, last = (cleanup.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(22))
        listener.bind(path)
        listener.listen(100)
        for caller in (*idlers, last):
            caller.connect(path)
        command = [sys.executable, "-c", source, str(listener.fileno())]
        server = cleanup.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()]))
        cleanup.callback(server.kill)
        listener.close()
        until(lambda: server.poll() is not None or Path(f"/proc/{server.pid}/fd/15").is_symlink(), "a full table")
        last.sendall(tasks.pack(tasks.Attach("unknown", True, False)))
        for caller in idlers:
            caller.close()
        assert b"its tasks there are gone" in last.recv(1000)


@pytest.mark.slow
def test_signals_that_a_workers_starter_ignores_or_blocks_reach_neither_it_nor_its_jobs(cluster, site):
    def deafen():
        for number in (signal.SIGCHLD, signal.SIGUSR1, signal.SIGTSTP, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    site.configure("host_probe: /bin/false\n")
    worker = cluster.start_worker(preexec_fn=deafen)
    until(lambda: "the probe failed with exit code 1" in worker.log.read_text(), "the probe to fail")
    site.configure()
    job = cluster.submit("grep -E '^Sig(Ign|Blk)' /proc/self/status > masks; exit 3")
    assert cluster.ended(job)["exit_code"] == 3
    standard_signals = (1 << 31) - 1
    assert [int(line.split()[1], 16) & standard_signals for line in cluster.lines("masks")] == [0, 0]
    worker.terminate()
    assert worker.wait(PATIENCE) == 0


# Its dup2 action did nothing if both numbers were the same, so that the exec closed the descriptor.
OLD_GLIBC = """
import os
spawn = os.posix_spawn
os.posix_spawn = lambda *words, file_actions=(), **settings: spawn(
    *words, file_actions=[action for action in file_actions if action[1] != action[-1]], **settings
)
"""


@pytest.mark.slow
def test_a_functions_result_comes_back_with_the_glibc_of_red_hat_8_and_through_a_timed_starter(cluster, site):
    (folder := cluster.work / "old").mkdir()
    (folder / "sitecustomize.py").write_text(OLD_GLIBC)
    queues = "normal: {default: true}"
    for name, text in {"closes": 'exec "$@" 3>&-', "writes": 'echo >&3; exec "$@"'}.items():
        (starter := cluster.work / name).write_text(f"#!/bin/sh\n{text}\n")
        starter.chmod(0o755)
        queues += f", {name}: {{starter: {starter}, starter_timeout: 1m}}"
    site.configure(f"queues: {{{queues}}}\n")
    cluster.start_worker(env={"PYTHONPATH": str(folder)})
    source = """
import xce
for queue in "normal", "closes", "writes":
    with xce.Executor(queue=queue) as executor:
        print(executor.submit(str.upper, queue).result())
"""
    assert cluster.xce("-c", source, program="python").stdout.split() == ["NORMAL", "CLOSES", "WRITES"]
