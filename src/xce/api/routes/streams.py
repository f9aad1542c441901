"""A job's output, and the cluster's events."""

import asyncio
import base64
import logging
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

import msgspec
from litestar import get
from litestar.params import HeaderParameter, QueryParameter
from litestar.response import Stream

from xce.api import limits
from xce.api.call import WAITS, Call
from xce.api.errors import Refusal
from xce.api.mirror import Mirror
from xce.api.routes.jobs import JobId, JobName, to_event, to_ref
from xce.model.limits import AMOUNT
from xce.protocol import requests
from xce.protocol.daemons import Cursor

log = logging.getLogger(__name__)

EVENTS_AT_ONCE = 500
EVENTS_EVERY, STATUS_EVERY = 0.25, 5.0
_ASK_THE_HOST_EVERY = 0.5
_GONE = "That event is not in this history, as after a restore. List the jobs afresh."
_STREAMS = "stdout", "stderr"
_UNBUFFERED = {"X-Accel-Buffering": "no"}  # for a proxy in front


async def _begin(call: Call, parts: AsyncGenerator[bytes, None], media_type: str) -> Stream:
    first = await anext(parts, b"")  # so that a refusal at the start still gets its status

    async def whole() -> AsyncGenerator[bytes, None]:
        try:
            yield first
            async for data in parts:
                yield data
        except Refusal as refusal:
            log.info("cut %r short: %r", call.scope["path"], refusal.text)
            call.cut_short()
        finally:
            await parts.aclose()

    return Stream(whole(), media_type=media_type, headers=_UNBUFFERED)


@get("/jobs/{job:str}/logs", summary="Read a job's output", media_type="text/plain", opt=WAITS)
async def get_logs(
    request: Call,
    job: JobName,
    follow: Annotated[bool, QueryParameter(description="Go on until the job has ended.")] = False,
    tail: Annotated[int | None, QueryParameter(ge=1, le=AMOUNT, description="The last bytes of each stream.")] = None,
    stream: Annotated[
        Literal["stdout", "stderr"] | None, QueryParameter(description="Without `error`, a job has only stdout.")
    ] = None,
) -> Stream:
    return await _begin(request, _output(request, job, follow, Cursor(0, -(tail or 0)), stream), "text/plain")


async def _output(call: Call, job: str, follow: bool, start: Cursor, only: str | None) -> AsyncGenerator[bytes, None]:
    """Across attempts and failovers. It yields at least every few seconds, if only nothing."""
    ref, after, cursors, unreachable_since = to_ref(job), 0, [start, start], None

    def request() -> requests.Output:
        return requests.Output(ref, follow, after, (cursors[0], cursors[1]))

    with call.streaming():
        while True:
            async with aclosing(call.server.relay.stream(call.user, request)) as replies:
                async for reply in replies:
                    call.require_token()
                    if chunk := reply.get("chunk"):
                        cursors[chunk["stream"]] = Cursor(**chunk["cursor"])
                        yield base64.b64decode(chunk["data"]) if only in (None, _STREAMS[chunk["stream"]]) else b""
            result = reply["result"]
            after, finished = result["read"], result["ended"] or not follow
            if "unreachable" not in result and finished:
                return
            unreachable_since = (unreachable_since or time.monotonic()) if finished else None
            if unreachable_since and time.monotonic() - unreachable_since > limits.READ_PATIENCE:
                raise Refusal(409, f"The output of job {job} is on {result['unreachable']}, which is out of contact.")
            if not finished:
                yield b""
            if "unreachable" in result:
                await asyncio.sleep(_ASK_THE_HOST_EVERY)


@get(
    "/events",
    summary="Follow every job's story, as server-sent events",
    description="The data of a `job` event is an `Event`. That of a `status` event has `position`, which moves with "
    "each commit, and `current`, which is false while there is no primary.",
    media_type="text/event-stream",
    opt=WAITS,
)
async def get_events(
    request: Call,
    after: Annotated[str | None, QueryParameter(description="An event's id, or a list's `last_event`.")] = None,
    resumed: Annotated[str | None, HeaderParameter(name="Last-Event-ID", description="It overrides `after`.")] = None,
    job: JobId = None,
    status_only: Annotated[bool, QueryParameter(description="Leave out the `job` events.")] = False,
    follow: Annotated[bool, QueryParameter(description="If false, it ends at the present.")] = True,
) -> Stream:
    generation, number = await request.mirror.archive.extent()
    if (given := resumed or after) is not None:
        field = "Last-Event-ID" if resumed else "after"
        if not (match := re.fullmatch("([0-9]{1,18})-([0-9]{1,18})", given)):
            raise Refusal(400, f"{field}: give an event's id, or the `last_event` of a list of jobs.", field)
        if int(match[1]) != generation or int(match[2]) > number:
            raise Refusal(410, _GONE, field)
        number = int(match[2])
    events = _events(request, generation, number, job, jobs=not status_only, follow=follow)
    return await _begin(request, events, "text/event-stream")


async def _events(
    call: Call, generation: int, after: int, job: int | None, *, jobs: bool, follow: bool
) -> AsyncGenerator[bytes, None]:
    """An event's number is its place in the history, which every server has alike."""
    mirror, follower, told, told_at = call.mirror, call.server.follower, None, 0.0
    with call.streaming():
        while True:
            call.require_token()
            async with mirror.reading() as state:
                if state.generation != generation:
                    raise Refusal(410, _GONE)
                status = {"current": follower.is_current, "position": (position := state.position)}
                events = await _job_events(mirror, job, after) if jobs else []
                more = len(events) == EVENTS_AT_ONCE
                after = events[-1][0] if more else (await mirror.archive.extent())[1]
            if events:
                yield b"".join(_message("job", generation, *event) for event in events)
            if more:
                continue
            if status != told or time.monotonic() - told_at >= STATUS_EVERY - 1:
                yield _message("status", generation, after, status)
                told, told_at = status, time.monotonic()
            if not follow:
                return
            await asyncio.sleep(EVENTS_EVERY)
            await follower.change(position, 1 - EVENTS_EVERY)


async def _job_events(mirror: Mirror, job: int | None, after: int) -> list[tuple[int, object]]:
    lines, live = await mirror.archive.lines(job, None, after, EVENTS_AT_ONCE), mirror.state.jobs
    ended, _ = await mirror.archive.jobs(list({line[1] for line in lines if line[1] not in live}))
    return [(line[0], to_event(live.get(line[1]) or ended.get(line[1]), line)) for line in lines]


def _message(kind: str, generation: int, number: int, data: object) -> bytes:
    """JSON has no raw line break, so no text of a user's can end the message."""
    return b"id: %d-%d\nevent: %s\ndata: %s\n\n" % (generation, number, kind.encode(), msgspec.json.encode(data))


ROUTES = [get_logs, get_events]
