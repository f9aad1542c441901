"""Facts: what the log holds. What a released fact does never changes; new behaviour is a new fact."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, msgpack, structs

from xce.model import envelope, version
from xce.model.attempt import Attempt, Finding, How
from xce.model.conditions import Condition
from xce.model.config import Config
from xce.model.decoding import decoding
from xce.model.execution import Scope
from xce.model.host import HostInfo, SessionId
from xce.model.indices import IndexSet
from xce.model.job import Job, JobState
from xce.model.members import Invitation
from xce.model.outside_use import OutsideUse
from xce.model.resources import Allocation
from xce.model.spec import Blobs, JobSpec
from xce.model.tokens import Token


class _Fact(Struct, array_like=True, frozen=True, tag=True, gc=False):
    pass


class Elected(_Fact, frozen=True):
    """A primary's first fact. No worker is connected to it yet."""

    term: int


class Restored(_Fact, frozen=True):
    """The state came from a backup, so hosts may know of jobs and attempts that it does not."""

    generation: int
    next_job: int


class Upgraded(_Fact, frozen=True):
    """Every controller and scheduler knows the facts of this version, so later entries may hold them."""

    version: int


class Purged(_Fact, frozen=True):
    """Ended jobs and old request keys leave memory. The history keeps the jobs."""

    jobs: tuple[int, ...]
    requests_before: int
    ended_by: int | None = None  # a job that has run again and ended later stays, or an old copy could be recalled


class Elapsed(_Fact, frozen=True):
    """The time has come for some delay, deadline or duration."""


class Requested(_Fact, frozen=True):
    """What a user asked for. `apply` remembers the key and its answer, so a retry does nothing twice."""

    key: str
    user: str


class Submitted(Requested, frozen=True):
    spec: JobSpec
    held: bool = False
    waiting_on: Condition | None = None  # spec.after, with the verdicts that were in at the check
    blobs: Blobs = {}
    filtered: tuple[str, ...] = ()  # what the submit filter changed
    unix_groups: tuple[str, ...] | None = None  # the user's, if they are not as the state has them
    fingerprint: str = ""


class Change(Struct, array_like=True, frozen=True, gc=False):
    job: int
    revision: int
    spec: JobSpec
    waiting_on: Condition | None = None  # counts only if spec.after differs
    filtered: tuple[str, ...] = ()


class Modified(Requested, frozen=True):
    changes: tuple[Change, ...]
    hold: bool = False
    blobs: Blobs = {}


class Action(StrEnum):
    CANCEL = "cancel"
    FORCE_CANCEL = "force-cancel"
    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    RESUME = "resume"
    REQUEUE = "requeue"
    REQUEUE_FAILED = "requeue-failed"
    SIGNAL = "signal"


class Target(Struct, array_like=True, frozen=True, gc=False):
    job: int
    indices: IndexSet | None = None  # None is the whole job


class Controlled(Requested, frozen=True):
    action: Action
    targets: tuple[Target, ...]
    states: tuple[JobState, ...] = ()  # if any, only elements in these states
    signal: int = 0
    recalled: tuple[Job, ...] = ()  # ended jobs to requeue, in case they have left memory
    blobs: Blobs = {}
    scope: Scope = "all"  # of the signal
    as_done: bool = False  # a running element that is cancelled ends DONE


class Configured(Requested, frozen=True):
    config: Config


HostAction = Literal["close", "open", "lock", "unlock", "forget"]
QueueAction = Literal["close", "open", "pause", "resume"]


class HostControlled(Requested, frozen=True):
    action: HostAction
    host: str
    reason: str = ""


class QueueControlled(Requested, frozen=True):
    action: QueueAction
    queue: str


class Invited(Requested, frozen=True):
    secret_hash: str
    invitation: Invitation
    valid_for: int


class Enrolled(Requested, frozen=True):
    secret_hash: str
    address: str | None  # a controller's


class Revoked(Requested, frozen=True):
    name: str


class TokenCreated(Requested, frozen=True):
    secret_hash: str
    token: Token
    valid_for: int
    link: str | None = None  # the hash of the one that it is traded for


class TokenRevoked(Requested, frozen=True):
    secret_hash: str


class RestoreReleased(Requested, frozen=True):
    """Jobs may start, though some hosts have not reported since the restore."""


class Dispatch(_Fact, frozen=True):
    """A scheduler's decision. `apply` accepts or declines it, and every mirror learns which from its own `apply`."""

    attempt: Attempt
    revision: int
    seen: int  # the log position that the scheduler had reached
    allocation: Allocation
    at: int = 0  # the time of its round


