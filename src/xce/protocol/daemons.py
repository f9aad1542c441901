"""Messages between daemons, in MessagePack. A new field goes last and has a default."""

from collections.abc import Iterator, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from xce.model import limits, version
from xce.model.attempt import Attempt, Finding, Preemption
from xce.model.config import Config
from xce.model.execution import Scope
from xce.model.facts import Entry, Order
from xce.model.host import Containment, HostInfo
from xce.model.resources import Allocation, Amounts
from xce.model.spec import JobSpec
from xce.model.timings import Timings

PAGE = 500  # attempts in one page of a query or a report, and in one fact

T = TypeVar("T")
Text = Annotated[str, Meta(max_length=limits.NAME_LENGTH)]


def pages(items: Sequence[T]) -> Iterator[tuple[int, tuple[T, ...]]]:
    """Each page with its position. An empty list has one empty page."""
    for position in range(0, len(items) or 1, PAGE):
        yield position, tuple(items[position : position + PAGE])


class Message(Struct, array_like=True, frozen=True, tag=True, gc=False):
    pass


class Usage(Struct, array_like=True, frozen=True, gc=False):
    attempt: Attempt
    amounts: Amounts  # in use now
    cpu_ms: int = 0
    peak_memory: int = 0


# From any daemon, and to any.


class Heartbeat(Message, frozen=True):
    """The primary answers at least every second one with an empty one, so that either side notices silence."""

    usage: tuple[Usage, ...] = ()
    fault: str | None = None  # a scheduler's, for `xce status`
    busy: Text | None = None  # why a worker's host is BUSY
    round_times: Timings | None = None  # a scheduler's
    disk_fault: Text | None = None  # why a worker's folder cannot be written


class Seek(Message, frozen=True):
    """Opens a connection that waits until its controller leads. Then it goes on as a new one would."""


class Redirect(Message, frozen=True):
    """A standby's answer to everything. One that seeks is sent another whenever the answer changes."""

    primary: str | None
    problem: str | None = None  # why this controller cannot take over


class Leading(Message, frozen=True, order=True):
    """The answer to `Seek`. The greatest is the true primary's."""

    generation: int
    term: int


class Examine(Message, frozen=True):
    """The primary's question, to any daemon. To another controller it opens a connection of its own."""


class Vitals(Message, frozen=True):
    release: str
    facts: int  # the newest version that it knows
    clock: int
    disk_free: int
    certificate_expires: int
    containment: Containment | None = None  # a worker's


# From a worker.


class Join(Message, frozen=True):
    host: str
    info: HostInfo
    holds_attempts: bool  # running or unacknowledged
    generation: int  # the last that it reconciled with; 0 if it never joined
    pid: int = 0
    keeper_pid: int = 0


class Update(Message, frozen=True):
    findings: tuple[Finding, ...]


class ReportPage(Message, frozen=True):
    token: str
    position: int
    total: int
    findings: tuple[Finding, ...]


class Probed(Message, frozen=True):
    """After each run of the host probe, and each join."""

    variables: Annotated[dict[Text, Text], Meta(max_length=limits.HOST_VARIABLES)]
    problem: Text | None = None


# To a worker.


class Joined(Message, frozen=True):
    generation: int
    term: int
    round_follows: bool


class Refused(Message, frozen=True):
    reason: str
    final: bool


class Configure(Message, frozen=True):
    config: Config


class QueryPage(Message, frozen=True):
    token: str
    position: int
    total: int
    attempts: tuple[Attempt, ...]
    restored: bool = False  # then acknowledged outcomes are news again


class Reconciled(Message, frozen=True):
    """This generation has committed all that the worker had to tell."""

    generation: int


class Launch(Message, frozen=True):
    attempt: Attempt
    spec: JobSpec
    allocation: Allocation
    command: bytes
    environment: bytes
    item: bytes | None = None
    placeholder: bool = False  # another host runs the command
    until_deadline: int | None = None  # a duration, since the host's clock may differ


class Steer(Message, frozen=True):
    """All of an attempt's intents, so hearing it twice is harmless."""

    attempt: Attempt
    stop: bool
    suspended: bool
    time_limit: int | None
    preemption: Preemption | None = None
    waits: bool = False  # for its other hosts to be ready


class Signal(Message, frozen=True):
    attempt: Attempt
    signal: int
    scope: Scope = "all"


class Acknowledge(Message, frozen=True):
    attempts: tuple[Attempt, ...]


# Output. The worker answers OpenOutput on a new connection, which then carries nothing else.


class Cursor(Struct, frozen=True, gc=False):
    """How far a file was read. Another host's file of the same name has another inode, and is read whole."""

    inode: int = 0
    offset: int = 0  # a negative one counts from the end


class OpenOutput(Message, frozen=True):
    token: str
    attempt: Attempt
    paths: tuple[bytes, ...]
    cursors: tuple[Cursor, ...]
    follow: bool
    user: str  # the job's owner, with whose rights the files are read
    uid: int
    discard: bool = False  # remove them unread, if they lie in the worker's own folder


