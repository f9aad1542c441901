"""A site's cluster, in which nothing restarts a daemon but the test."""

import os
import signal
from datetime import datetime
from pathlib import Path

from tests.harness import PATIENCE, until
from xce.worker.keeper import procs
from xce.worker.keeper.notes import Stage, read_note
from xce.worker.keeper.spool import Spool

SETTINGS = "shared_resources: {licence: 1000}\n"


class Site:
    """Its controllers and scheduler run. The first controller is the primary."""

    def __init__(self, cluster, controllers=1):
        self._cluster = cluster
        self.addresses = cluster.init(SETTINGS, controllers)
        self.controllers = {}
        for address in self.addresses:
            self.start_controller(address)
            await_log(self.controllers[address], "primary for term" if len(self.controllers) == 1 else "standing by")
        self.scheduler = cluster.start("scheduler")

    def start_controller(self, address=None):
        address = address or self.addresses[0]
        self.controllers[address] = self._cluster.start_controller(address)
        return self.controllers[address]

    @property
    def primary(self):
        return self.controllers[self._cluster.json("status")["primary"]]

    def kill_primary(self):
        """Returns its address."""
        address = self._cluster.json("status")["primary"]
        end(self.controllers.pop(address))
        return address

    def configure(self, yaml=""):
        self._cluster.configure("allow_root_jobs: true\n" + SETTINGS + yaml)


def end(process, number=signal.SIGKILL):
    process.send_signal(number)
    return process.wait(PATIENCE)


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: is_stopped(pid), f"process {pid} to stop")


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def thaw(pid):
    os.kill(pid, signal.SIGCONT)


def await_log(process, text):
    until(lambda: text in process.log.read_text(), f"'{text}' in {process.log.name}")


def keeper_pid(cluster):
    return until(lambda: cluster.daemon("worker"), "a worker")["keeper_pid"]


def spooled(cluster, worker="w1"):
    return Spool(str(cluster.home / "workers" / worker / "spool")).peek()


def await_spooled_end(cluster, job, worker="w1"):
    until(lambda: any(attempt.job == job for attempt in spooled(cluster, worker).unacknowledged), f"job {job} to end")


def note_of(cluster, job, stage=Stage.RUNNING):
    """The path and content of the note of the job's launcher, once it has reached that stage."""

    def find():
        notes = ((path, read_note(str(path))) for path in cluster.home.glob("workers/*/launchers/*"))
        return next(((p, note) for p, note in notes if note and (note.attempt.job, note.stage) == (job, stage)), None)

    return until(find, f"the launcher of job {job}")


def await_death(identity):
    until(lambda: not procs.is_alive(identity), f"process {identity[0]} to die")


def outcome(row):
    return row["state"], row["reason"], row["exit_code"], row["attempt"]


def seconds_of(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()
