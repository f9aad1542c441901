"""Messages between `xce launch` and the process that runs its tasks on one host.

The daemons in between only pass them on. Each end keeps what the other has not received, so the conversation outlasts
any of those daemons.
"""

from collections import deque
from collections.abc import Iterable

from msgspec import msgpack

from xce.protocol.daemons import Message, Refused
from xce.protocol.framing import frame

CHUNK_BYTES = 1 << 16
WINDOW_BYTES = 1 << 20  # past this, a sender reads no more from its source


class Reach(Message, frozen=True):
    """Opens a connection to the caller's own worker, and goes no further."""

    host: str


class Attach(Message, frozen=True):
    session: str


class Received(Message, frozen=True):
    """How many messages its sender has had in all. On a new connection, the rest are sent again."""

    count: int


class CallerGone(Message, frozen=True):
    """From the caller's worker, which can tell that from a connection that broke."""


class Start(Message, frozen=True):
    argv: tuple[bytes, ...]
    environment: dict[bytes, bytes]
    cwd: bytes
    ranks: tuple[int, ...]
    tasks: int  # on all hosts


class Input(Message, frozen=True):
    """For rank 0, in answer to `Hungry`. An empty one is the end."""

    data: bytes


class Interrupt(Message, frozen=True):
    signal: int


class Hungry(Message, frozen=True):
    pass


class Output(Message, frozen=True):
    stream: int  # 1 or 2
    data: bytes


class Finished(Message, frozen=True):
    """All of the host's tasks have exited, and closed their output."""

    status: int  # the highest, as a shell would give it


Spoken = Attach | Received | CallerGone | Refused | Start | Input | Interrupt | Hungry | Output | Finished


def pack(message: Message) -> bytes:
    return frame(msgpack.encode(message))


class Channel:
    """Each message arrives once and in order, over any number of connections."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        self.backlog = 0  # bytes that the other end has not confirmed
        self._kept: deque[bytes] = deque()
        self._confirmed = self._received = 0
        self._in_step = False

    def connected(self, *greetings: Message) -> None:
        self.unsent = bytearray().join(map(pack, (*greetings, Received(self._received))))
        self._in_step = False

    def send(self, message: Message) -> None:
        self._kept.append(packed := pack(message))
        self.backlog += len(packed)
        if self._in_step:
            self.unsent += packed

    def receive(self, messages: Iterable[Spoken]) -> list[Spoken]:
        """Returns those that are not its own."""
        news: list[Spoken] = []
        for message in messages:
            if isinstance(message, Received):
                self._confirm(message.count)
            else:
                news.append(message)
        if news:
            self._received += len(news)
            self.unsent += pack(Received(self._received))
        return news

    def _confirm(self, count: int) -> None:
        while self._confirmed < count and self._kept:
            self.backlog -= len(self._kept.popleft())
            self._confirmed += 1
        if not self._in_step:
            self._in_step = True
            self.unsent += b"".join(self._kept)
