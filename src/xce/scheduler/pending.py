"""The mirror's pending jobs, as demands in the picker."""

from collections.abc import Iterator
from typing import Any

from msgspec import msgpack, structs
from sortedcontainers import SortedSet

from xce.model.attempt import Attempt
from xce.model.conditions import leaves
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.spec import JobSpec
from xce.scheduler.decisions import ArrayCap, Dependency, NotBefore, OwnObstacle
from xce.scheduler.picker import Demand, Picker
from xce.state.cluster import State

_SPECS_KEPT = 10_000
_PERSONAL: dict[str, Any] = {
    **dict.fromkeys(("name", "command", "environment", "submit_host"), ""),
    **dict.fromkeys(("items", "begin", "after", "array", "output", "error", "handling")),
    "cwd": b"/",
}


class Pending:
    def __init__(self, state: State) -> None:
        self.now = 0
        self.claimed: dict[int, set[int]] = {}  # the elements of each job that an unconfirmed dispatch names
        self.demands: dict[int, tuple[Demand, ...]] = {}
        self.changed: set[int] = set()  # the jobs to file afresh
        self.refiled: set[int] = set()  # those that were, for this round
        self._state = state
        self._specs: dict[bytes, JobSpec] = {}
        self._not_before: SortedSet[tuple[int, int]] = SortedSet()
        self._elements: dict[Demand, Iterator[int]] = {}

    def file_in(self, picker: Picker) -> None:
        self.picker = picker
        self.demands.clear()
        self.changed.update(self._state.jobs)

    @property
    def next_begin(self) -> int | None:
        return self._not_before[0][0] if self._not_before else None

    def refile(self, now: int) -> None:
        self.refiled, self.changed = self.changed, set()
        if now < self.now:
            self.refiled.update(self._state.jobs)  # the clock was set back, maybe to before a job's --begin
        self.now = now
        self._elements.clear()
        while self._not_before and self._not_before[0][0] <= now:
            self.refiled.add(self._not_before.pop(0)[1])
        for number in self.refiled:
            for demand in self.demands.pop(number, ()):
                self.picker.withdraw(demand)
            job = self._state.jobs.peek(number)
            if job is None or not self.waits(job):
                continue
            obstacle = next(self.own_obstacles(job), None)
            if isinstance(obstacle, NotBefore):
                self._not_before.add((obstacle.at, number))
            elif obstacle is None:
                self.demands[number] = demands = self.demands_of(job)
                for demand in demands:
                    demand.job, demand.spec = number, self._impersonal(demand.spec)  # shared, to save memory
                    self.picker.offer(demand)

    def _impersonal(self, spec: JobSpec) -> JobSpec:
        """Without what no policy looks at, so that many jobs can share it."""
        rare = spec.rare and structs.replace(spec.rare, labels={})
        spec = structs.replace(spec, rare=rare, **_PERSONAL)
        if len(self._specs) >= _SPECS_KEPT:
            self._specs.clear()
        return self._specs.setdefault(msgpack.encode(spec), spec)

    def demands_of(self, job: Job) -> tuple[Demand, ...]:
        """One for each amount of memory that its waiting elements ask for, within the array's cap."""
        claimed, ready = self.claimed.get(job.id, ()), self._ready(job) or job.pending
        counts = {0: ready.size - sum(index in ready for index in claimed)}
        for index, size in job.memory.items():
            if index in ready and index not in claimed:
                counts[0] -= 1
                counts[size] = counts.get(size, 0) + 1
        cap = job.spec.max_running
        room = sum(counts.values()) if cap is None else max(cap - len(job.running) - len(claimed), 1)
        demands = []
        for memory, waiting in sorted(counts.items(), reverse=True):
            if count := min(waiting, room):
                demands.append(Demand(job.id, job.spec_with(memory or None), count, memory, job.faulty_hosts))
                room -= count
        return tuple(demands)

    def next_element(self, demand: Demand) -> int:
        if demand not in self._elements:
            job, memory = self._state.jobs[demand.job], demand.memory
            ready = job.ready
            indices = sorted(index for index in job.memory if index in ready) if memory else ready
            claimed = self.claimed.get(job.id, ())
            self._elements[demand] = (i for i in indices if i not in claimed and job.memory.get(i, 0) == memory)
        return next(self._elements[demand])

    def claim(self, attempt: Attempt) -> None:
        self.claimed.setdefault(attempt.job, set()).add(attempt.index)
        self.changed.add(attempt.job)

    def unclaim(self, attempt: Attempt) -> None:
        self.claimed[attempt.job].remove(attempt.index)
        if not self.claimed[attempt.job]:
            del self.claimed[attempt.job]
        self.changed.add(attempt.job)

    def unclaimed(self, job: Job) -> int:
        return job.pending.size - sum(index in job.pending for index in self.claimed.get(job.id, ()))

    def _ready(self, job: Job) -> IndexSet:
        """Of a job with a dependency, the elements that it has let go and that no decision names."""
        return job.pending if job.waiting_on is None else job.ready - IndexSet.of(self.claimed.get(job.id, ()))

    def waits(self, job: Job) -> bool:
        """Whether it has a pending element that no decision names."""
        size = job.pending.size
        return size > len(self.claimed.get(job.id, ())) or (size > 0 and self.unclaimed(job) > 0)

    def own_obstacles(self, job: Job) -> Iterator[OwnObstacle]:
        if job.waiting_on is not None and not self._ready(job):
            awaited = {leaf.job for leaf in leaves(job.waiting_on)}
            yield Dependency(min(awaited, default=0), len(awaited))
        if job.spec.begin is not None and job.spec.begin > self.now:
            yield NotBefore(job.spec.begin)
        cap = job.spec.max_running
        if cap is not None and len(job.running) + len(self.claimed.get(job.id, ())) >= cap:
            yield ArrayCap(cap)
