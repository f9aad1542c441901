"""Answering questions about the past. It only hands out pages of records: the command does the sums."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

import msgspec

from xce.controller.primary import Primary
from xce.model.indices import IndexSet
from xce.model.past import Period, Site, Stint, Submission
from xce.model.units import now_ms
from xce.protocol import requests
from xce.state import stints

T = TypeVar("T")

PER_TURN = 1000  # of the event loop


async def answer(primary: Primary, request: requests.PastRequest) -> object:
    match request:
        case requests.RunningStints():
            return await _running(primary)
        case requests.EndedStints():
            records, following = await primary.history.stints(request.since, request.until)
            return {"stints": msgspec.Raw(records), "next": following}
        case requests.DescribePeriod():
            return await _period(primary, request.since, request.until)
        case requests.Submissions():
            jobs = primary.state.jobs
            live = {number: Submission.of(jobs[number]) for number in request.ids if number in jobs}
            ended, _ = await primary.history.jobs([number for number in request.ids if number not in live])
            return [*live.values(), *map(Submission.of, ended.values())]


async def _in_turns(items: Iterable[T]) -> AsyncIterator[list[T]]:
    copy = list(items)
    for start in range(0, len(copy), PER_TURN):
        yield copy[start : start + PER_TURN]
        await asyncio.sleep(0)


async def _running(primary: Primary) -> list[Stint]:
    state, readings, found = primary.state, primary.core.feed.usage, []
    async for attempts in _in_turns(state.runs):
        found += stints.so_far(state, attempts, now_ms(), readings)
    return found


async def _period(primary: Primary, since: int, until: int) -> Period:
    state, edges = primary.state, list[int]()
    async for numbers in _in_turns(state.jobs):
        if within := [job.id for job in state.jobs.glance(numbers) if since <= job.submitted_at < until]:
            edges += min(within), max(within)
    edges += await primary.history.first_and_last_job(since, until)
    submitted = IndexSet.of_ranges([(min(edges), max(edges) + 1)] if edges else []) - state.skipped_jobs
    return Period(Site(state.config, list(state.hosts.values()), state.unix_groups), submitted)
