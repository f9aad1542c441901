"""A worker's folder, which it shares with its keeper."""

import logging
import os

from xce.home import remove_files
from xce.model.attempt import Attempt
from xce.protocol.tasks import launch_socket
from xce.worker.keeper import stop_notice

log = logging.getLogger(__name__)

ALREADY_KEPT = 3  # the exit status of a keeper that finds another at work


def discard(*paths: str) -> bool:
    """False if the disk refuses. That must not end a daemon, which may have outcomes that only it can tell."""
    try:
        remove_files(*paths)
    except OSError as error:
        log.warning("%s cannot be removed: %s", error.filename, error.strerror)
        return False
    return True


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.spool = os.path.join(path, "spool")
        self.notes = os.path.join(path, "launchers")
        self.scripts = os.path.join(path, "scripts")
        self.output = os.path.join(path, "output")
        self.socket = os.path.join(path, "keeper.sock")
        self.tasks = os.path.join(path, "tasks")
        self.launch_socket = launch_socket(path)
        self.log = os.path.join(path, "keeper.log")
        self.keeper_lock = os.path.join(path, "keeper.lock")
        self.worker_lock = os.path.join(path, "worker.lock")
        self.prolog_lock = os.path.join(path, "prolog.lock")

    def script(self, attempt: Attempt) -> str:
        return f"{self.scripts}/{attempt}"

    def host_file(self, attempt: Attempt) -> str:
        return f"{self.scripts}/{attempt}.hosts"

    def common_host_file(self, slots: int) -> str:
        """For every job that has so many slots here, and no other host. A file for each would slow short jobs."""
        return f"{self.scripts}/{slots}.hosts"

    def slot_file(self, attempt: Attempt) -> str:
        return f"{self.scripts}/{attempt}.slots"

    def scratch_file(self, attempt: Attempt) -> str:
        """It starts empty, for the job's own processes on this host to share."""
        return f"{self.scripts}/{attempt}.scratch"

    def stop_notice(self, attempt: Attempt) -> str:
        return stop_notice.path_in(self.scripts, attempt.job, attempt.index, attempt.number)

    def task_socket(self, attempt: Attempt) -> str:
        """Where the process that takes its launches listens."""
        return f"{self.tasks}/{attempt}"

    def files_of(self, attempt: Attempt) -> list[str]:
        """All that it may have while it runs."""
        kinds = self.script, self.host_file, self.slot_file, self.scratch_file, self.stop_notice, self.task_socket
        return [path(attempt) for path in kinds]

    def create(self) -> None:
        for folder in (self.path, self.spool, self.notes, self.scripts, self.output, self.tasks):
            os.makedirs(folder, 0o700, exist_ok=True)
        for folder in (self.path, self.scripts):
            os.chmod(folder, 0o711)  # a job reads its own script there
