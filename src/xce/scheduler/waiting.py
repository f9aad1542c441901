"""PEND decisions: a job is told why when it starts to wait, and one near the front again when the obstacle is another.

A job further back waits for the same as the first of its shape, so nothing is spent on it until it changes.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from xce.model.job import Job
from xce.scheduler.decisions import (
    Backlog,
    Decision,
    Lack,
    Obstacle,
    OwnObstacle,
    Pend,
    Preempting,
    Restoring,
)
from xce.scheduler.pending import Pending
from xce.scheduler.picker import Shape
from xce.scheduler.round import Round
from xce.state.cluster import State

WATCH_EVERY_MS = 100  # the front of the queue, however many rounds there are


class Said(NamedTuple):
    revision: int
    obstacle: Obstacle


class Told(Struct, array_like=True):
    """The jobs that were last told the same."""

    revision: int
    obstacle: Obstacle
    jobs: list[int]


_shared = lru_cache(10_000)(Said)  # many jobs are told the same


class Waiting:
    def __init__(self, state: State, pending: Pending) -> None:
        self.said: dict[int, Said] = {}  # the last, of each job that waits
        self.watched_at = 0
        self.watch_due: int | None = None  # if a round has gone by since
        self._state, self._pending = state, pending

    def _shapes_to_watch(self, now: int) -> list[Shape]:
        if 0 <= now - self.watched_at < WATCH_EVERY_MS:
            self.watch_due = self.watched_at + WATCH_EVERY_MS if self._pending.picker.shapes else None
            return []
        self.watched_at, self.watch_due = now, None
        return self._pending.picker.first_shapes()

    def remember(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Pend):
                self.said[decision.job] = _shared(decision.revision, decision.obstacle)
            elif decision.attempt.job in self.said and self._waiting(decision.attempt.job) is None:
                del self.said[decision.attempt.job]  # so that after a refusal its wait is explained afresh

    def grouped(self) -> list[Told]:
        jobs: dict[Said, list[int]] = {}
        for number, said in self.said.items():
            jobs.setdefault(said, []).append(number)
        return [Told(*said, numbers) for said, numbers in jobs.items()]

    def recall(self, groups: Iterable[Told]) -> None:
        for told in groups:
            self.said |= dict.fromkeys(told.jobs, Said(told.revision, told.obstacle))

    def _waiting(self, number: int) -> Job | None:
        job = self._state.jobs.peek(number)
        return job if job is not None and self._pending.waits(job) else None

    def _last_said(self, job: Job) -> Obstacle | None:
        last = self.said.get(job.id)
        return last.obstacle if last and last.revision == job.revision else None

    def explain(self, this_round: Round) -> Iterator[Pend]:
        pending = self._pending
        told: set[int] = set()
        by_shape: dict[Shape, Obstacle | None] = {}
        fronts = [(demand, None) for demand in this_round.preempting]
        for demand, shape in (*fronts, *((each.first, each) for each in self._shapes_to_watch(pending.now))):
            job = self._state.jobs[demand.job]
            if job.id not in told:
                told.add(job.id)
                said = self._last_said(job)
                if shape and isinstance(said, Lack) and self._stands(this_round, shape, said):
                    continue
                obstacle = next(this_round.obstacles(demand, shape), None)
                if shape and demand not in this_round.preempting:
                    by_shape[shape] = obstacle
                if obstacle and (said is None or isinstance(said, Lack) or _gist(said) != _gist(obstacle)):
                    yield Pend(job.id, job.revision, obstacle)
        for number in sorted((pending.refiled | pending.changed) - told):
            other = self._waiting(number)
            if other is None:
                if number not in pending.changed:  # or else it was dispatched just now, which `remember` will hear
                    self.said.pop(number, None)
                continue
            said = self._last_said(other)
            if own := next(pending.own_obstacles(other), None):
                if type(own) is not type(said):
                    yield Pend(number, other.revision, own)
            elif said is None or isinstance(said, OwnObstacle):
                for shape in [demand.shape for demand in pending.demands.get(number, ()) if demand.shape][:1]:
                    if shape not in by_shape:
                        by_shape[shape] = self._obstacle_of(this_round, shape, number)
                    if obstacle := by_shape[shape]:
                        yield Pend(number, other.revision, obstacle)

    def _obstacle_of(self, this_round: Round, shape: Shape, job: int) -> Obstacle | None:
        said = self._last_said(self._state.jobs[shape.first.job])
        if isinstance(said, Lack) and shape.spec.placing is None and self._stands(this_round, shape, said):
            return this_round.allocator.restate(shape.spec, said)
        return next(this_round.obstacles_to(job, shape.spec, shape), None)

    def _stands(self, this_round: Round, shape: Shape, said: Lack) -> bool:
        stoppage = this_round.stoppage(shape.spec.queue)
        spec = this_round.stand_in(shape.spec)
        return (stoppage is None or isinstance(stoppage, Backlog)) and this_round.allocator.stands(spec, said)


def _gist(obstacle: Obstacle) -> object:
    """Its kind, and what it is about. The numbers may move."""
    if isinstance(obstacle, Backlog | Restoring | Preempting):
        return type(obstacle)
    return type(obstacle), getattr(obstacle, obstacle.__struct_fields__[0])
