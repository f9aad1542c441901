"""What the history keeps for `xce usage` and for what-ifs."""

from typing import Literal, Self

from msgspec import Struct, structs

from xce.model.attempt import Attempt
from xce.model.config import Config
from xce.model.host import Host
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.resources import Allocation
from xce.model.spec import JobSpec

Outcome = Literal["running", "done", "failed", "cancelled", "preempted", "requeued", "lost"]


class Stint(Struct, array_like=True, frozen=True, gc=False):
    """What one attempt waited for, held and used. Times are the controller's."""

    attempt: Attempt
    user: str
    project: str
    queue: str
    allocation: Allocation
    released: int  # from then on neither a hold nor --begin kept it back
    ready: int  # nor a dependency or an earlier attempt, so its wait began
    began: int
    ended: int
    paused: int
    outcome: Outcome
    cpu_ms: int | None = None
    peak_memory: int | None = None

    @property
    def ran(self) -> int:
        return max(self.ended - self.began - self.paused, 0)


class Submission(Struct, array_like=True, frozen=True, gc=False):
    """What a job asked for. Anybody may read it, so it says nothing of what the job ran, or where its files are."""

    job: int
    spec: JobSpec
    at: int
    elements: int
    unstarted: int  # those of them that were never dispatched

    @classmethod
    def of(cls, job: Job) -> Self:
        private = {"command": "", "environment": "", "items": None, "cwd": b"", "output": None, "error": None}
        spec = structs.replace(job.spec, array=None if job.spec.array is None else (), **private)
        return cls(job.id, spec, job.submitted_at, job.size, job.size - job.dispatched.size)


class Site(Struct, frozen=True):
    """The cluster that jobs were given to."""

    config: Config
    hosts: list[Host]
    unix_groups: dict[str, tuple[str, ...]]


class Period(Struct, frozen=True):
    site: Site
    submitted: IndexSet  # the jobs that came in it, and perhaps some more