class OutputOpened(Message, frozen=True):
    token: str


class OutputChunk(Message, frozen=True):
    stream: int  # 0 is stdout
    data: bytes
    cursor: Cursor


class OutputEnd(Message, frozen=True):
    problem: str | None = None


# `xce launch`. A worker opens a connection with ReachPart, and the other answers OpenPart as it does OpenOutput.


class ReachPart(Message, frozen=True):
    attempt: Attempt  # that the calling process belongs to
    host: str
    uid: int


class OpenPart(Message, frozen=True):
    token: str
    attempt: Attempt


class Relayed(Message, frozen=True):
    """A message of protocol/tasks.py. An empty one says that its end has hung up."""

    data: bytes


# Joining, and commands from other machines. Each of Enrol, Renew and Vouch opens a connection of its own.


class Enrol(Message, frozen=True):
    secret: bytes
    public_key: bytes
    address: str | None = None  # where a controller will listen


class Renew(Message, frozen=True):
    pass


class Credentials(Message, frozen=True):
    certificate: bytes
    controllers: tuple[str, ...]
    files: dict[str, bytes] = {}  # a controller gets the authority's key and the store's settings instead


class Controllers(Message, frozen=True):
    addresses: tuple[str, ...]


class Vouch(Message, frozen=True):
    """Once this is accepted, the connection carries that user's requests, as a local socket does."""

    user: str
    uid: int


class Accepted(Message, frozen=True):
    pass


class StandingBy(Message, frozen=True):
    """From each controller of a replicated log to the primary, which is one of them. It is for `xce status`."""

    address: str
    pid: int
    problem: str | None


class FetchHistory(Message, frozen=True):
    """From a controller whose history has a gap. The answer is a series of `SnapshotPart`."""


# The feed.


class Subscribe(Message, frozen=True):
    generation: int  # 0 if the subscriber has no state
    position: int
    pid: int = 0
    facts: int = version.FACTS  # the newest version that it knows


class SnapshotPart(Message, frozen=True):
    """After the last part, the subscriber subscribes again from the snapshot's position."""

    data: bytes
    last: bool


class UsageChanged(Message, frozen=True):
    usage: tuple[Usage, ...]


class CaughtUp(Message, frozen=True):
    pass


class Explain(Message, frozen=True):
    token: int
    job: int


class Explained(Message, frozen=True):
    token: int
    explanation: bytes | None  # only the command that asked decodes it. None if the job no longer waits.


class Decisions(Message, frozen=True):
    decisions: tuple[Order, ...]


# API servers. Each of Pull and Bearers opens a connection of its own.


class Pull(Message, frozen=True):
    """The answer is `Changes`, or `Behind`."""

    generation: int  # 0 if it has no state
    position: int
    wants_readings: bool
    url: str
    pid: int
    facts: int = version.FACTS


class Readings(Struct, array_like=True, frozen=True, gc=False):
    """What the primary knows beside the state."""

    primary: str = ""
    runs_as: tuple[str, int] = ("root", 0)
    usage: tuple[Usage, ...] = ()
    faults: tuple[str, ...] = ()
    commit_times: Timings | None = None
    round_times: Timings | None = None


class Changes(Message, frozen=True):
    """All that was committed before the `Pull` came."""

    entries: tuple[Entry, ...]
    readings: Readings | None


class Behind(Message, frozen=True):
    """The primary's tail of entries does not reach back so far."""


class Resync(Message, frozen=True):
    """The answer is two series of `SnapshotPart`: a snapshot, and what this history lacks up to the same position."""

    generation: int
    last_event: int


class Bearers(Message, frozen=True):
    """Once this is accepted, the connection carries requests as a local socket does, each after its token."""


ToController = (
    Seek
    | Pull
    | Resync
    | Bearers
    | StandingBy
    | Enrol
    | Renew
    | Vouch
    | FetchHistory
    | Examine
    | Vitals
    | Heartbeat
    | Join
    | Update
    | ReportPage
    | Probed
    | OutputOpened
    | OutputChunk
    | OutputEnd
    | ReachPart
    | Relayed
    | Subscribe
    | Decisions
    | Explained
)
ToWorker = (
    Heartbeat
    | Redirect
    | Joined
    | Refused
    | Configure
    | QueryPage
    | Reconciled
    | Launch
    | Steer
    | Signal
    | Acknowledge
    | OpenOutput
    | OpenPart
    | Relayed
    | Controllers
    | Accepted
    | Examine
    | Vitals
)
ToScheduler = (
    Controllers | Explain | Examine | Refused | Heartbeat | Redirect | SnapshotPart | Entry | UsageChanged | CaughtUp
)
ToApi = Controllers | Examine | Refused | Redirect | Accepted | Changes | Behind | SnapshotPart
