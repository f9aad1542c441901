"""What a command may ask on the local socket.

Requests are JSON, with bytes in base64, so that a command needs only the standard library. None names its user:
the kernel does. The reply is {"result": ...}, {"error": TEXT, "status": N} or {"redirect": ADDRESS}.
Before it may come any number of {"working": true}, each of which renews the command's patience.
"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from xce.model import limits
from xce.model.conditions import Comparison, Counted, Want
from xce.model.config import Config
from xce.model.execution import Execution, Handling, Scope
from xce.model.facts import Action, HostAction, QueueAction
from xce.model.job import JobState
from xce.model.members import Role
from xce.model.ranges import Span
from xce.model.text import entire
from xce.protocol.daemons import Cursor, Text, Vitals

Amount = Annotated[int, Meta(ge=0, le=limits.AMOUNT)]
Positive = Annotated[int, Meta(ge=1, le=limits.AMOUNT)]
Priority = Annotated[int, Meta(ge=-limits.PRIORITY, le=limits.PRIORITY)]
Duration = Annotated[int, Meta(ge=0, le=limits.DURATION_MS)]
TaskCount = Annotated[int, Meta(ge=1, le=limits.TASKS)]
Texts = Annotated[tuple[Text, ...], Meta(max_length=limits.HOSTS_PER_JOB)]
Labels = Annotated[dict[Annotated[str, Meta(pattern=limits.IDENTIFIER)], Text], Meta(max_length=limits.LABELS)]
Hash = Annotated[str, Meta(pattern=entire("[0-9a-f]{64}"))]
Path = Annotated[bytes, Meta(min_length=1, max_length=limits.PATH_BYTES)]


class JobRef(Struct, frozen=True, array_like=True):
    job: Amount
    spans: tuple[Span, ...] | None = None


JobRefs = Annotated[tuple[JobRef, ...], Meta(max_length=limits.TARGETS_PER_REQUEST)]


class Dependency(Struct, frozen=True, array_like=True):
    want: Want
    on: JobRef


class _Expression(Struct, frozen=True, tag_field="is", forbid_unknown_fields=True):
    """A dependency as a command writes it."""


class OnJobs(_Expression, frozen=True, kw_only=True):
    """About the job with this id, or about all the caller's recent jobs with this name."""

    id: Amount | None = None
    name: Text | None = None
    prefix: bool = False
    last: bool = False


class IsJob(OnJobs, frozen=True, tag="job"):
    want: Want
    spans: tuple[Span, ...] | None = None
    code: tuple[Comparison, Amount] | None = None
    delay: Duration = 0
    each: Literal["index", "position"] | None = None
    post_failed: bool | None = None  # what must also be so of its post command


class IsCount(OnJobs, frozen=True, tag="count"):
    of: Counted
    op: Comparison = "=="
    number: Amount | None = None


class IsSingleton(_Expression, frozen=True, tag="singleton"):
    pass


class IsAll(_Expression, frozen=True, tag="all"):
    of: tuple["Expression", ...]


class IsAny(_Expression, frozen=True, tag="any"):
    of: Annotated[tuple["Expression", ...], Meta(min_length=1)]


class IsNot(_Expression, frozen=True, tag="not"):
    of: "Expression"


Expression = IsJob | IsCount | IsSingleton | IsAll | IsAny | IsNot


