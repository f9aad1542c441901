"""What one caller has on one host: the tasks of an `xce launch`, or the streams of an interactive job.

This runs inside the job, as its owner.
"""

import errno
import fcntl
import os
import signal
import subprocess
import termios
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from io import FileIO
from select import POLLIN, POLLOUT
from typing import Any, NamedTuple

from xce.model.templates import LISTING
from xce.net.polling import Interest, Wire
from xce.protocol import tasks
from xce.protocol.tasks import CHUNK_BYTES, WINDOW_BYTES, Channel

# How many seconds a caller outside the job may be away.
_AFTER_HANGING_UP = 10
_AT_FIRST = 120
_AFTER_A_BREAK = 1800  # a daemon on the way is down
_END_OF_FILE = b"\x04"


class Variables(NamedTuple):
    """The job's, on this host."""

    defaults: dict[str, str]
    imposed: dict[str, str]


class Streams(NamedTuple):
    """Our ends of an interactive job's pipes. A terminal is both its input and its output."""

    input: int | None
    output: int | None
    error: int | None
    terminal: bool


@dataclass(slots=True)
class _Outlet:
    stream: int
    label: bytes = b""
    by_lines: bool = False
    held: bytearray = field(default_factory=bytearray)  # the line that it has begun
    amid_line: bool = False

    def take(self, data: bytes) -> bytes:
        """What can be sent now. No data is the end."""
        held = self.held
        held += data
        end = held.rfind(b"\n") + 1
        if not data or not self.by_lines or len(held) - end >= CHUNK_BYTES:
            end = len(held)
        ready = bytes(held[:end])
        del held[:end]
        if not (ready and self.label):
            return ready
        opening, self.amid_line = b"" if self.amid_line else self.label, not ready.endswith(b"\n")
        return opening + ready[:-1].replace(b"\n", b"\n" + self.label) + ready[-1:] + b"\n" * (not data)


