"""The caller's end of protocol/tasks.py: this process's streams and terminal, joined to a job's on its hosts."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from io import FileIO
from select import POLLIN, POLLOUT
from typing import Any

from xce.client.connection import NoPrimary
from xce.client.places import Line, Place
from xce.model.errors import XceError
from xce.net.polling import Interest, Poller, Wire
from xce.protocol import tasks

Say = Callable[[str], object]

_FIRST_PAUSE, _LONGEST_PAUSE, _MENTION_AFTER = 0.05, 1.0, 30
_LOOK_AROUND_EVERY = 0.5


def terminal_size() -> tuple[int, int]:
    """Rows and columns."""
    sizes = (termios.tcgetwinsize(descriptor) for descriptor in (0, 1, 2) if os.isatty(descriptor))
    return next(filter(all, sizes), (24, 80))


class Party:
    """One session on one host."""

    def __init__(self, place: Place, host: str, session: str, say: Say) -> None:
        self.host, self.channel = host, tasks.Channel()
        self.codes: dict[int, int] = {}  # by rank
        self.variables: dict[str, str] | None = None  # a console's
        self.reads = session == tasks.CONSOLE
        self.hungry = self.finished = self.over = self.out_of_reach = False
        self.streams = {1: sys.stdout.fileno(), 2: sys.stderr.fileno()}
        self._place, self._session, self._say = place, session, say
        self._wire: Wire | None = None
        self._line: Line | None = None
        self.has_spoken = False
        self._pause, self._redial_at = _FIRST_PAUSE, 0.0
        self._mention_at: float | None = None

    def hold(self, wire: Wire) -> None:
        """For a child of ours, which no daemon stands before."""
        self._wire = wire
        self.channel.connected()

    def keep_connected(self) -> float | None:
        """Returns when to try again. A daemon on the way may be down, and the tasks run on meanwhile."""
        if self._wire is not None and self._line is not None and self._line.is_stale():
            self._wire.close()
        if self._wire is not None and not self._wire.closed:
            return None
        if self.host == self._place.host:
            raise XceError(f"The process that ran the tasks on {self.host} was killed.")
        now = time.monotonic()
        if now < self._redial_at:
            return self._redial_at
        self._redial_at, self._pause = now + self._pause, min(self._pause * 2, _LONGEST_PAUSE)
        self._mention_at = self._mention_at or now + _MENTION_AFTER
        if now >= self._mention_at and not self.out_of_reach:
            self.out_of_reach = True
            self._say(f"{self.host} has been out of reach for {_MENTION_AFTER}s. Still trying.")
        try:
            self._line = self._place.dial(self.host)
        except NoPrimary:
            raise
        except XceError as error:
            self._end(str(error))
            return now
        if self._line is None:
            return self._redial_at
        self._wire = Wire(self._line.socket)
        attach = tasks.Attach(self._session, self.has_spoken, outside=self._place.host is None)
        self.channel.connected(*self._line.greetings, attach)
        return None

    def interests(self) -> Iterator[Interest]:
        if (wire := self._wire) and not wire.closed:
            yield wire, POLLIN, partial(self._hear, wire)
            if self.channel.unsent:
                yield wire, POLLOUT, lambda: wire.write(self.channel.unsent)

    def _hear(self, wire: Wire) -> None:
        if messages := wire.read():
            self._pause, self._mention_at, self.has_spoken, self.out_of_reach = _FIRST_PAUSE, None, True, False
        for message in self.channel.receive(messages):
            match message:
                case tasks.Output(stream, data):
                    _write(self.streams[stream], data)
                case tasks.Hungry():
                    self.hungry = True
                case tasks.Sated():
                    self.reads = False
                case tasks.Welcome(variables):
                    self.variables = variables
                case tasks.Exited(rank, code):
                    self.codes[rank] = code
                case tasks.Finished():
                    self.finished, self.reads = True, False
                    if self._session != tasks.CONSOLE:  # that one waits to hear that we have had it all
                        self.hang_up()
                case tasks.Over(reason):
                    self._end(f"Cannot run tasks on {self.host}: {reason}.")

    def _end(self, why: str) -> None:
        """A console ends with its job, whose record says why."""
        if not self.over and self._session != tasks.CONSOLE:
            raise XceError(why)
        self.hang_up()

    def hang_up(self) -> None:
        self.over, self.reads = True, False
        if self._wire is not None:
            self._wire.close()


def _write(descriptor: int, data: bytes) -> None:
    """It waits for the reader, and so in the end do the tasks."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Conversation:
    """With `terminal`, the first party has one, and our own passes every key on to it."""

    def __init__(self, parties: Sequence[Party], *, terminal: bool = False, source: int | None = None) -> None:
        self._parties, self._terminal = parties, terminal
        if source is None:
            self._input = FileIO(os.devnull) if sys.stdin is None else FileIO(0, closefd=False)
        else:
            self._input = FileIO(source)
        self._is_keyboard = self._input.isatty()
        self._cooked: list[Any] | None = None  # the terminal's settings, while we have it raw

    def run(
        self,
        signals: Iterable[int] = (),
        on_signal: Callable[[int], object] = lambda number: None,
        until: Callable[[], bool] = lambda: False,
    ) -> None:
        """Until every party is over. It can go on after `until`, or after `on_signal` has raised."""
        with closing(Poller([*signals, *[signal.SIGWINCH] * self._terminal])) as poller:
            try:
                self._resize()
                while (parties := [party for party in self._parties if not party.over]) and not until():
                    for number in self._wait(poller, parties):
                        self._resize() if number == signal.SIGWINCH else on_signal(number)
            finally:
                self._set_raw(False)

    def _wait(self, poller: Poller, parties: list[Party]) -> bytes:
        redials = [at for party in parties if (at := party.keep_connected()) is not None]
        interests = [interest for party in parties for interest in party.interests()]
        ours = not self._is_keyboard or _is_in_foreground(self._input.fileno())
        if self._terminal and self._is_keyboard and ours:
            self._set_raw(parties[0].has_spoken and not any(party.out_of_reach for party in parties))
        readers = [party for party in parties if party.reads]
        if ours and readers and all(party.hungry for party in readers):
            interests.append((self._input, POLLIN, partial(self._feed, readers)))
        return poller.wait(interests, min([_LOOK_AROUND_EVERY, *(at - time.monotonic() for at in redials)]))

    def _feed(self, readers: list[Party]) -> None:
        try:
            data: bytes | None = self._input.read(tasks.CHUNK_BYTES)
        except OSError:
            data = b""  # such as what nohup leaves, or a terminal that has hung up
        if data is not None:
            for party in readers:
                party.hungry = False
                party.channel.send(tasks.Input(data))

    def _resize(self) -> None:
        if self._terminal:
            self._parties[0].channel.send(tasks.Resize(*terminal_size()))

    def _set_raw(self, raw: bool) -> None:
        try:
            if raw and self._cooked is None:
                self._cooked = termios.tcgetattr(self._input)
                tty.setraw(self._input.fileno(), termios.TCSADRAIN)
            elif not raw and self._cooked is not None:
                cooked, self._cooked = self._cooked, None
                termios.tcsetattr(self._input, termios.TCSADRAIN, cooked)
        except termios.error:
            self._is_keyboard = False  # it has hung up


def _is_in_foreground(terminal: int) -> bool:
    """Reading from the background would stop us."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return True  # it is not our controlling terminal, so it has no say
