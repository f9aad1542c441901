"""Input and output for the two ends of `xce launch`, which fork and so use neither threads nor asyncio."""

import os
import select
import signal
import socket
from collections.abc import Callable, Iterable
from typing import Protocol

from xce.protocol.framing import FrameDecoder
from xce.protocol.tasks import Spoken, decode


class File(Protocol):
    @property
    def closed(self) -> bool: ...

    def fileno(self) -> int: ...


Interest = tuple[File, int, Callable[[], None]]  # with POLLIN or POLLOUT, and what to do then


class Wire:
    """One connection. It closes itself when the other end is gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket, self._frames = connection, FrameDecoder()
        self.fileno, self.close = connection.fileno, connection.close

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def read(self) -> list[Spoken]:
        try:
            data = self._socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        if not data:
            self.close()
        return [decode(body) for body in self._frames.feed(data)]

    def write(self, unsent: bytearray) -> None:
        try:
            del unsent[: self._socket.send(unsent)]
        except ConnectionError:
            unsent.clear()  # `read` closes it, once it has had the other end's last words


class Poller:
    """The signals named do no more than end a wait. A child starts with their defaults, as it would not if ignored."""

    def __init__(self, signals: Iterable[int]) -> None:
        self._wakeup, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        if numbers := list(signals):  # or else any thread may use it
            signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}

    def close(self) -> None:
        if self._handlers:
            signal.set_wakeup_fd(-1)
        os.close(self._wakeup)
        os.close(self._writing)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def wait(self, interests: list[Interest], timeout: float | None = None) -> bytes:
        """Serves those that are ready. Returns the numbers of the signals that came."""
        poll, wanted = select.poll(), {self._wakeup: select.POLLIN}
        for file, event, _ in interests:
            wanted[file.fileno()] = wanted.get(file.fileno(), 0) | event
        for descriptor, events in wanted.items():
            poll.register(descriptor, events)
        ready = dict(poll.poll(None if timeout is None else max(timeout, 0) * 1000))
        for file, event, serve in interests:
            if not file.closed and ready.get(file.fileno(), 0) & (event | select.POLLHUP | select.POLLERR):
                serve()
        return os.read(self._wakeup, 256) if self._wakeup in ready else b""