def take_terminal() -> None:
    """For a new session's leader, whose input is one."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def open_output(cwd: str, path: str, *, append: bool) -> int:
    """A missing output folder is made, but never `cwd` itself."""
    path, flags = os.path.join(cwd, path), os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
    if not os.path.exists(os.path.dirname(path)):
        os.stat(cwd)
        os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, flags | (0 if append else os.O_TRUNC), 0o666)


class Session:
    def __init__(self, host: str, variables: Variables) -> None:
        self.channel = Channel()
        self.wire: Wire | None = None
        self.abandoned = False
        self._host, self._variables = host, variables
        self._processes: dict[subprocess.Popen[bytes], int] = {}  # with their ranks
        self._outputs: dict[FileIO, _Outlet] = {}
        self._inputs: dict[FileIO, bytes] = {}  # with what each has yet to take
        self._screen: FileIO | None = None
        self._keyboard: FileIO | None = None
        self._amid_line = self._owes_hunger = self._owes_finish = False
        self._complaints: set[str] = set()
        self._patience: float | None = None

    @property
    def running(self) -> bool:
        return bool(self._processes)

    @property
    def connected(self) -> bool:
        return self.wire is not None and not self.wire.closed

    def attach(self, wire: Wire, messages: list[tasks.Spoken], *, outside: bool) -> None:
        if self.wire is not None:
            self.wire.close()
        self.wire, self._patience = wire, _AFTER_A_BREAK if outside else None
        self.channel.connected()
        self._obey(messages)

    def interests(self) -> Iterator[Interest]:
        if (wire := self.wire) and not wire.closed:
            yield wire, POLLIN, lambda: self._obey(wire.read())
            if self.channel.unsent:
                yield wire, POLLOUT, lambda: wire.write(self.channel.unsent)
        yield from ((pipe, POLLOUT, partial(self._feed, pipe)) for pipe, unfed in self._inputs.items() if unfed)
        if self.channel.backlog < WINDOW_BYTES:
            yield from ((pipe, POLLIN, partial(self._copy, pipe)) for pipe in self._outputs)

    def _obey(self, messages: list[tasks.Spoken]) -> None:
        for message in self.channel.receive(messages):
            match message:
                case tasks.Start():
                    self._start(message)
                case tasks.Input(b""):
                    self._end_input()
                case tasks.Input(data):
                    self._inputs = dict.fromkeys(self._inputs, data)
                    self._amid_line, self._owes_hunger = not data.endswith((b"\n", b"\r")), True
                case tasks.Resize(rows, columns) if self._screen and not self._screen.closed:
                    termios.tcsetwinsize(self._screen, (rows, columns))
                case tasks.Interrupt(number):
                    self._signal(number)
                case tasks.CallerGone(True):
                    self.abandon()
                case tasks.CallerGone():
                    self._patience = _AFTER_HANGING_UP

    def _start(self, start: tasks.Start) -> None:
        self._owes_finish, cwd = True, start.cwd
        common = self._variables.defaults | start.environment | self._variables.imposed
        common |= {"PWD": cwd, "XCE_TASKS": str(start.tasks)}
        emptied: set[str] = set()
        for order in (tasks.Order(*fields) for fields in start.orders):
            environment = common | {"XCE_RANK": str(order.rank)} | order.environment
            if order.environment:
                environment[LISTING] = " ".join(dict.fromkeys([*common.get(LISTING, "").split(), *order.environment]))
            self._owes_hunger |= order.input == tasks.FORWARDED
            try:
                self._processes[self._spawn(start, order, environment, cwd, emptied)] = order.rank
            except OSError as error:
                path = error.filename or start.argv[0]
                doing = "run" if path == start.argv[0] else "enter" if path == cwd else "open"
                self._complain(f"cannot {doing} {path}: {error.strerror}")
                missing = doing == "run" and error.errno == errno.ENOENT
                self.channel.send(tasks.Exited(order.rank, 127 if missing else 126))

    def _spawn(
        self, start: tasks.Start, order: tasks.Order, environment: dict[str, str], cwd: str, emptied: set[str]
    ) -> subprocess.Popen[Any]:
        def run(**settings: Any) -> subprocess.Popen[Any]:
            return subprocess.Popen(start.argv, cwd=cwd, env=environment, **settings)

        with ExitStack() as theirs:

            def given(descriptor: int) -> int:
                theirs.callback(os.close, descriptor)
                return descriptor

            def output(target: str | int) -> int:
                if isinstance(target, int):
                    reading, writing = os.pipe()
                    self._read_from(reading, _Outlet(target, os.fsencode(order.label), start.tasks > 1))
                    return given(writing)
                append = order.append or target in emptied
                emptied.add(target)
                return given(open_output(cwd, target, append=append))

            if start.terminal and order.rank == 0:
                near, far = os.openpty()
                termios.tcsetwinsize(given(far), start.terminal)
                self._adopt(Streams(near, near, None, terminal=True))
                return run(stdin=far, stdout=far, stderr=far, start_new_session=True, preexec_fn=take_terminal)
            if order.input == tasks.FORWARDED:
                source, sink = os.pipe()
                self._write_to(sink)
            else:
                source = os.open(os.path.join(cwd, order.input or os.devnull), os.O_RDONLY | os.O_NOCTTY)
            return run(stdin=given(source), stdout=output(order.output), stderr=output(order.error), process_group=0)

    def _adopt(self, streams: Streams) -> None:
        if streams.input is not None:
            keyboard = self._write_to(os.dup(streams.input) if streams.terminal else streams.input)
            self._keyboard = keyboard if streams.terminal else None
        if streams.output is not None:
            screen = self._read_from(streams.output, _Outlet(1))
            self._screen = screen if streams.terminal else None
        if streams.error is not None:
            self._read_from(streams.error, _Outlet(2))

    def _read_from(self, descriptor: int, outlet: _Outlet) -> FileIO:
        os.set_blocking(descriptor, False)
        self._outputs[pipe := FileIO(descriptor)] = outlet
        return pipe

    def _write_to(self, descriptor: int) -> FileIO:
        os.set_blocking(descriptor, False)
        self._inputs[pipe := FileIO(descriptor, "w")] = b""
        return pipe

    def _complain(self, problem: str) -> None:
        if problem not in self._complaints:
            self._complaints.add(problem)
            self.channel.send(tasks.Output(2, os.fsencode(f"xce: On {self._host}, {problem}.\n")))

    def _end_input(self) -> None:
        for pipe in list(self._inputs):
            if pipe is self._keyboard:
                self._inputs[pipe] = _END_OF_FILE * (1 + self._amid_line)  # the first only ends the line
            else:
                self._close(pipe)

    def _close(self, pipe: FileIO) -> None:
        pipe.close()
        self._inputs.pop(pipe, None)
        self._outputs.pop(pipe, None)

    def _feed(self, pipe: FileIO) -> None:
        try:
            self._inputs[pipe] = self._inputs[pipe][pipe.write(self._inputs[pipe]) or 0 :]
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            self._close(pipe)

    def _copy(self, pipe: FileIO, *, last: bool = False) -> None:
        try:
            data: bytes | None = pipe.read(CHUNK_BYTES)
        except OSError as error:
            if error.errno != errno.EIO:  # a terminal's way of ending
                raise
            data = b""
        if data is None and not last:
            return
        outlet = self._outputs[pipe]
        if ready := outlet.take(data or b""):
            self.channel.send(tasks.Output(outlet.stream, ready))
        if not data:
            self._close(pipe)
            if pipe is self._screen and self._keyboard:
                self._close(self._keyboard)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError, PermissionError):  # it has left its group, or become another user's
                os.killpg(process.pid, number)

    def abandon(self) -> None:
        self.abandoned = True
        self._signal(signal.SIGKILL)
        for file in filter(None, (self.wire, *self._inputs, *self._outputs)):
            file.close()
        self._inputs, self._outputs = {}, {}

    def settle(self, elapsed: float) -> None:
        """Call it after every wait."""
        for process in [process for process in self._processes if process.poll() is not None]:
            rank = self._processes.pop(process)
            # What a shell has left in the background must not keep its terminal open.
            while rank == 0 and self._screen in self._outputs and self.channel.backlog < 2 * WINDOW_BYTES:
                self._copy(self._screen, last=True)
            self.channel.send(tasks.Exited(rank, process.returncode))
        if self._owes_hunger and not any(self._inputs.values()):
            self._owes_hunger = False
            self.channel.send(tasks.Hungry() if self._inputs else tasks.Sated())
        if self._owes_finish and not self._processes and not self._outputs:
            self._owes_finish = False
            self.channel.send(tasks.Finished())
        if self._patience is not None and not self.connected and not self.abandoned:
            self._patience -= elapsed
            if self._patience <= 0:
                self.abandon()


class Console(Session):
    """The job's command is its launcher's child. Its streams are kept until the caller has had all of them."""

    def __init__(self, host: str, variables: Variables, streams: Streams, kill: Callable[[int], None]) -> None:
        super().__init__(host, variables)
        self._kill, self._patience = kill, _AT_FIRST
        self._adopt(streams)
        self._owes_hunger = self._owes_finish = True
        self.channel.send(tasks.Welcome(variables.imposed))

    @property
    def running(self) -> bool:
        return not self.abandoned

    def _signal(self, number: int) -> None:
        self._kill(number)

    def settle(self, elapsed: float) -> None:
        super().settle(elapsed)
        if self.wire and self.connected and not self._owes_finish and not self.channel.backlog:
            self.wire.write(self.channel.unsent + tasks.pack(tasks.Over("its output has ended")))
            self.wire.close()
            self.abandoned = True
