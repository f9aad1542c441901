"""Rows of jobs, live and ended, at a cost that depends on the page and not on how many there are."""

import asyncio
import heapq
import re
from bisect import bisect_right
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain, islice, takewhile

from msgspec import structs

from xce.api.archive import decode_job
from xce.api.errors import Refusal, about
from xce.api.mirror import Mirror
from xce.model import limits
from xce.model.indices import IndexSet
from xce.model.job import Job, JobState
from xce.model.ranges import Span, format_ref, parse_job
from xce.model.spec import JobSpec
from xce.state import views
from xce.state.cluster import State, resting_elements
from xce.state.views import Row

Place = tuple[int, int]  # a job, and an index in it

_SPEAKS_FOR_AN_ARRAY = "RUN", "UNKNOWN", "SUSP", "PEND", "HELD", "EXIT", "DONE"
_RANGES_SHOWN = 20
IDS_PER_TURN = 2000


@dataclass(frozen=True, slots=True)
class Query:
    states: Sequence[JobState] = tuple(JobState)
    user: str | None = None
    queue: str | None = None
    name: str | None = None  # a glob
    id: int | None = None
    host: str | None = None  # that it runs on now
    collapse: bool = False
    newest_first: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)  # globs

    @property
    def is_a_search(self) -> bool:
        """No index answers it."""
        return self.id is None and self.host is None and bool(self.name or self.labels)

    @property
    def longest_literal(self) -> str:
        """A text that the record of every match has."""
        return max(re.split("[*?]", "*".join([self.name or "", *self.labels.values()])), key=len)

    def admits(self, spec: JobSpec) -> bool:
        return (
            self.user in (None, spec.user)
            and self.queue in (None, spec.queue)
            and (self.name is None or _fits(spec.name, self.name))
            and all(_fits(spec.extras.labels.get(name, ""), glob) for name, glob in self.labels.items())
        )


def _fits(text: str, glob: str) -> bool:
    return fnmatchcase(text, glob.replace("[", "[[]"))  # only * and ? are special


async def recall(mirror: Mirror, number: int) -> Job:
    job = mirror.state.jobs.get(number) or (await mirror.archive.jobs([number]))[0].get(number)
    if job is None:
        raise Refusal(404, f"There is no job {number}.", "job")
    return job


async def find(mirror: Mirror, text: str) -> tuple[Job, IndexSet | None]:
    """The job, and those of its elements that are named. Call it while reading."""
    with about("job"):
        number, spans = parse_job(text)
    job = await recall(mirror, number)
    if spans is None:
        return job, None
    named = IndexSet.of_spans(spans)
    chosen = IndexSet.of(index for index in job.running if index in named)
    for _, indices in resting_elements(job):
        chosen |= indices & named
    if job.spec.array is None or not chosen:
        raise Refusal(404, f"There is no element {text}.", "job")
    return job, chosen


async def find_one(mirror: Mirror, text: str) -> tuple[Job, int | None]:
    """A whole job, or one element."""
    job, chosen = await find(mirror, text)
    if chosen is not None and len(chosen) > 1:
        raise Refusal(400, f"job: name the whole job or one element, such as {job.id}_{chosen.bounds[0]}.", "job")
    return job, None if chosen is None else chosen.bounds[0]


async def page(
    mirror: Mirror, query: Query, start: Place | None, size: int
) -> tuple[list[Row], Place | None, tuple[int, int]]:
    """The rows from `start` on, where the next page starts, and the history's extent when it began.

    A search takes a stretch of ids at a time, so that the mirror and the other readers go on meanwhile.
    """
    (job, index), rows = start or (limits.AMOUNT if query.newest_first else 0, 0), list[Row]()
    extent = None
    while True:
        async with mirror.reading():
            extent = extent or await mirror.archive.extent()
            if not (ids := _stretch(mirror, query, job)):
                return rows, None, extent
            found, following = await _rows_among(mirror, query, ids, index * (ids.start == job), size - len(rows))
        rows += found
        if following:
            return rows, following, extent
        job, index = ids.stop, 0
        await asyncio.sleep(0)


def _stretch(mirror: Mirror, query: Query, start: int) -> range:
    """The ids to look among next, in the order of the list."""
    state, adopted = mirror.state, mirror.index.adopted
    falling, skipped = query.newest_first, state.skipped_jobs.bounds
    start = min(start, state.next_job - 1) if falling else start
    if (gap := bisect_right(skipped, start)) % 2:  # a restore may have jumped over billions
        if falling:
            start = next(adopted.irange(skipped[gap - 1], start, reverse=True), skipped[gap - 1] - 1)
        else:
            start = next(adopted.irange(start, skipped[gap]), skipped[gap])
    ids = range(start, 0, -1) if falling else range(start, state.next_job)
    return ids[:IDS_PER_TURN] if query.is_a_search else ids


