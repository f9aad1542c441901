"""The scheduler, with no I/O: a mirror plus its own unconfirmed decisions.

A round is a function of the time and the events. Nothing here reads a clock or depends on hash order.
"""

from collections.abc import Iterable

from sortedcontainers import SortedSet

from xce.model.attempt import Attempt
from xce.model.facts import Dispatch, Entry
from xce.model.job import Job
from xce.model.resources import Allocation, Amounts
from xce.protocol.daemons import UsageChanged
from xce.scheduler.allocator import Allocator
from xce.scheduler.books import Books
from xce.scheduler.picker import Picker
from xce.state import effects
from xce.state.apply import apply_entry
from xce.state.cluster import State, shared_holdings

Event = Entry | UsageChanged

UNCONFIRMED_AT_ONCE = 5000


class Scheduler:
    def __init__(self, state: State) -> None:
        self.state = state
        self.books = Books()
        self.unconfirmed: dict[Attempt, Dispatch] = {}
        self.usage: dict[Attempt, Amounts] = {}
        self._picker = Picker(state)
        self._claimed: dict[int, set[int]] = {}  # the elements of each job that `unconfirmed` names
        self._not_before: SortedSet[tuple[int, int]] = SortedSet()
        self._changed_jobs = set(state.jobs)
        self._open_hosts: list[str] | None = None
        for attempt in state.runs:
            self._post(attempt)

    @property
    def next_alarm(self) -> int | None:
        """When a round is due even if nothing happens."""
        return self._not_before[0][0] if self._not_before else None

    def round(self, now: int, events: Iterable[Event]) -> list[Dispatch]:
        self.observe(events)
        return self.decide(now)

    def observe(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Entry):
                for effect in apply_entry(self.state, event):
                    self._follow(effect)
                continue
            for usage in event.usage:
                if usage.attempt in self.state.runs:
                    self.usage[usage.attempt] = usage.amounts
                    self._post(usage.attempt)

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

    def decide(self, now: int) -> list[Dispatch]:
        state = self.state
        while self._not_before and self._not_before[0][0] <= now:
            self._changed_jobs.add(self._not_before.pop(0)[1])
        for number in self._changed_jobs:
            self._refile(number, now)
        self._changed_jobs.clear()
        if self._open_hosts is None:
            self._open_hosts = sorted(name for name, host in state.hosts.items() if host.takes_jobs)

        allocator = Allocator(state, self.books, self._open_hosts)
        decisions = []
        for job in self._picker.pick():
            claimed = self._claimed.get(job.id, ())
            for index in (index for index in job.pending if index not in claimed):
                if len(self.unconfirmed) >= UNCONFIRMED_AT_ONCE or (allocation := allocator.place(job)) is None:
                    break
                decision = Dispatch(job.next_attempt(index, state.generation), job.revision, state.position, allocation)
                self.claim(decision)
                decisions.append(decision)
                if not self._has_room(job):
                    self._picker.withdraw(job.id)
                    break
        return decisions

    def claim(self, decision: Dispatch) -> None:
        """A job counts as running from its decision."""
        attempt = decision.attempt
        self.unconfirmed[attempt] = decision
        self._claimed.setdefault(attempt.job, set()).add(attempt.index)
        self._changed_jobs.add(attempt.job)
        self._post(attempt)

    def retire(self, attempt: Attempt) -> None:
        """The decision was answered, so the mirror alone now says what the attempt holds."""
        if self.unconfirmed.pop(attempt, None):
            self._claimed[attempt.job].remove(attempt.index)
            if not self._claimed[attempt.job]:
                del self._claimed[attempt.job]
            self._changed_jobs.add(attempt.job)
        self._post(attempt)

    def _post(self, attempt: Attempt) -> None:
        if run := self.state.runs.get(attempt):
            self.books.set(attempt, Allocation(run.allocation.shares, shared_holdings(run)), self.usage.get(attempt))
        else:
            self.usage.pop(attempt, None)
            decision = self.unconfirmed.get(attempt)
            self.books.set(attempt, decision.allocation if decision else None)

    def _refile(self, number: int, now: int) -> None:
        job = self.state.jobs.get(number)
        if job is None or job.waiting_on is not None or not self._has_room(job):
            self._picker.withdraw(number)
        elif job.spec.begin is not None and job.spec.begin > now:
            self._picker.withdraw(number)
            self._not_before.add((job.spec.begin, number))
        else:
            self._picker.offer(job)

    def _has_room(self, job: Job) -> bool:
        """Whether one more of its elements could be dispatched."""
        claimed, cap = self._claimed.get(job.id, ()), job.spec.max_running
        if cap is not None and len(job.running) + len(claimed) >= cap:
            return False
        return len(job.pending) > len(claimed) or any(index not in claimed for index in job.pending)
