"""The scheduler, with no I/O: a mirror plus its own unconfirmed decisions.

A round is a function of the time, the events and the `Memory`. Everything else here is an index that can be built
again from those, and nothing reads a clock or depends on hash order. That is what makes a recording replay exactly.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Self

from msgspec import Struct
from sortedcontainers import SortedSet

from xce.model.attempt import Attempt
from xce.model.conditions import leaves
from xce.model.facts import Dispatch, Entry
from xce.model.job import Job
from xce.model.resources import Allocation, Amounts
from xce.protocol.daemons import Usage, UsageChanged
from xce.scheduler.allocator import Allocator, Lack, OpenHosts
from xce.scheduler.books import Books
from xce.scheduler.decisions import (
    ArrayCap,
    Backlog,
    Decision,
    Dependency,
    NotBefore,
    Obstacle,
    OwnObstacle,
    Pend,
    QueuePaused,
    Restoring,
)
from xce.scheduler.picker import Picker, Shape, shape_of
from xce.state import effects, snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State, shared_holdings

Event = Entry | UsageChanged

UNCONFIRMED_AT_ONCE = 5000


class Memory(Struct):
    """All that a scheduler carries from one round to the next."""

    mirror: snapshot.Snapshot
    unconfirmed: list[Dispatch]
    usage: list[Usage]
    waiting: list[Pend]


class Scheduler:
    def __init__(self, state: State) -> None:
        self.state = state
        self.books = Books()
        self.picker = Picker(state)
        self.unconfirmed: dict[Attempt, Dispatch] = {}
        self.claimed: dict[int, set[int]] = {}  # the elements of each job that `unconfirmed` names
        self.usage: dict[Attempt, Amounts] = {}
        self.waiting: dict[int, Pend] = {}  # the last that was said of each job that waits
        self._now = 0
        self._not_before: SortedSet[tuple[int, int]] = SortedSet()
        self._changed_jobs = set(state.jobs)
        self._open_hosts: OpenHosts | None = None
        for attempt in state.runs:
            self._post(attempt)

    def memory(self) -> Memory:
        """It shares its records with the mirror, so encode it before the next round."""
        return Memory(
            snapshot.capture(self.state, for_mirror=True),
            list(self.unconfirmed.values()),
            [Usage(attempt, amounts) for attempt, amounts in self.usage.items()],
            list(self.waiting.values()),
        )

    @classmethod
    def from_memory(cls, memory: Memory) -> Self:
        scheduler = cls(snapshot.restore(memory.mirror))
        for decision in memory.unconfirmed:
            scheduler.claim(decision)
        scheduler.observe([UsageChanged(tuple(memory.usage))])
        scheduler.remember(memory.waiting)
        return scheduler

    @property
    def next_alarm(self) -> int | None:
        """When a round is due even if nothing happens."""
        return self._not_before[0][0] if self._not_before else None

    def round(self, now: int, events: Iterable[Event]) -> list[Decision]:
        self.observe(events)
        decisions = self.decide(now)
        self.remember(decisions)
        return decisions

    def observe(self, events: Iterable[Event]) -> effects.Effects:
        happened: effects.Effects = []
        for event in events:
            if isinstance(event, Entry):
                for effect in apply_entry(self.state, event):
                    self._follow(effect)
                    happened.append(effect)
                continue
            for usage in event.usage:
                if usage.attempt in self.state.runs:
                    self.usage[usage.attempt] = usage.amounts
                    self._post(usage.attempt)
        return happened

    def _follow(self, effect: effects.Effect) -> None:
        match effect:
            case effects.JobEvent(job):
                self._changed_jobs.add(job)
            case effects.Dispatched(run):
                self.retire(run.attempt)
            case effects.Declined(attempt):
                self.retire(attempt)
            case effects.HoldingsChanged(attempt):
                self._post(attempt)
            case effects.HostChanged():
                self._open_hosts = None

    def decide(self, now: int) -> list[Decision]:
        changed = self.refile(now)
        allocator_for = self._allocators()
        decisions: list[Decision] = []
        blocked = [job for job in self.picker.pick() if not self._dispatch(job, allocator_for(job), decisions)]
        decisions += self._explain(blocked, changed | self._changed_jobs, allocator_for)
        return decisions

    def remember(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Pend):
                self.waiting[decision.job] = decision
            elif (number := decision.attempt.job) in self.waiting:
                job = self.state.jobs.get(number)
                if job is None or not self._waits(job):
                    del self.waiting[number]  # so that after a refusal its wait is explained afresh

    def refile(self, now: int) -> set[int]:
        """Brings the picker up to date, and returns the jobs that had changed."""
        changed, self._changed_jobs = self._changed_jobs, set()
        if now < self._now:
            changed.update(self.state.jobs)  # the clock was set back, maybe to before a job's --begin
        self._now = now
        while self._not_before and self._not_before[0][0] <= now:
            changed.add(self._not_before.pop(0)[1])
        for number in changed:
            job = self.state.jobs.get(number)
            if job is None or not self._waits(job):
                self.picker.withdraw(number)
                self.waiting.pop(number, None)
            elif obstacle := self._own_obstacle(job):
                self.picker.withdraw(number)
                if isinstance(obstacle, NotBefore):
                    self._not_before.add((obstacle.at, number))
            else:
                self.picker.offer(job)
        return changed

    def _allocators(self) -> Callable[[Job], Allocator]:
        hosts = self._open_hosts = self._open_hosts or OpenHosts(self.state)
        for_owner = cache(lambda owner: Allocator(self.state, self.books, hosts.by_owner[owner]))
        return lambda job: for_owner(hosts.owner(job))

    def _dispatch(self, job: Job, allocator: Allocator, decisions: list[Decision]) -> bool:
        """Places what it can of the job, and returns whether the picker is done with it."""
        state, claimed = self.state, self.claimed.get(job.id, ())
        for index in (index for index in job.pending if index not in claimed):
            if self._stoppage(job) or (allocation := allocator.place(job)) is None:
                break
            decision = Dispatch(job.next_attempt(index, state.generation), job.revision, state.position, allocation)
            self.claim(decision)
            decisions.append(decision)
            if not self._waits(job) or self._at_cap(job):
                self.picker.withdraw(job.id)
                return True
        return False

    def _explain(
        self, blocked: list[Job], changed: set[int], allocator_for: Callable[[Job], Allocator]
    ) -> Iterator[Pend]:
        """PEND for the first of each shape when its obstacle is another, and for any other job when it starts to wait.

        A job further back waits for the same as the first, so nothing is spent on it until it changes.
        """
        by_shape: dict[Shape, Obstacle] = {}
        obstacle: Obstacle | None
        for job in blocked:
            changed.discard(job.id)
            obstacle, allocator = self._last_said(job), allocator_for(job)
            if obstacle is None or not self._stands(job, obstacle, allocator):
                obstacle = next(self._shape_obstacles(job, allocator))
                yield Pend(job.id, job.revision, obstacle)
            by_shape[shape_of(job)] = obstacle
        for number in sorted(changed):
            other = self.state.jobs.get(number)
            if other is None or not self._waits(other):
                continue
            said = self._last_said(other)
            if own := self._own_obstacle(other):
                if type(own) is not type(said):
                    yield Pend(number, other.revision, own)
            elif said is None or isinstance(said, OwnObstacle):
                obstacle = by_shape[shape_of(other)]
                if isinstance(obstacle, Lack):
                    obstacle = allocator_for(other).restate(other, obstacle)
                yield Pend(number, other.revision, obstacle)

    def _last_said(self, job: Job) -> Obstacle | None:
        last = self.waiting.get(job.id)
        return last.obstacle if last and last.revision == job.revision else None

    def _stands(self, job: Job, said: Obstacle, allocator: Allocator) -> bool:
        if isinstance(said, Lack):
            return not isinstance(self._stoppage(job), QueuePaused | Restoring) and allocator.stands(job, said)
        return type(said) is type(self._stoppage(job))

    def obstacles(self, job: Job) -> list[Obstacle]:
        """All that keeps the job's next element from being dispatched, as of the last round."""
        return [*self._own_obstacles(job), *self._shape_obstacles(job, self._allocators()(job))]

    def _own_obstacle(self, job: Job) -> OwnObstacle | None:
        return next(self._own_obstacles(job), None)

    def _own_obstacles(self, job: Job) -> Iterator[OwnObstacle]:
        if job.waiting_on is not None:
            awaited = {leaf.job for leaf in leaves(job.waiting_on)}
            yield Dependency(min(awaited, default=0), len(awaited))
        if job.spec.begin is not None and job.spec.begin > self._now:
            yield NotBefore(job.spec.begin)
        if self._at_cap(job):
            yield ArrayCap(job.spec.max_running or 0)

    def _shape_obstacles(self, job: Job, allocator: Allocator) -> Iterator[Obstacle]:
        if stoppage := self._stoppage(job):
            yield stoppage
        yield from allocator.obstacles(job)

    def _stoppage(self, job: Job) -> QueuePaused | Restoring | Backlog | None:
        """What stops the job before the allocator is asked."""
        if job.spec.queue in self.state.paused_queues:
            return QueuePaused(job.spec.queue)
        if self.state.awaited_hosts:
            return Restoring(len(self.state.awaited_hosts))
        return Backlog(len(self.unconfirmed)) if len(self.unconfirmed) >= UNCONFIRMED_AT_ONCE else None

    def _waits(self, job: Job) -> bool:
        """Whether it has a pending element that no decision names."""
        claimed = self.claimed.get(job.id, ())
        return job.pending.size > len(claimed) or (job.pending.size > 0 and any(i not in claimed for i in job.pending))

    def _at_cap(self, job: Job) -> bool:
        cap = job.spec.max_running
        return cap is not None and len(job.running) + len(self.claimed.get(job.id, ())) >= cap

    def claim(self, decision: Dispatch) -> None:
        """A job counts as running from its decision."""
        attempt = decision.attempt
        self.unconfirmed[attempt] = decision
        self.claimed.setdefault(attempt.job, set()).add(attempt.index)
        self._changed_jobs.add(attempt.job)
        self._post(attempt)

    def retire(self, attempt: Attempt) -> None:
        """The decision was answered, so the mirror alone now says what the attempt holds."""
        if self.unconfirmed.pop(attempt, None):
            self.claimed[attempt.job].remove(attempt.index)
            if not self.claimed[attempt.job]:
                del self.claimed[attempt.job]
            self._changed_jobs.add(attempt.job)
        self._post(attempt)

    def _post(self, attempt: Attempt) -> None:
        if run := self.state.runs.get(attempt):
            self.books.set(attempt, Allocation(run.allocation.shares, shared_holdings(run)), self.usage.get(attempt))
        else:
            self.usage.pop(attempt, None)
            decision = self.unconfirmed.get(attempt)
            self.books.set(attempt, decision.allocation if decision else None)