class TaskRequest(Struct, frozen=True, forbid_unknown_fields=True):
    count: TaskCount
    most: TaskCount | None = None
    per_host: TaskCount | None = None
    each: dict[Text, Amount] = {}


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    """A job's options. What is unset takes its default in a submission, and stays as it is in a modification."""

    name: Text | UnsetType = UNSET
    queue: Text | UnsetType = UNSET
    priority: Priority | UnsetType = UNSET
    begin: Amount | UnsetType = UNSET
    time_limit: Positive | UnsetType | None = UNSET
    array: tuple[Span, ...] | UnsetType = UNSET
    max_running: Positive | UnsetType = UNSET
    max_failures: Positive | UnsetType = UNSET
    retries: Amount | UnsetType = UNSET
    rerun: bool | UnsetType = UNSET
    cwd: Path | UnsetType = UNSET
    output: Path | UnsetType = UNSET
    error: Path | UnsetType = UNSET
    project: Annotated[str, Meta(max_length=256)] | UnsetType = UNSET
    hosts: Annotated[int, Meta(ge=1, le=limits.HOSTS_PER_JOB)] | UnsetType = UNSET
    select: Text | UnsetType = UNSET
    exclusive: bool | UnsetType = UNSET
    retry_mem: Annotated[int, Meta(ge=0, le=10_000)] | UnsetType = UNSET
    requeue_on: Annotated[tuple[Annotated[int, Meta(ge=1, le=255)], ...], Meta(max_length=255)] | UnsetType = UNSET
    handling: Handling | UnsetType | None = UNSET
    queues: Annotated[tuple[Text, ...], Meta(max_length=100)] = ()  # the first that takes the job
    labels: Labels = {}  # an empty one is removed
    depends: Expression | None = None
    stays_pending: bool | UnsetType = UNSET
    deadline: Annotated[int, Meta(ge=0, le=2**48)] | UnsetType | None = UNSET  # any year of four digits
    estimate: Duration | UnsetType | None = UNSET
    rerun_lost: Literal["yes", "no", "if_queue"] | UnsetType = UNSET
    on_hosts: Texts | UnsetType = UNSET
    not_on_hosts: Texts | UnsetType = UNSET
    all_memory: bool | UnsetType = UNSET
    tasks: TaskRequest | UnsetType | None = UNSET
    alternatives: Annotated[tuple[dict[Text, Amount], ...], Meta(max_length=limits.ALTERNATIVES)] | UnsetType = UNSET
    durations: dict[Text, tuple[Duration, bool]] | UnsetType = UNSET
    move: Literal["top", "bottom"] | None = None
    hold: bool = False
    resources: dict[Text, Amount] = {}  # slots, mem, gpus and gpus:TYPE too
    after: tuple[Dependency, ...] = ()
    environment: tuple[bytes, ...] = ()  # NAME=value; the last of a name counts
    items: bytes | None = None  # separated by NUL


class _Request(Struct, frozen=True, tag=True, tag_field="op", forbid_unknown_fields=True):
    pass


class Write(_Request, frozen=True):
    """Asks for a commit. A retry has the same key."""

    key: Text


class Submit(Write, frozen=True):
    options: Options
    argv: tuple[bytes, ...] = ()
    script: bytes | None = None
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    attached: bool = False
    limits: dict[Text, Annotated[int, Meta(ge=-1, le=2**63 - 1)]] = {}
    host: Annotated[str, Meta(max_length=255)] = ""  # where the command runs, by its own word
    execution: Execution | None = None
    fingerprint: Text = ""  # the answer repeats that of the first request with this key
    has_result: bool = False


class SubmitMany(_Request, frozen=True):
    """Submissions that share commits. Each gets the reply that it would get alone, so a bad one spoils no other."""

    key: Text  # it goes before the key of each
    environment: tuple[bytes, ...]  # and this before the environment of each
    submissions: Annotated[tuple[Raw, ...], Meta(max_length=limits.SUBMISSIONS_PER_REQUEST)]


class Modify(Write, frozen=True):
    jobs: JobRefs
    options: Options
    lenient: bool = False  # a job that is unknown or another's gives a result, and no refusal


class Control(Write, frozen=True):
    action: Action
    jobs: JobRefs
    states: tuple[JobState, ...] = ()
    signal: Annotated[int, Meta(ge=0, le=64)] = 0
    lenient: bool = False
    as_done: bool = False
    scope: Scope = "all"


class ApplyConfig(Write, frozen=True):
    config: Config


class ControlHost(Write, frozen=True):
    action: HostAction
    host: Text
    reason: Text = ""


class ControlQueue(Write, frozen=True):
    action: QueueAction
    queue: Text


class Invite(Write, frozen=True):
    """The command makes the secret, so that a retry gives the same token."""

    name: Annotated[str, Meta(pattern=limits.IDENTIFIER)]
    role: Role
    trusted: bool
    secret_hash: Text
    valid_for: Annotated[int, Meta(ge=1, le=limits.DURATION_MS)]


class Revoke(Write, frozen=True):
    name: Text


class CreateToken(Write, frozen=True):
    secret_hash: Hash
    valid_for: Annotated[int, Meta(ge=1, le=limits.DURATION_MS)]
    home: Path
    name: Text = ""
    kind: Literal["bearer", "link"] = "bearer"


class SignIn(Write, frozen=True):
    """Trades the link that it comes with for a session."""

    secret_hash: Hash
    valid_for: Annotated[int, Meta(ge=1, le=limits.DURATION_MS)]


class RevokeToken(Write, frozen=True):
    id: Text


class Tokens(_Request, frozen=True):
    """The caller's, or for an operator everybody's."""


class ReleaseRestore(Write, frozen=True):
    pass


class Backup(_Request, frozen=True):
    """A series of parts, then the manifest."""


