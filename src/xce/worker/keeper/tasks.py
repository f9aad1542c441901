"""Running the tasks of `xce launch` on one host. This runs inside the job, as its owner."""

import errno
import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from select import POLLIN, POLLOUT
from typing import IO

from xce.net.polling import Interest, Poller, Wire
from xce.protocol import tasks
from xce.protocol.tasks import CHUNK_BYTES, WINDOW_BYTES, Channel

# Whatever is meant for the whole job reaches the tasks by itself, and must not end those who carry their output.
SURVIVED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)


class _Session:
    """The tasks of one `xce launch`."""

    def __init__(self, host: str, variables: dict[bytes, bytes]) -> None:
        self.channel = Channel()
        self.wire: Wire | None = None
        self.abandoned = False
        self._host, self._variables = host, variables
        self._processes: list[subprocess.Popen[bytes]] = []
        self._outputs: dict[IO[bytes], bytearray] = {}  # with the line that each has begun
        self._streams: dict[IO[bytes] | None, int] = {}
        self._input: IO[bytes] | None = None
        self._unfed = b""
        self._status: int | None = None  # while there is one to report
        self._by_lines = False

    @property
    def running(self) -> bool:
        return bool(self._processes)

    @property
    def connected(self) -> bool:
        return self.wire is not None and not self.wire.closed

    def attach(self, wire: Wire, messages: list[tasks.Spoken]) -> None:
        if self.wire is not None:
            self.wire.close()
        self.wire = wire
        self.channel.connected()
        self._obey(messages)

    def interests(self) -> Iterator[Interest]:
        if (wire := self.wire) and not wire.closed:
            yield wire, POLLIN, lambda: self._obey(wire.read())
            if self.channel.unsent:
                yield wire, POLLOUT, lambda: wire.write(self.channel.unsent)
        if self._input and self._unfed:
            yield self._input, POLLOUT, partial(self._feed, self._input)
        if self.channel.backlog < WINDOW_BYTES:
            yield from ((pipe, POLLIN, partial(self._copy, pipe)) for pipe in self._outputs)

    def _obey(self, messages: list[tasks.Spoken]) -> None:
        for message in self.channel.receive(messages):
            match message:
                case tasks.Start():
                    self._start(message)
                case tasks.Input(b"") if self._input:
                    self._input.close()
                case tasks.Input(data):
                    self._unfed = data
                case tasks.Interrupt(number):
                    self._signal(number)
                case tasks.CallerGone():
                    self.abandon()

    def _start(self, order: tasks.Start) -> None:
        self._status, self._by_lines, cwd = 0, order.tasks > 1, order.cwd
        if not os.path.isdir(cwd):
            self._complain(f"there is no folder {os.fsdecode(cwd)}, so tasks start in /")
            cwd = b"/"
        environment = order.environment | self._variables | {b"PWD": cwd, b"XCE_TASKS": b"%d" % order.tasks}
        for rank in order.ranks:
            try:
                process = subprocess.Popen(
                    order.argv,
                    bufsize=0,
                    stdin=subprocess.DEVNULL if rank else subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=cwd,
                    env=environment | {b"XCE_RANK": b"%d" % rank},
                    process_group=0,
                )
            except OSError as error:
                doing = "enter" if error.filename == cwd else "run"
                self._complain(f"cannot {doing} {os.fsdecode(error.filename or order.argv[0])}: {error.strerror}")
                self._status = 127 if error.errno == errno.ENOENT else 126
                return
            self._processes.append(process)
            self._outputs |= {pipe: bytearray() for pipe in (process.stdout, process.stderr) if pipe}
            self._streams |= {process.stdout: 1, process.stderr: 2}
            if process.stdin:
                self._input = process.stdin
                os.set_blocking(self._input.fileno(), False)
                self.channel.send(tasks.Hungry())

    def _complain(self, problem: str) -> None:
        self.channel.send(tasks.Output(2, os.fsencode(f"xce: On {self._host}, {problem}.\n")))

    def _feed(self, pipe: IO[bytes]) -> None:
        try:
            self._unfed = self._unfed[os.write(pipe.fileno(), self._unfed) :]
        except BrokenPipeError:
            self._unfed = b""
            return
        if not self._unfed:
            self.channel.send(tasks.Hungry())

    def _copy(self, pipe: IO[bytes]) -> None:
        held = self._outputs[pipe]
        held += (data := pipe.read(CHUNK_BYTES))
        end = held.rfind(b"\n") + 1
        if not data or not self._by_lines or len(held) - end >= CHUNK_BYTES:
            end = len(held)
        if end:
            self.channel.send(tasks.Output(self._streams[pipe], bytes(held[:end])))
            del held[:end]
        if not data:
            pipe.close()
            del self._outputs[pipe]

    def _signal(self, number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError, PermissionError):  # it has left its group, or become another user's
                os.killpg(process.pid, number)

    def abandon(self) -> None:
        self.abandoned = True
        self._signal(signal.SIGKILL)
        for file in filter(None, (self.wire, self._input, *self._outputs)):
            file.close()
        self._outputs, self._input = {}, None

    def reap(self) -> None:
        if self._status is None:
            return
        for process in [process for process in self._processes if process.poll() is not None]:
            self._processes.remove(process)
            self._status = max(
                self._status, process.returncode if process.returncode >= 0 else 128 - process.returncode
            )
        if not self._processes and not self._outputs:
            self.channel.send(tasks.Finished(self._status))
            self._status = None


class TaskServer:
    def __init__(self, host: str, variables: dict[bytes, bytes]) -> None:
        """`variables` are those that differ from host to host."""
        self._new_session = partial(_Session, host, variables)
        self._poller = Poller((*SURVIVED, signal.SIGCHLD))

    def serve_one(self, connection: socket.socket) -> None:
        """For an `xce launch` on this host, whose connection ends only when it does."""
        session = self._new_session()
        session.attach(Wire(connection), [])
        while session.connected:
            self._poller.wait(list(session.interests()))
            session.reap()
        session.abandon()

    def serve(self, listener: socket.socket) -> None:
        """Until SIGTERM has come, and the tasks have ended."""
        sessions: dict[str, _Session] = {}
        newcomers: list[Wire] = []

        def accept() -> None:
            newcomers.append(Wire(listener.accept()[0]))

        def greet(wire: Wire) -> None:
            messages = wire.read()
            if messages or wire.closed:
                newcomers.remove(wire)
            match messages:
                case [tasks.Attach(name), *more]:
                    sessions.setdefault(name, self._new_session()).attach(wire, more)
                case [_, *_]:
                    wire.close()

        door, stopping = Wire(listener), False
        while not stopping or any(each.running or each.connected for each in sessions.values()):
            interests: list[Interest] = [(door, POLLIN, accept)]
            interests += ((wire, POLLIN, partial(greet, wire)) for wire in newcomers)
            interests += (interest for session in sessions.values() for interest in session.interests())
            stopping |= signal.SIGTERM in self._poller.wait(interests)
            for name, session in list(sessions.items()):
                session.reap()
                if session.abandoned and not session.running:
                    del sessions[name]
