"""The jobs that have not ended, by state, user and queue, so that neither a page nor a total looks at them all."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, product
from typing import NamedTuple

from sortedcontainers import SortedList

from xce.model.host import Contact
from xce.model.job import JobState
from xce.state import views
from xce.state.cluster import State

GRAIN_MS = 5000  # of the times at which jobs began to wait
_JOBS_PER_TURN = 2000  # of the event loop


class _Card(NamedTuple):
    user: str
    queue: str
    counts: tuple[tuple[str, int], ...]
    waiting_since: int


_shared_card = lru_cache(10_000)(_Card)  # many jobs are alike


class LiveIndex:
    """Changes are only noted until `refresh`, so a job that comes and goes unseen is never filed."""

    def __init__(self, state: State) -> None:
        self.stale = set(state.jobs)
        self.totals: Counter[tuple[str, str]] = Counter()  # of elements, by queue and state
        self.waiting_since: Counter[int] = Counter()  # pending elements
        self.adopted: SortedList[int] = SortedList()  # the jobs, ended too, among the ids that a restore jumped over
        self._state = state
        self._cards: dict[int, _Card] = {}
        self._lists: defaultdict[tuple[str, str | None, str | None], SortedList[int]] = defaultdict(SortedList)
        self._silent_hosts: set[str] = set()
        self._position = -1

    def __contains__(self, job: int) -> bool:
        return job in self._cards

    def ended(self, job: int) -> None:
        if job not in self._cards and job not in self._state.skipped_jobs:
            self.stale.discard(job)

    async def refresh(self) -> None:
        state = self._state
        if self._position == state.position:
            return
        silent = {name for name, host in state.hosts.items() if host.contact is Contact.UNAVAIL}
        for host in silent ^ self._silent_hosts:  # its jobs are UNKNOWN, or no longer
            self.stale.update(attempt.job for attempt in state.host_runs.get(host, ()))
        self._silent_hosts = silent
        while self.stale:
            self._file(self.stale.pop())
            if len(self.stale) % _JOBS_PER_TURN == _JOBS_PER_TURN - 1:
                await asyncio.sleep(0)
        self.stale, self._position = set(), state.position  # an emptied set keeps its table

    def _file(self, number: int) -> None:
        job, old, new = self._state.jobs.peek(number), self._cards.pop(number, None), None
        if job is not None and number in self._state.skipped_jobs and number not in self.adopted:
            self.adopted.add(number)
        if job is not None and job.ended_at is None:
            since = max(job.submitted_at, job.released_at, job.dependency_met_at, job.spec.begin or 0)
            counts = tuple(views.counts(self._state, job, None).items())
            waits = -1 if job.waiting_on is not None else since - since % GRAIN_MS
            new = self._cards[number] = _shared_card(job.spec.user, job.spec.queue, counts, waits)
        if old != new:
            for card, sign in (old, -1), (new, 1):
                if card is not None:
                    self._count(number, card, sign)

    def _count(self, number: int, card: _Card, sign: int) -> None:
        for state, elements in card.counts:
            self.totals[card.queue, state] += sign * elements
            for key in product([state], (None, card.user), (None, card.queue)):
                (self._lists[key].add if sign > 0 else self._lists[key].remove)(number)
            if state == JobState.PEND and card.waiting_since >= 0:
                self.waiting_since[card.waiting_since] += sign * elements
                if not self.waiting_since[card.waiting_since]:
                    del self.waiting_since[card.waiting_since]

    def ids(
        self, states: Iterable[str], user: str | None, queue: str | None, start: int, *, falling: bool
    ) -> Iterator[int]:
        """Of the jobs with an element in one of those states, from `start` on."""
        lists = filter(None, (self._lists.get((state, user, queue)) for state in states))
        runs = (each.irange(maximum=start, reverse=True) if falling else each.irange(start) for each in lists)
        return (number for number, _ in groupby(heapq.merge(*runs, reverse=falling)))
