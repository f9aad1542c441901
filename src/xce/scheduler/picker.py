"""The order in which pending work is offered: queue priority, then job priority, then age.

A user's jobs that ask for the same are one shape. When the first of a shape cannot be placed none of it can,
so a round costs what it places, not what is queued.
"""

import heapq
from collections.abc import Iterator

from sortedcontainers import SortedList

from xce.model.job import Job
from xce.state.cluster import State

Shape = tuple[str, int, tuple[tuple[str, int], ...], tuple[tuple[str, int], ...]]  # queue, user, needs, shared
Rank = tuple[int, int]


def shape_of(job: Job) -> Shape:
    return job.spec.queue, job.spec.uid, tuple(job.spec.needs.items()), tuple(job.spec.shared.items())


def rank(job: Job) -> Rank:
    """Within a queue, the least goes first. The id stands for age."""
    return -job.spec.priority, job.id


class Picker:
    def __init__(self, state: State) -> None:
        self._state = state
        self._shapes: dict[Shape, SortedList[tuple[Rank, int]]] = {}
        self._filed: dict[int, tuple[Shape, Rank, int]] = {}  # with the revision that was filed

    def offer(self, job: Job) -> None:
        filed = self._filed.get(job.id)
        if filed is not None and filed[2] == job.revision:
            return
        self.withdraw(job.id)
        shape, place = shape_of(job), rank(job)
        if shape not in self._shapes:
            self._shapes[shape] = SortedList()
        self._shapes[shape].add((place, job.id))
        self._filed[job.id] = shape, place, job.revision

    def withdraw(self, job: int) -> None:
        if filed := self._filed.pop(job, None):
            shape, place, _ = filed
            self._shapes[shape].remove((place, job))
            if not self._shapes[shape]:
                del self._shapes[shape]

    def __contains__(self, job: int) -> bool:
        return job in self._filed

    def ahead_of(self, job: int) -> int:
        """How many jobs of its shape go first."""
        shape, place, _ = self._filed[job]
        return self._shapes[shape].index((place, job))

    def pick(self) -> Iterator[Job]:
        """Yields jobs in order. One that the caller does not withdraw is blocked, and so is the rest of its shape."""
        heads = [self._head(shape) for shape in self._shapes]
        heapq.heapify(heads)
        while heads:
            *_, job, shape = heapq.heappop(heads)
            yield self._state.jobs[job]
            if job not in self._filed and shape in self._shapes:
                heapq.heappush(heads, self._head(shape))

    def _head(self, shape: Shape) -> tuple[int, Rank, int, Shape]:
        place, job = self._shapes[shape][0]
        return -self._state.config.queues[shape[0]].priority, place, job, shape
