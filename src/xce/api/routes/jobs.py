"""Reading about jobs."""

import re
import time
from collections.abc import Iterable
from typing import Annotated, Literal, cast

from litestar import get
from litestar.params import FromQuery, PathParameter, QueryParameter

from xce.api import limits, listing, shapes
from xce.api.call import WAITS, Call, Cursor, Limit, Word
from xce.api.errors import Refusal, about
from xce.model.errors import BadInput, suggest
from xce.model.job import Job, JobState
from xce.model.limits import AMOUNT, IDENTIFIER, LABELS, NAME_LENGTH
from xce.model.ranges import parse_job
from xce.model.units import format_time, seconds
from xce.net.runtime import race
from xce.protocol import requests
from xce.scheduler import verdict
from xce.state import views
from xce.store.history import Row

JobName = Annotated[str, PathParameter(max_length=NAME_LENGTH, description="12, or 12_3 for an array's element.")]
JobId = Annotated[int | None, QueryParameter(ge=1, le=AMOUNT, description="Only this job.")]
States = Annotated[list[str] | None, QueryParameter(name="state", description=f"Any of {', '.join(JobState)}.")]
Labels = Annotated[list[str] | None, QueryParameter(max_items=LABELS, description="NAME=GLOB.")]

_ENDED = {JobState.DONE, JobState.EXIT}


def to_ref(text: str) -> requests.JobRef:
    with about("job"):
        job, spans = parse_job(text)
    return requests.JobRef(job, tuple(spans) if spans else None)


def to_event(job: Job | None, line: Row) -> shapes.Event:
    """A host may report an attempt whose job was lost in a restore."""
    _, number, element, at, event, detail = line
    return shapes.Event(number, element if job is None else job.public_index(element), format_time(at), event, detail)


def _numbers(cursor: str, count: int) -> list[int]:
    if not re.fullmatch(r"\.".join(["[0-9]{1,18}"] * count), cursor):
        raise Refusal(400, "cursor: give the `next` of the page before, unchanged.", "cursor")
    return list(map(int, cursor.split(".")))


def _states(given: Iterable[str]) -> tuple[JobState, ...]:
    words = dict.fromkeys(word.strip().upper() for text in given for word in text.split(","))
    for word in words:
        if word not in JobState.__members__:
            raise BadInput(f"there is no state '{word[:80]}'. {suggest(word, JobState)}")
    return tuple(map(JobState, words))


def _label(text: str) -> tuple[str, str]:
    name, equals, glob = text.partition("=")
    if not equals or not re.fullmatch(IDENTIFIER, name) or len(glob) > NAME_LENGTH:
        raise Refusal(400, f"label: '{text[:80]}' is not NAME=TEXT, with up to {NAME_LENGTH} characters.", "label")
    return name, glob


@get("/jobs", summary="List jobs, live and ended")
async def list_jobs(
    request: Call,
    states: States = None,
    user: Word = None,
    queue: Word = None,
    name: Annotated[str | None, QueryParameter(min_length=1, max_length=NAME_LENGTH, description="A glob.")] = None,
    label: Labels = None,
    id: JobId = None,
    host: Annotated[str | None, QueryParameter(max_length=NAME_LENGTH, description="That runs it now.")] = None,
    collapse: Annotated[bool, QueryParameter(description="One row for a whole array.")] = False,
    order: FromQuery[Literal["newest", "oldest"]] = "newest",
    limit: Limit = limits.PAGE,
    cursor: Cursor = None,
) -> shapes.Jobs:
    with about("state"):
        wanted = _states(states or JobState)
    globs = dict(map(_label, label or ()))
    query = listing.Query(wanted, user, queue, name, id, host, collapse, order == "newest", globs)
    start = None if cursor is None else cast("listing.Place", tuple(_numbers(cursor, 2)))
    rows, following, (generation, event) = await listing.page(request.mirror, query, start, limit)
    return shapes.Jobs(
        cast("list[shapes.Job]", rows), following and "{}.{}".format(*following), f"{generation}-{event}"
    )


@get("/jobs/{job:str}", summary="Show a job, a whole array or an element")
async def get_job(request: Call, job: JobName) -> shapes.Job:
    async with request.mirror.reading():
        found, index = await listing.find_one(request.mirror, job)
        rows = listing.Rows(request.mirror)
        rows.add(found, None if index is None else [index])
        return cast("shapes.Job", (await rows.finished())[0])


@get("/jobs/{job:str}/story", summary="List the events of a job's life")
async def get_story(request: Call, job: JobName, limit: Limit = limits.PAGE, cursor: Cursor = None) -> shapes.Story:
    (after,) = _numbers("0" if cursor is None else cursor, 1)
    async with request.mirror.reading():
        found, index = await listing.find_one(request.mirror, job)
    lines = await request.mirror.archive.lines(found.id, index, after, limit + 1)
    following = str(lines[limit - 1][0]) if len(lines) > limit else None
    return shapes.Story([to_event(found, line) for line in lines[:limit]], following)


@get("/jobs/{job:str}/why", summary="Say what a job waits for")
async def get_why(request: Call, job: JobName) -> shapes.Why:
    async with request.mirror.reading() as state:
        found, chosen = await listing.find(request.mirror, job)
        counts: dict[str, int] = views.counts(state, found, chosen)
    explanation = problem = None
    if JobState.PEND in counts:
        counts, explanation, problem = verdict.unpack(await request.ask(requests.Why(to_ref(job))))
    answer = verdict.as_json(found.id, counts, explanation, problem)
    return cast("shapes.Why", answer | {"lines": verdict.lines(explanation, problem)})


@get("/jobs/{job:str}/wait", summary="Wait until a job has ended, or the time is up", opt=WAITS)
async def wait_for_job(
    request: Call,
    job: JobName,
    timeout: Annotated[str, QueryParameter(max_length=100, description=f"Up to {limits.LONGEST_WAIT}s.")] = "30s",  # noqa: ASYNC109
) -> shapes.Waited:
    with about("timeout"):
        if (patience := seconds(timeout)) > limits.LONGEST_WAIT:
            raise BadInput(f"one request waits up to {limits.LONGEST_WAIT}s. To wait longer, ask again.")
    mirror, follower, deadline = request.mirror, request.server.follower, time.monotonic() + patience
    answer = shapes.Waited(0, False, {})

    async def watch() -> None:
        while True:
            async with mirror.reading() as state:
                request.require_token()
                found, chosen = await listing.find(mirror, job)
                answer.id, answer.counts, position = found.id, views.counts(state, found, chosen), state.position
            answer.ended = answer.counts.keys() <= _ENDED
            if answer.ended or (time.monotonic() >= deadline and follower.is_current):
                return
            if time.monotonic() >= deadline:
                await follower.catch_up()
            else:
                await follower.change(position, deadline - time.monotonic())

    with request.streaming():
        await race(watch(), request.hung_up())
    return answer


ROUTES = [list_jobs, get_job, get_story, get_why, wait_for_job]
