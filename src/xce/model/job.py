"""The record of a job. An array is one record, and each of its elements is in exactly one of its sets."""

from enum import StrEnum

from msgspec import Struct, field, structs

from xce.model.attempt import Attempt, Reason
from xce.model.conditions import Condition, conjuncts, pairs
from xce.model.indices import IndexSet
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
    by: str | None = None  # who cancelled them


class Job(Struct, array_like=True, weakref=True):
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
    exit_codes: dict[int, IndexSet] | None = None  # the elements that ended EXIT with each; signal N is 128 + N
    last_start: int = 0  # of any element
    held_since: int = 0
    held_for: int = 0
    alarm: int = 0  # when the clock alone next changes it
    post_failed: IndexSet | None = None  # the ended elements whose post command failed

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

    @property
    def size(self) -> int:
        return self.unended + self.done.size + self.failed.size + self.cancelled.size

    @property
    def ready(self) -> IndexSet:
        """The pending elements that no dependency keeps back."""
        if self.waiting_on is None:
            return self.pending
        paired = pairs(self.waiting_on)
        free = self.pending if paired and len(paired) == len(conjuncts(self.waiting_on)) else IndexSet()
        for each in paired:
            free = free - each.awaiting - each.failed
        return free

    @property
    def failed_by_partners(self) -> IndexSet:
        found = IndexSet()
        for each in pairs(self.waiting_on):
            found |= each.failed
        return found


def all_elements(spec: JobSpec) -> IndexSet:
    return IndexSet([0, 1], 1) if spec.array is None else IndexSet.of_spans(spec.array)