class Select(_Request, frozen=True):
    """The ids of the jobs that match, as ranges."""

    ended: bool = False
    controllable: bool = False  # only those that the caller may control
    name: Text | None = None  # a glob
    queue: Text | None = None
    user: Text | None = None
    states: tuple[JobState, ...] = ()
    since: Amount = 0  # not those that ended before
    until: Amount = limits.AMOUNT  # nor those that were submitted from then on
    project: Text | None = None
    labels: Labels = {}  # globs
    names: Texts = ()  # any of these, as they stand
    queues: Texts = ()
    users: Texts = ()


class ListJobs(_Request, frozen=True):
    """A page of rows. Its `next` says where to go on: after how many of `jobs`, and from which index."""

    jobs: JobRefs
    states: tuple[JobState, ...] = ()
    start: Amount = 0
    more: bool = False  # the fields of `state/details.py` too
    lenient: bool = False  # unknown jobs are listed under `missing`
    brief: bool = False  # little more than the table of `xce jobs` shows; a field that is left out is empty


class Wait(_Request, frozen=True):
    """Each job's count of elements by state, once all have ended or the time is up."""

    jobs: JobRefs
    seconds: Annotated[float, Meta(ge=0, le=limits.SECONDS_PER_WAIT)] = 0


class Await(_Request, frozen=True):
    """The verdict on a dependency, once there is one or the time is up."""

    depends: Expression
    seconds: Annotated[float, Meta(ge=0, le=limits.SECONDS_PER_WAIT)] = 0


class Story(_Request, frozen=True):
    job: JobRef
    after: Amount = 0  # the cursor of the last event that was read


class Events(_Request, frozen=True):
    """A page of the stories of those jobs, or of all. It waits for one, unless the jobs have ended."""

    after: tuple[Amount, Amount] | Literal["start", "now"]  # the generation and number of the last event that was read
    jobs: JobRefs = ()
    seconds: Annotated[float, Meta(ge=0, le=limits.SECONDS_PER_WAIT)] = 0


class Why(_Request, frozen=True):
    """The count of elements by state, and if any is pending, the scheduler's explanation."""

    job: JobRef


class Output(_Request, frozen=True):
    """One attempt's output: a series of chunks, then a result."""

    job: JobRef
    follow: bool = False
    after: Amount = 0  # the last attempt that was read to its end
    cursors: tuple[Cursor, Cursor] = (Cursor(), Cursor())
    result: Literal["read", "discard"] | None = None  # in place of the output


class Locate(_Request, frozen=True):
    """Where an element runs, once an attempt later than `after` does, or it has ended, or the time is up."""

    job: JobRef
    after: Amount = 0
    seconds: Annotated[float, Meta(ge=0, le=limits.SECONDS_PER_WAIT)] = 0


class Enter(_Request, frozen=True):
    """After its result, the connection carries the messages of protocol/tasks.py to and from that host."""

    job: JobRef
    attempt: Amount
    host: Text


class Status(_Request, frozen=True):
    pass


class Examine(_Request, frozen=True):
    """The result is an `Examination`."""


class Examined(Struct, frozen=True):
    role: str
    name: str
    vitals: Vitals | None = None
    clock_offset: int = 0  # from the primary's
    problem: str | None = None  # why there are no vitals


class Examination(Struct, frozen=True):
    version: int  # of the facts in use
    certificate_lifetime: int
    daemons: list[Examined]


class Hosts(_Request, frozen=True):
    pass


class Queues(_Request, frozen=True):
    pass


class Resources(_Request, frozen=True):
    pass


class ShowConfig(_Request, frozen=True):
    pass


class RunningStints(_Request, frozen=True):
    """The result is a `Stint` for each attempt that runs."""


class EndedStints(_Request, frozen=True):
    """A page of those that overlap the period. Its `next` is the `since` of the following page."""

    since: Amount
    until: Amount


class DescribePeriod(_Request, frozen=True):
    """The result is a `Period`."""

    since: Amount
    until: Amount


class Submissions(_Request, frozen=True):
    """A `Submission` for each of the jobs that there is."""

    ids: Annotated[tuple[Amount, ...], Meta(max_length=limits.TARGETS_PER_REQUEST)]


PastRequest = RunningStints | EndedStints | DescribePeriod | Submissions
TokenWrite = CreateToken | SignIn | RevokeToken
WriteRequest = (
    Submit | Modify | Control | ApplyConfig | ControlHost | ControlQueue | Invite | Revoke | ReleaseRestore | TokenWrite
)
Request = (
    WriteRequest
    | PastRequest
    | Select
    | ListJobs
    | Wait
    | Await
    | Story
    | Events
    | SubmitMany
    | Why
    | Output
    | Locate
    | Enter
    | Status
    | Hosts
    | Queues
    | Resources
    | ShowConfig
    | Backup
    | Tokens
    | Examine
)
