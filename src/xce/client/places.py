"""A running job, and the way to its hosts: from inside through this host's worker, from outside through the primary."""

import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from xce.client.connection import Connection, NoPrimary
from xce.client.jobs import ref_of
from xce.home import Home, short_path
from xce.model.errors import BadInput, XceError
from xce.model.ranges import format_job
from xce.protocol import tasks

_ASK_EVERY = 5
_DIAL_WITHIN = 1


class Line(NamedTuple):
    socket: socket.socket
    greetings: tuple[tasks.Spoken, ...]
    is_stale: Callable[[], bool]  # it leads to a primary that may be frozen


class Place(NamedTuple):
    job: int
    index: int | None  # type: ignore[assignment]
    attempt: int
    slots: dict[str, int]  # the first host first
    host: str | None  # ours, if we are inside
    home: Home | None  # if we are outside

    def dial(self, host: str) -> Line | None:
        """None if a daemon on the way is down."""
        return _dial_worker(host) if self.home is None else self._dial_primary(self.home, host)

    def _dial_primary(self, home: Home, host: str) -> Line | None:
        connection = Connection(home)
        connection.patience = _DIAL_WITHIN
        try:
            connection.call("Enter", job=ref_of(self.job, self.index), attempt=self.attempt, host=host)
        except NoPrimary:
            if os.path.exists(home.stopped_marker):
                raise
            return None
        return Line(socket.socket(fileno=connection.detach()), (), connection.is_superseded)


def _dial_worker(host: str) -> Line | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    try:
        with short_path(tasks.launch_socket(os.path.dirname(os.path.dirname(os.environ["XCE_HOSTFILE"])))) as path:
            connection.connect(path)
    except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
        connection.close()
        return None
    return Line(connection, (tasks.Reach(host),), lambda: False)


def enclosing_job() -> Place | None:
    """The job that this process runs in, by its variables. Its worker has the last word."""
    variables = os.environ
    if not {"XCE_HOSTFILE", "XCE_HOST"} <= variables.keys():
        return None
    with open(path := variables["XCE_HOSTFILE"]) as file:
        try:
            slots = {host: int(count) for host, count in (line.split(" slots=") for line in file)}
        except ValueError:
            raise BadInput(f"XCE_HOSTFILE names {path}, which is not the job's own host file.") from None
    try:
        job, attempt = int(variables.get("XCE_JOB_ID", 0)), int(variables.get("XCE_ATTEMPT", 0))
        index = int(variables["XCE_ARRAY_INDEX"]) if "XCE_ARRAY_INDEX" in variables else None
    except ValueError:
        raise BadInput("XCE_JOB_ID, XCE_ATTEMPT or XCE_ARRAY_INDEX has been changed, and is no number.") from None
    return Place(job, index, attempt, slots, variables["XCE_HOST"], None)


def find_job(job: int, index: int | None = None) -> Place:
    """A job that runs or is about to, whether or not this process is in it."""
    if (here := enclosing_job()) and here.job == job and index in (None, here.index):
        return here
    connection, seconds = Connection(Home.find()), 0
    while (found := connection.call("Locate", job=ref_of(job, index), seconds=seconds))["state"] == "starting":
        seconds = _ASK_EVERY
    connection.close()
    if found["state"] != "running":
        how = "has ended" if found["state"] == "ended" else "has not started"
        raise XceError(f"Job {format_job(job, index)} {how}, so no task can be started in it.")
    return Place(job, found["index"], found["attempt"], found["slots"], None, connection.home)


def await_start(connection: Connection, job: int, after: int = 0) -> Place | None:
    """A plain job's first attempt to run whose number is above `after`. None if the job ends instead."""
    while True:
        found = connection.call("Locate", job=ref_of(job, None), after=after, seconds=_ASK_EVERY)
        if found["state"] == "running":
            return Place(job, None, found["attempt"], found["slots"], None, connection.home)
        if found["state"] == "ended":
            return None
