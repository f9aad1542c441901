"""`xce launch`: starting tasks on the hosts of the job that calls it."""

import argparse
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from functools import partial
from select import POLLIN, POLLOUT
from typing import BinaryIO

from xce.cli.parsing import Parser
from xce.cli.terminal import say
from xce.home import short_path
from xce.model.errors import BadInput, XceError, suggest
from xce.net.polling import Interest, Poller, Wire
from xce.protocol import tasks
from xce.protocol.daemons import Refused
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.tasks import SURVIVED, TaskServer

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FIRST_PAUSE, _LONGEST_PAUSE, _MENTION_AFTER = 0.05, 1.0, 30


def launch(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Inside a job, run a command once on each of its hosts, and exit with the highest status.",
        "xce launch -- hostname\nxce launch --each-slot --shell 'work --part $XCE_RANK --of $XCE_TASKS'",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--host", action="append", metavar="NAME", help="only on this host; give it once for each task")
    where.add_argument("--each-slot", action="store_true", help="once for each CPU that the job holds")
    parser.add_argument("--shell", action="store_true", help="join the words and give them to /bin/sh, as ssh does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD")
    options = parser.parse_args(argv)
    words = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise BadInput(f"Name a command to run. See `{prog} --help`.")
    if not {"XCE_HOSTFILE", "XCE_HOST"} <= os.environ.keys():
        raise BadInput("This starts tasks inside a job, and is not in one. Try `xce run --hosts 2 -- xce launch CMD`.")
    slots = _read_host_file(os.environ["XCE_HOSTFILE"])
    if unknown := next((host for host in options.host or () if host not in slots), None):
        raise BadInput(f"The job has no host '{unknown}'. {suggest(unknown, slots)}")
    hosts = options.host or [host for host, count in slots.items() for _ in range(count if options.each_slot else 1)]
    command = ["/bin/sh", "-c", " ".join(words)] if options.shell else words
    return run_tasks(hosts, tuple(map(os.fsencode, command)))


def _read_host_file(path: str) -> dict[str, int]:
    with open(path) as file:
        try:
            return {host: int(count) for host, count in (line.split(" slots=") for line in file)}
        except ValueError:
            raise BadInput(f"XCE_HOSTFILE names {path}, which is not the job's own host file.") from None


def run_tasks(hosts: list[str], argv: tuple[bytes, ...]) -> int:
    """One task for each entry of `hosts`, ranked in that order."""
    stdin = open(os.devnull if sys.stdin is None else 0, "rb", buffering=0)  # noqa: SIM115
    ranks: dict[str, list[int]] = {}
    for rank, host in enumerate(hosts):
        ranks.setdefault(host, []).append(rank)
    groups = [_Group(host, stdin) for host in ranks]
    here = next((group for group in groups if group.host == os.environ["XCE_HOST"]), None)
    server = here.serve_here() if here else None
    poller = Poller(SURVIVED)
    for group in groups:
        group.channel.send(tasks.Start(argv, dict(os.environb), os.getcwdb(), tuple(ranks[group.host]), len(hosts)))
    while unfinished := [group for group in groups if group.status is None]:
        redials = [at for group in unfinished if (at := group.keep_connected()) is not None]
        interests = [interest for group in unfinished for interest in group.interests()]
        for number in poller.wait(interests, min(redials) - time.monotonic() if redials else None):
            for group in unfinished if number in PASSED_ON else ():
                group.channel.send(tasks.Interrupt(number))
    if server is not None:
        os.waitpid(server, 0)  # so that the job is charged for its tasks' time
    return max(group.status or 0 for group in groups)


class _Group:
    """The tasks on one host."""

    def __init__(self, host: str, stdin: BinaryIO) -> None:
        self.host, self.channel = host, tasks.Channel()
        self.status: int | None = None
        self._stdin, self._hungry = stdin, False
        self._wire: Wire | None = None
        self._session: str | None = os.urandom(16).hex()  # None for this host
        self._pause, self._redial_at = _FIRST_PAUSE, 0.0
        self._mention_at: float | None = None

    def serve_here(self) -> int:
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                ours.close()
                TaskServer(self.host, {}).serve_one(theirs)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        theirs.close()
        self._wire, self._session = Wire(ours), None
        self.channel.connected()
        return pid

    def keep_connected(self) -> float | None:
        """Returns when to try again. A daemon on the way may be down, and the tasks run on meanwhile."""
        if self._wire is not None and not self._wire.closed:
            return None
        if self._session is None:
            raise XceError(f"The process that ran the tasks on {self.host} was killed.")
        now = time.monotonic()
        if now < self._redial_at:
            return self._redial_at
        self._redial_at, self._pause = now + self._pause, min(self._pause * 2, _LONGEST_PAUSE)
        self._mention_at = self._mention_at or now + _MENTION_AFTER
        if now >= self._mention_at:
            say(f"{self.host} has been out of reach for {_MENTION_AFTER}s. Still trying.")
            self._mention_at = float("inf")
        connection = socket.socket(socket.AF_UNIX)
        self._wire = Wire(connection)
        try:
            with short_path(Folder.of_host_file(os.environ["XCE_HOSTFILE"]).launch_socket) as path:
                connection.connect(path)
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
            connection.close()
            return self._redial_at
        self.channel.connected(tasks.Reach(self.host), tasks.Attach(self._session))
        return None

    def interests(self) -> Iterator[Interest]:
        if (wire := self._wire) and not wire.closed:
            yield wire, POLLIN, partial(self._hear, wire)
            if self.channel.unsent:
                yield wire, POLLOUT, lambda: wire.write(self.channel.unsent)
        if self._hungry:
            yield self._stdin, POLLIN, self._feed

    def _hear(self, wire: Wire) -> None:
        if messages := wire.read():
            self._pause, self._mention_at = _FIRST_PAUSE, None
        for message in self.channel.receive(messages):
            match message:
                case tasks.Output(stream, data):
                    _write(stream, data)
                case tasks.Hungry():
                    self._hungry = True
                case tasks.Finished(status):
                    self.status = status
                    wire.close()
                case Refused(reason):
                    raise XceError(f"Cannot run tasks on {self.host}: {reason}.")

    def _feed(self) -> None:
        if (data := self._stdin.read(tasks.CHUNK_BYTES)) is not None:
            self._hungry = False
            self.channel.send(tasks.Input(data))


def _write(stream: int, data: bytes) -> None:
    """It waits for the reader, and so in the end do the tasks."""
    descriptor = (sys.stdout if stream == 1 else sys.stderr).fileno()
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
