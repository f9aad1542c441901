"""The record of a job. An array is one record, and each of its elements is in exactly one of its sets."""

from enum import StrEnum

from msgspec import Struct, field, structs

from xce.model.attempt import Attempt, Reason
from xce.model.conditions import After, Condition, Known
from xce.model.indices import IndexSet
from xce.model.ranges import format_job
from xce.model.resources import MEMORY
from xce.model.spec import JobSpec


class JobState(StrEnum):
    PEND = "PEND"
    HELD = "HELD"
    RUN = "RUN"
    SUSP = "SUSP"
    UNKNOWN = "UNKNOWN"
    DONE = "DONE"
    EXIT = "EXIT"


class Dropped(Struct, array_like=True, gc=False):
    """Elements that ended together while they waited."""

    indices: IndexSet
    reason: Reason
    detail: str
    at: int


class Job(Struct, array_like=True, gc=False):
    id: int
    spec: JobSpec
    submitted_at: int
    generation: int
    revision: int = 0
    waiting_on: Condition | None = None  # what is left of the dependency
    ended_at: int | None = None

    pending: IndexSet = field(default_factory=IndexSet)
    held: IndexSet = field(default_factory=IndexSet)
    running: dict[int, Attempt] = {}
    done: IndexSet = field(default_factory=IndexSet)
    failed: IndexSet = field(default_factory=IndexSet)
    cancelled: IndexSet = field(default_factory=IndexSet)  # by a user: these never run again

    dropped: tuple[Dropped, ...] = ()
    dispatched: IndexSet = field(default_factory=IndexSet)
    later_attempts: dict[int, Attempt] = {}  # a first attempt is implied by `dispatched`
    retries_used: dict[int, int] = {}
    host_faults: dict[int, int] = {}
    faulty_hosts: tuple[str, ...] = ()
    failures: int = 0  # counted against max_failures
    memory: dict[int, int] = {}  # of each element that has been given more after a memory kill
    free_requeues: dict[int, int] = {}  # those that an exit code asked for
    released_at: int = 0  # when a user last let some of its elements go, held or ended
    dependency_met_at: int = 0
    requeued_at: dict[int, int] = {}

    def spec_with(self, memory: int | None) -> JobSpec:
        return self.spec if memory is None else structs.replace(self.spec, needs=self.spec.needs | {MEMORY: memory})

    @property
    def unended(self) -> int:
        return self.pending.size + self.held.size + len(self.running)

    def ended(self) -> IndexSet:
        return self.done | self.failed | self.cancelled

    def has_ended(self, index: int) -> bool:
        return index in self.done or index in self.failed or index in self.cancelled

    def elements(self) -> IndexSet:
        return self.pending | self.held | IndexSet.of(self.running) | self.ended()

    def public_index(self, index: int) -> int | None:
        return None if self.spec.array is None else index

    def last_attempt(self, index: int) -> Attempt | None:
        if index not in self.dispatched:
            return None
        return self.later_attempts.get(index) or Attempt(self.id, index, self.generation, 1)

    def next_attempt(self, index: int, generation: int) -> Attempt:
        last = self.last_attempt(index)
        return Attempt(self.id, index, generation, last.number + 1 if last else 1)

    def judge(self, condition: After) -> After | Known:
        """The verdict on a dependency on this job, once there is one. An array is DONE if all its elements are."""
        if condition.index is None:
            ended, done = not self.unended, not (self.failed or self.cancelled)
        elif self.has_ended(condition.index):
            ended, done = True, condition.index in self.done
        elif any(condition.index in live for live in (self.pending, self.held, self.running)):
            return condition
        else:  # the array was modified between the check of the dependency and its commit
            return Known(False, f"there is no element {format_job(self.id, condition.index)}")
        if not ended:
            return condition
        met = condition.want == "any" or done == (condition.want == "done")
        return Known(met, f"job {format_job(self.id, condition.index)} ended {'DONE' if done else 'EXIT'}")


def all_elements(spec: JobSpec) -> IndexSet:
    return IndexSet([0, 1], 1) if spec.array is None else IndexSet.of_spans(spec.array)
