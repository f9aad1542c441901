"""Messages between a caller, such as `xce launch`, and the process that serves it inside a job on one host.

The daemons in between only pass them on. Each end keeps what the other has not received, so the conversation outlasts
any of those daemons. A message is a line of JSON and then any data, so that a command needs only the standard library.
"""

import json
import os
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from xce.protocol.framing import ProtocolError, frame

CHUNK_BYTES = 1 << 16
WINDOW_BYTES = 1 << 20  # past this, a sender reads no more from its source
CONSOLE = "console"  # the session that holds an interactive job's own streams
FORWARDED = "-"


def launch_socket(worker_folder: str) -> str:
    return os.path.join(worker_folder, "launch.sock")


# These concern one connection, and are not sent again.


class Reach(NamedTuple):
    """Opens a connection to the caller's own worker, and goes no further."""

    host: str


class Attach(NamedTuple):
    session: str
    resumed: bool  # the caller has heard from it before
    outside: bool  # the caller is no process of the job, so it may vanish while the job goes on


class Received(NamedTuple):
    """How many messages its sender has had in all. On a new connection, the rest are sent again."""

    messages: int


class CallerGone(NamedTuple):
    """The caller's worker can be sure. The primary cannot, since a daemon may stand between it and the caller."""

    sure: bool


class Over(NamedTuple):
    """Connecting again is of no use."""

    reason: str


# From the caller.


class Order(NamedTuple):
    """One task. An output is a path on its host, or the number of one of the caller's streams."""

    rank: int
    environment: dict[str, str]
    input: str | None
    output: str | int
    error: str | int
    append: bool
    label: str


class Start(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    cwd: str
    orders: list[Any]  # each the fields of an Order
    tasks: int  # on all hosts
    terminal: tuple[int, int] | None  # the rows and columns of one for rank 0


class Input(NamedTuple):
    """In answer to `Hungry`. An empty one is the end."""

    data: bytes


class Interrupt(NamedTuple):
    signal: int


class Resize(NamedTuple):
    rows: int
    columns: int


# To the caller.


class Welcome(NamedTuple):
    """A console's first word."""

    variables: dict[str, str]


class Hungry(NamedTuple):
    pass


class Sated(NamedTuple):
    """No task on this host reads any more."""


class Output(NamedTuple):
    stream: int
    data: bytes


class Exited(NamedTuple):
    rank: int
    code: int  # -N after signal N


class Finished(NamedTuple):
    """All of the host's tasks have exited, and closed their output."""


_Uncounted = Reach | Attach | Received | CallerGone | Over
Spoken = _Uncounted | Start | Input | Interrupt | Resize | Welcome | Hungry | Sated | Output | Exited | Finished
_KINDS = {kind.__name__: kind for kind in get_args(Spoken)}


def encode(message: Spoken) -> bytes:
    """Texts travel as the bytes that they stand for, whatever the locale at either end."""
    fields, data = (message[:-1], message.data) if isinstance(message, Input | Output) else (message, b"")
    return os.fsencode(json.dumps([type(message).__name__, *fields], ensure_ascii=False)) + b"\n" + data


def decode(body: bytes | bytearray) -> Spoken:
    line, _, data = bytes(body).partition(b"\n")
    try:
        name, *fields = json.loads(os.fsdecode(line))
        kind, last = _KINDS[name], [data] if name in ("Input", "Output") else []
        message: Spoken = kind(*fields[: len(kind._fields) - len(last)], *last)  # a newer build may send more
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ProtocolError(f"a message cannot be read: {error!r}") from None
    return message


def pack(message: Spoken) -> bytes:
    return frame(encode(message))


class Channel:
    """Each message arrives once and in order, over any number of connections."""

    def __init__(self) -> None:
        self.unsent = bytearray()
        self.backlog = 0  # bytes that the other end has not confirmed
        self._kept: deque[bytes] = deque()
        self._confirmed = self._received = 0
        self._in_step = False

    def connected(self, *greetings: Spoken) -> None:
        self.unsent = bytearray().join(map(pack, (*greetings, Received(self._received))))
        self._in_step = False

    def send(self, message: Spoken) -> None:
        self._kept.append(packed := pack(message))
        self.backlog += len(packed)
        if self._in_step:
            self.unsent += packed

    def receive(self, messages: Iterable[Spoken]) -> list[Spoken]:
        """Returns those that are not its own."""
        news: list[Spoken] = []
        for message in messages:
            if isinstance(message, Received):
                self._confirm(message.messages)
            else:
                news.append(message)
        if counted := sum(not isinstance(message, _Uncounted) for message in news):
            self._received += counted
            self.unsent += pack(Received(self._received))
        return news

    def _confirm(self, count: int) -> None:
        while self._confirmed < count and self._kept:
            self.backlog -= len(self._kept.popleft())
            self._confirmed += 1
        if not self._in_step:
            self._in_step = True
            self.unsent += b"".join(self._kept)
