"""The work that a what-if runs, and the cluster that it runs on."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from xce.model.past import Site
from xce.model.spec import JobSpec

Key = tuple[int, int | None]  # a job, and one element of it or all


class Rerun(Struct, frozen=True, gc=False):
    """A further attempt, after a failure or at a user's request."""

    spec: JobSpec
    run: int
    delay: int


class Task(Struct, frozen=True, gc=False):
    """A plain job, or one element of an array."""

    job: int  # stands for its age
    id: int  # as the workload calls it
    index: int | None
    spec: JobSpec
    due: int
    run: int
    reruns: tuple[Rerun, ...] = ()
    carried_over: bool = False  # it was running when the period began, so it takes room but is not counted
    swf_queue: str | None = None  # its queue, if the settings have one of that name


@dataclass(slots=True)
class Workload:
    name: str
    site: Site
    tasks: list[Task]
    skipped: Counter[str]  # by cause
    awaits: dict[Key, set[Key]] = field(default_factory=dict)  # what must end before each may start
    origin: int = 0  # what `--starts` counts from
    dated: bool = True  # its times are those of a calendar
    real_mean_wait: float | None = None
    notes: list[str] = field(default_factory=list)
