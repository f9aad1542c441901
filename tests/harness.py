"""Real clusters for tests: real processes in a home of their own, driven through the commands."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from xce.worker.keeper import cgroups, procs
from xce.worker.keeper.notes import read_note

BIN = Path(sys.executable).parent
PATIENCE = 90


def until(condition, what="the condition", timeout=PATIENCE):
    """Polls until `condition` returns something true, and returns that."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def alive(pid):
    process = procs.look_up(pid)
    return process is not None and not process.zombie


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid), f"process {pid} to die")


class Gate:
    """A file that jobs wait for, so that the test decides when they end."""

    def __init__(self, path):
        self.path = path
        self.wait = f"while [ ! -e {shlex.quote(str(path))} ]; do sleep 0.05; done"

    def open(self):
        self.path.touch()


class Latch:
    """A gate that costs its jobs nothing while they wait: each blocks on a FIFO until it can read a line."""

    def __init__(self, path):
        os.mkfifo(path)
        self.descriptor = os.open(path, os.O_RDWR)
        self.wait = f"read _ < {shlex.quote(str(path))}"

    def open(self):
        os.write(self.descriptor, b"\n" * 4096)


class Cluster:
    def __init__(self, folder):
        self.home, self.work, self._logs = folder / "home", folder / "work", folder / "logs"
        self.work.mkdir()
        self._logs.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("XCE_", "OMP_"))}
        self.env |= {"PATH": f"{BIN}:{os.environ['PATH']}", "XCE_HOME": str(self.home)}
        self.env["XCE_TEST_CLUSTER"] = self._mark = os.urandom(8).hex()  # inherited by all that the test starts
        self._children, self._latches = [], []

    # Commands

    def popen(self, *arguments, program="xce", env=None, **settings):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        settings = defaults | {"text": True, "cwd": self.work} | settings
        process = subprocess.Popen([BIN / program, *words], env=self.env | (env or {}), **settings)
        self._children.append(process)
        return process

    def xce(self, *arguments, status=0, input=None, **settings):
        """Runs a command, and checks its exit status (None takes any) and that it printed no traceback."""
        process = self.popen(*arguments, **settings | ({} if input is None else {"stdin": subprocess.PIPE}))
        stdout, stderr = process.communicate(input, timeout=PATIENCE)
        assert "Traceback" not in str(stderr), stderr
        assert status in (None, process.returncode), f"{arguments} exited {process.returncode}: {stdout}{stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **settings):
        return json.loads(self.xce(*arguments, "--json", **settings).stdout)

    def submit(self, shell_command, *options):
        return int(self.xce("submit", *options, "--", "sh", "-c", shell_command).stdout)

    def job(self, job):
        (row,) = self.json("jobs", job)
        return row

    def host(self, name):
        return next((host for host in self.json("hosts") if host["name"] == name), None)

    def await_state(self, job, state):
        """Waits until every element is in the state. RUN also means that it has started."""

        def reached():
            rows = self.json("jobs", job)
            return all(row["state"] == state and (state != "RUN" or row["started_at"]) for row in rows)

        until(reached, f"job {job} to be {state}")

    def await_host(self, name, flags=()):
        until(lambda: (self.host(name) or {}).get("status") == list(flags), f"host {name} to show {flags}")

    def ended(self, job):
        self.xce("wait", job, status=None)
        return self.job(job)

    def story(self, job):
        return self.xce("story", job).stdout

    def gate(self, name="gate"):
        return Gate(self.work / name)

    def latch(self):
        self._latches.append(Latch(self.work / f"latch{len(self._latches)}"))
        return self._latches[-1]

    def lines(self, name):
        """Those that jobs have written to a file in the working folder so far."""
        path = self.work / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def await_lines(self, name, count=1):
        until(lambda: len(self.lines(name)) >= count, f"{count} lines in {name}")
        return self.lines(name)

    def charged(self):
        """The slots and shared resources in use, by name. Empty when there are none."""
        used = {host["name"]: host["slots_used"] for host in self.json("hosts")}
        used |= {resource["name"]: resource["used"] for resource in self.json("resources")}
        return {name: amount for name, amount in used.items() if amount}

    def configure(self, yaml):
        (self.work / "xce.yaml").write_text(yaml)
        self.xce("config", "apply", "xce.yaml")

    def daemon(self, role):
        """The first of that role in `xce status`, which among controllers is the primary."""
        return next((daemon for daemon in self.json("status")["daemons"] if daemon["role"] == role), None)

    # A site's daemons, started one by one

    def init(self, yaml="", controllers=1, options=()):
        """Returns the controllers' addresses."""
        addresses = [f"127.0.0.1:{free_port()}" for _ in range(controllers)]
        (self.work / "site.yaml").write_text("allow_root_jobs: true\n" + yaml)
        self.xce("init", "--controllers", ",".join(addresses), "--config", "site.yaml", *options)
        return addresses

    def start(self, *arguments, **settings):
        """Starts a daemon. Its `log` is the path of its stderr."""
        log = self._logs / f"{len(self._children)}-{arguments[0]}.log"
        with log.open("w") as file:
            process = self.popen(*arguments, stdout=file, stderr=file, **settings)
        process.log = log
        return process

    def start_controller(self, address, **settings):
        process = self.start("controller", "--listen", address, **settings)
        until(lambda: "listening" in process.log.read_text() or process.poll() is not None, "the controller")
        assert process.poll() is None, process.log.read_text()
        return process

    def start_worker(self, name="w1", *options, slots=4, **settings):
        process = self.start("worker", "--name", name, "--slots", slots, *options, **settings)
        until(lambda: "joined" in process.log.read_text() or process.poll() is not None, f"worker {name} to join")
        assert process.poll() is None, process.log.read_text()
        return process

    def machine(self, name):
        """The environment of another machine, which shares nothing with this one."""
        return {"XCE_HOME": str(self.home.with_name(f"{name}-home"))}

    def invite(self, name, *options):
        return self.xce("host", "invite", name, *options).stdout.strip()

    def join_worker(self, name, *options, trusted=False, env=None, **settings):
        token = self.invite(name, *["--trusted"] * trusted)
        return self.start_worker(name, "--join", token, *options, env=self.machine(name) | (env or {}), **settings)

    # Clearing up

    def cancel_active(self):
        """Leaves it idle for the next test."""
        if active := {row["id"] for row in self.json("jobs")}:
            self.xce("cancel", *active, status=None)
            self.xce("wait", *active, status=None)

    def processes(self):
        """The environment of each living process that this test started, directly or not, by pid."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):  # it has exited, or is another user's
                variables = entry.read_bytes()
                if f"XCE_TEST_CLUSTER={self._mark}".encode() in variables:
                    found[int(entry.parent.name)] = variables
        return found

    def logs(self):
        files = [*self._logs.iterdir(), *self.home.glob("logs/*.log"), *self.home.parent.glob("*/workers/*/keeper.log")]
        return "\n".join(f"--- {path.name}\n{path.read_text(errors='replace')}" for path in sorted(files))

    def close(self):
        def all_gone():
            pids = self.processes()
            procs.send(pids, signal.SIGKILL)
            return not pids

        until(all_gone, "the test's processes to die")
        for latch in self._latches:
            os.close(latch.descriptor)
        for child in self._children:
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
                pipe.close()
        for note in filter(None, map(read_note, map(str, self.home.parent.glob("*/workers/*/launchers/*")))):
            until(lambda note=note: _cleared(note.cgroups), "a cgroup to empty")


@contextmanager
def watched_cluster(folder):
    """Afterwards every process is gone, and no daemon may have logged a traceback."""
    made = Cluster(folder)
    try:
        yield made
    finally:
        logs = made.logs()
        made.close()
        print(logs[-20_000:])
    assert "Traceback" not in logs


def _cleared(groups):
    procs.send(cgroups.members(groups), signal.SIGKILL)
    try:
        cgroups.remove(groups)
    except OSError:
        return False
    return True
