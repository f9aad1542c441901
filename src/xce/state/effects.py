"""What `apply` says happened. Replies, orders to workers, the history and the scheduler's books follow from these."""

from typing import Literal

from msgspec import Struct

from xce.model.attempt import Attempt, Ending, Run
from xce.model.execution import Scope
from xce.model.facts import Answer, Dispatch, Preempt, Resume
from xce.model.host import SessionId
from xce.model.job import Job
from xce.model.past import Stint
from xce.model.spec import Blobs

# Programs compare a story's `event` with these.
EventName = Literal[
    "submitted", "held", "released", "modified", "ready", "stuck", "dispatched", "started", "signalled", "preempting",
    "suspended", "resumed", "cancelling", "requeueing", "stopping", "unknown", "adopted", "stale", "freed", "epilog",
    "requeued", "ended",
]  # fmt: skip


class _Effect(Struct, frozen=True, gc=False):
    pass


class JobEvent(_Effect, frozen=True):
    """A line of a job's story. Every change to a job has one."""

    job: int
    index: int | None  # None is the job as a whole
    at: int
    event: EventName
    detail: str


class Dispatched(_Effect, frozen=True):
    run: Run


class Declined(_Effect, frozen=True):
    decision: Dispatch
    why: str


class OrderJudged(_Effect, frozen=True):
    """It was carried out, or came too late. `state.runs` says which."""

    order: Preempt | Resume


class HoldingsChanged(_Effect, frozen=True):
    """An attempt was adopted, given up, found stale or released. `state.runs` says what it holds now."""

    attempt: Attempt


class Steered(_Effect, frozen=True):
    """The attempt's hosts must hear its intents."""

    run: Run
    host: str | None = None  # if only this one


class Signalled(_Effect, frozen=True):
    run: Run
    signal: int
    scope: Scope


class AttemptEnded(_Effect, frozen=True):
    ending: Ending


class StintEnded(_Effect, frozen=True):
    """A job is done with its current attempt, however that came about."""

    stint: Stint


class JobEnded(_Effect, frozen=True):
    job: Job
    blobs: Blobs


class Answered(_Effect, frozen=True):
    key: str
    answer: Answer


class Admitted(_Effect, frozen=True):
    host: str
    session: SessionId
    needs_round: bool


class Judged(_Effect, frozen=True):
    """These outcomes are recorded or ignored for good, so their host may let them go."""

    host: str
    attempts: list[Attempt]


class HostChanged(_Effect, frozen=True):
    host: str
    what: str


class HostDescribed(_Effect, frozen=True):
    """Its variables have changed."""

    host: str


class GroupsChanged(_Effect, frozen=True):
    user: str


class ConfigChanged(_Effect, frozen=True):
    pass


class MembersChanged(_Effect, frozen=True):
    pass


Effect = (
    JobEvent
    | Dispatched
    | Declined
    | OrderJudged
    | HostDescribed
    | GroupsChanged
    | HoldingsChanged
    | Steered
    | Signalled
    | AttemptEnded
    | StintEnded
    | JobEnded
    | Answered
    | Admitted
    | Judged
    | HostChanged
    | ConfigChanged
    | MembersChanged
)
Effects = list[Effect]