async def _rows_among(
    mirror: Mirror, query: Query, ids: range, first_index: int, size: int
) -> tuple[list[Row], Place | None]:
    rows, following = Rows(mirror), None
    async with aclosing(_candidates(mirror, query, ids, size + 1)) as jobs:
        async for job in jobs:
            if not query.admits(job.spec):
                continue
            room, first = size - len(rows.rows), first_index if job.id == ids.start else 0
            indices = list(islice(_elements(mirror.state, job, query, first), 1 if query.collapse else room + 1))
            if indices[:room]:
                rows.add(job, None if query.collapse else indices[:room])
            if len(indices) > room:
                following = job.id, 0 if query.collapse else indices[room]
                break
    return await rows.finished(), following


async def _candidates(mirror: Mirror, query: Query, ids: range, batch: int) -> AsyncGenerator[Job, None]:
    """The live jobs merged with the ended ones."""
    jobs, falling, way = mirror.state.jobs, query.newest_first, ids.step
    if query.id is not None:
        if query.id in ids and (query.id in jobs or query.id not in mirror.state.skipped_jobs):
            yield await recall(mirror, query.id)
        return
    if query.host is not None:
        there = {attempt.job for attempt in mirror.state.host_runs.get(query.host, ())}
        for job in jobs.glance(sorted(filter(ids.__contains__, there), reverse=falling)):
            yield job
        return
    whose = {column: value for column, value in (("user", query.user), ("queue", query.queue)) if value is not None}
    numbers = takewhile(
        ids.__contains__, mirror.index.ids(query.states, query.user, query.queue, ids.start, falling=falling)
    )
    live = jobs.glance(numbers, mentioning=[query.longest_literal])
    upcoming, left = next(live, None), ids
    while left:
        ended = await mirror.archive.page(query.states, whose, query.name, query.labels, left, batch)
        for number, record in ended:
            while upcoming is not None and upcoming.id * way < number * way:
                yield upcoming
                upcoming = next(live, None)
            if number not in mirror.index:  # or it was requeued since
                yield decode_job(record)
        left = range(ended[-1][0] + way if len(ended) == batch else ids.stop, ids.stop, way)
    for job in () if upcoming is None else chain([upcoming], live):
        yield job


def _elements(state: State, job: Job, query: Query, start: int) -> Iterator[int]:
    if job.spec.array is None and query.host is None and len(query.states) == len(JobState):
        return iter([0])
    runs = (state.runs[attempt] for index, attempt in job.running.items() if index >= start)
    matching = (run for run in runs if state.state_of(run) in query.states and query.host in (None, *run.hosts))
    resting = (each for name, each in resting_elements(job) if each and name in query.states and query.host is None)
    return heapq.merge(sorted(run.attempt.index for run in matching), *(_onwards(each, start) for each in resting))


def _onwards(indices: IndexSet, start: int) -> Iterator[int]:
    bounds = indices.bounds
    for at in range(bisect_right(bounds, start) // 2 * 2, len(bounds), 2):
        yield from range(max(bounds[at], start), bounds[at + 1])


class Rows:
    def __init__(self, mirror: Mirror) -> None:
        self.rows: list[Row] = []
        self._mirror, self._page = mirror, views.Page(mirror.state, limits.AMOUNT)

    def add(self, job: Job, indices: Sequence[int] | None) -> None:
        """Without indices, an array gets one row."""
        spans, state = job.spec.array, self._mirror.state
        if spans is not None and indices is None:
            counts = views.counts(state, job, None)
            word = next(word for word in _SPEAKS_FOR_AN_ARRAY if word in counts)
            self.rows.append(views.whole(job) | {"state": word, "array": _ranges(spans), "counts": counts})
            return
        chosen, self._page.rows = None if spans is None else IndexSet.of(indices or ()), []
        self._page.add(job if chosen is None else _narrowed(job, chosen), chosen, (), 0)
        rows = sorted(chain.from_iterable(map(_each, self._page.rows)), key=lambda row: row["index"] or 0)
        for row in rows:
            row |= {"array": spans and _ranges(spans), "counts": None if spans else views.counts(state, job, None)}
            if (attempt := job.running.get(row["index"] or 0)) and (usage := self._mirror.usage.get(attempt)):
                row |= {"cpu_seconds": usage.cpu_ms / 1000, "peak_memory_bytes": usage.peak_memory}
        self.rows += rows

    async def finished(self) -> list[Row]:
        if unfinished := self._page.unfinished:
            for element, ending in (await self._mirror.archive.endings(list(unfinished))).items():
                views.finish(unfinished[element], ending)
        return self.rows


def _narrowed(job: Job, chosen: IndexSet) -> Job:
    """Its sets may each have a million ranges, and `Page` would combine them."""
    sets = {
        name: getattr(job, name) & chosen for name in ("pending", "held", "done", "failed", "cancelled", "dispatched")
    }
    dropped = tuple(structs.replace(each, indices=some) for each in job.dropped if (some := each.indices & chosen))
    return structs.replace(job, dropped=dropped, **sets)


def _each(row: Row) -> list[Row]:
    bounds = row.pop("indices", None)
    return [row] if bounds is None else [row | {"index": index} for index in IndexSet(bounds)]


def _ranges(spans: Sequence[Span]) -> str:
    text = format_ref((0, list(spans[:_RANGES_SHOWN])))
    return text[2:-1] + ",..." * (len(spans) > _RANGES_SHOWN)