class Preempt(_Fact, frozen=True):
    """A scheduler's decision that a running attempt must make way."""

    attempt: Attempt
    allocation: Allocation
    how: How
    for_job: int | None  # None if a run window has closed
    number: int = 1  # among the attempt's preemptions


class Resume(_Fact, frozen=True):
    """A scheduler's decision that a preempted attempt takes back what it freed."""

    attempt: Attempt
    allocation: Allocation
    number: int  # of the preemption that this ends


Order = Dispatch | Preempt | Resume


class SchedulerChanged(_Fact, frozen=True):
    """Decisions made before this are declined: two schedulers' could together pass a limit."""


class Undelivered(_Fact, frozen=True):
    """The primary that committed this dispatch did not send it."""

    attempt: Attempt
    host: str | None = None  # which of several


class HostJoined(_Fact, frozen=True):
    host: str
    session: SessionId
    info: HostInfo
    has_news: bool  # it holds running or unacknowledged attempts, or knew an earlier generation


class Reported(_Fact, frozen=True):
    host: str
    findings: tuple[Finding, ...]
    round: str | None = None  # the token of the rejoin round, if they were found by one


class HostFact(_Fact, frozen=True):
    """About one connection of a host. It does nothing once the host has joined again."""

    host: str
    session: SessionId


class RoundEnded(HostFact, frozen=True):
    round: str
    complete: bool


class HostLeft(HostFact, frozen=True):
    pass


class HostSilent(HostFact, frozen=True):
    pass


class HostLost(HostFact, frozen=True):
    """Silent for `lost_after`."""


class HostProbed(HostFact, frozen=True):
    variables: dict[str, str]
    problem: str | None


class HostBusy(HostFact, frozen=True):
    reason: str | None  # None if it no longer is


class HostDiskFault(HostFact, frozen=True):
    problem: str | None  # None once it has mended


class ResourcesProbed(_Fact, frozen=True):
    """The primary's new estimates, for those shared resources whose estimate has changed."""

    uses: dict[str, OutsideUse]


UserFact = (
    Submitted
    | Modified
    | Controlled
    | Configured
    | HostControlled
    | QueueControlled
    | Invited
    | Enrolled
    | Revoked
    | TokenCreated
    | TokenRevoked
    | RestoreReleased
)
Fact = (
    Elected
    | Restored
    | Upgraded
    | Purged
    | Elapsed
    | UserFact
    | Dispatch
    | Preempt
    | Resume
    | SchedulerChanged
    | Undelivered
    | HostJoined
    | Reported
    | RoundEnded
    | HostLeft
    | HostSilent
    | HostLost
    | HostProbed
    | HostBusy
    | HostDiskFault
    | ResourcesProbed
)


class Entry(Struct, array_like=True, frozen=True, tag=True, gc=False):
    """One commit."""

    position: int
    at: int
    facts: tuple[Fact, ...]


ENTRY = envelope.Format(b"XCEFACT\0", version.FACTS, "an entry of XCE's log")
_entry_decoder = msgpack.Decoder(Entry)


def encode_entry(entry: Entry, version_in_use: int = 1) -> bytes:
    return ENTRY.wrap(msgpack.encode(entry), version_in_use)


def decode_entry(data: bytes, source: str) -> Entry:
    with decoding(source):
        return _entry_decoder.decode(ENTRY.unwrap(data, source))


def without_blobs(entry: Entry) -> Entry:
    """The entry as mirrors get it."""
    facts = (
        structs.replace(fact, blobs={}) if isinstance(fact, Submitted | Modified | Controlled) else fact
        for fact in entry.facts
    )
    return Entry(entry.position, entry.at, tuple(facts))


class Result(Struct, frozen=True, gc=False):
    """What a request did to one job."""

    job: int
    changed: int = 0  # elements
    waiting_for: tuple[str, ...] = ()  # hosts that have yet to act
    unreachable: tuple[str, ...] = ()  # those of them that are out of contact
    problem: str | None = None
    cause: str | None = None  # the problem, in a word for programs


class Answer(Struct, array_like=True, frozen=True, gc=False):
    at: int
    results: tuple[Result, ...] = ()
    refusal: str | None = None
    invitation: Invitation | None = None  # the one that an enrolment used
    cause: str | None = None  # of the refusal
    queue: str | None = None  # that took a submission
    fingerprint: str = ""  # of a submission whose key a client chose
