"""Sums over the attempts in the history."""

import asyncio
from collections.abc import Iterator
from typing import Annotated, Literal, cast

import msgspec
from litestar import get
from litestar.params import FromQuery, QueryParameter

from xce.api import shapes
from xce.api.call import Call, Word
from xce.api.errors import Refusal, about
from xce.api.timeline import Timeline
from xce.model.limits import AMOUNT
from xce.model.past import Stint
from xce.model.units import now_ms, parse_duration, parse_past
from xce.sim.usage import PERIODS, report

Grouping = Literal["user", "project", "queue", "hour", "day", "week", "month"]
Moment = Annotated[str | None, QueryParameter(max_length=100, description="Such as 30d (ago) or 2030-01-31T22:30Z.")]

_WEEK = 7 * 86_400_000
_decode_stints = msgspec.json.Decoder(list[Stint]).decode


@get("/usage", summary="Report use, waits and efficiency; by default for each user, over a week")
async def get_usage(
    request: Call,
    by: FromQuery[list[Grouping] | None] = None,
    since: Moment = None,
    until: Moment = None,
    user: Word = None,
    project: Word = None,
    queue: Word = None,
) -> shapes.Usage:
    keys, now, mirror = list(dict.fromkeys(by or ["user"])), now_ms(), request.mirror
    if sum(key in PERIODS for key in keys) > 1:
        raise Refusal(400, f"by: give only one of {', '.join(PERIODS)}.", "by")
    with about("until"):
        stop = now if until is None else parse_past(until, now)
    with about("since"):
        start = max(stop - _WEEK, 0) if since is None else parse_past(since, now)
    if start > stop:
        raise Refusal(400, "since: it must be before `until`, which is by default now.", "since")
    whose = {"user": user, "project": project, "queue": queue}
    loop, abandoned = asyncio.get_running_loop(), False

    def stints(running: list[Stint]) -> Iterator[Stint]:
        """Each attempt once, even if it ends meanwhile."""
        unended, following = {each.attempt: each for each in running}, cast("int | None", start)
        while following is not None and not abandoned:
            page, following = asyncio.run_coroutine_threadsafe(mirror.archive.stints(following, stop), loop).result()
            for stint in _decode_stints(page):
                unended.pop(stint.attempt, None)
                yield stint
        yield from unended.values()

    async with request.server.reporting:  # one at a time, and in a thread, so that other readers are still served
        async with mirror.reading():
            running = mirror.running(now)
        try:
            rows = await asyncio.to_thread(report, stints(running), whose, keys, start, stop)
        finally:
            abandoned = True
    return shapes.Usage(cast("list[shapes.Use]", rows))


@get("/timeline", summary="Give the slots in use and the jobs that waited, over time")
async def get_timeline(request: Call, window: FromQuery[Literal["10m", "1h", "1d", "7d"]] = "1h") -> shapes.Timeline:
    mirror, length = request.mirror, parse_duration(window)
    while True:  # a page of the history at a time, so that the mirror goes on meanwhile
        async with mirror.reading() as state:
            now = max(now_ms(), state.now)
            timeline = mirror.timelines.setdefault(length, Timeline(length, now))
            if timeline.loaded_to is None:
                points = timeline.points(mirror.running(now), mirror.index.waiting_since, now)
                return shapes.Timeline(timeline.step // 1000, points)
            page, timeline.loaded_to = await mirror.archive.stints(timeline.loaded_to, AMOUNT)
            for stint in _decode_stints(page):
                timeline.add(stint)


ROUTES = [get_usage, get_timeline]
