"""Finding jobs, and giving pages of their rows."""

import asyncio
import re
from collections.abc import Callable, Sequence
from fnmatch import translate

from msgspec import msgpack

from xce.controller.caller import Caller
from xce.controller.primary import Primary
from xce.controller.records import Records
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.units import now_ms
from xce.protocol import requests
from xce.state import details, queues, views

ROWS_PER_PAGE = 1000
JOBS_PER_TURN = 500  # of the event loop, when all must be looked at
HOSTS_PER_TURN = 200


async def select(primary: Primary, request: requests.Select) -> list[int]:
    state = primary.state
    if request.queue is not None and request.queue not in state.config.queues and not request.ended:
        raise BadInput(queues.no_such_queue(state, request.queue), "no_such_queue", request.queue)
    matches = _matcher(request)
    numbers, found, clue = list(state.jobs), IndexSet(), _clue(request)
    for start in range(0, len(numbers), JOBS_PER_TURN):
        some = numbers[start : start + JOBS_PER_TURN]
        if request == requests.Select():  # no job needs to be unpacked for that
            some = [number for number in some if number not in state.ended_jobs]
        else:
            jobs = filter(matches, state.jobs.glance(some, clue))
            some = [job.id for job in jobs if not request.states or state.elements_in(job, request.states)]
        found.update(some)
        await asyncio.sleep(0)
    return (found | IndexSet.of(await primary.history.select(request)) if request.ended else found).bounds


async def hosts(primary: Primary) -> list[views.Row]:
    names, rows = sorted(primary.state.hosts), []
    for start in range(0, len(names), HOSTS_PER_TURN):
        rows += views.hosts(primary.state, now_ms(), names[start : start + HOSTS_PER_TURN])
        await asyncio.sleep(0)
    return rows


def _clue(request: requests.Select) -> Sequence[str]:
    """Texts of which every match has one."""
    name = max(re.split("[*?]", request.name or ""), key=len)
    text = name or request.project or request.user or request.queue
    return [text] if text else request.names or request.users or request.queues


def _glob(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern.replace("[", "[[]"))).match  # only * and ? are special


def _matcher(request: requests.Select) -> Callable[[Job], bool]:
    name, labels = _glob(request.name or "*"), {key: _glob(pattern) for key, pattern in request.labels.items()}
    names, queues, users = set(request.names), set(request.queues), set(request.users)

    def matches(job: Job) -> bool:
        spec = job.spec
        return (
            (job.ended_at is None or (request.ended and job.ended_at >= request.since))
            and request.queue in (None, spec.queue)
            and request.user in (None, spec.user)
            and request.project in (None, spec.project)
            and job.submitted_at < request.until
            and (request.name is None or name(spec.name) is not None)
            and (not names or spec.name in names)
            and (not queues or spec.queue in queues)
            and (not users or spec.user in users)
            and (not labels or all(test(spec.extras.labels.get(key, "")) for key, test in labels.items()))
        )

    return matches


async def page(primary: Primary, records: Records, caller: Caller, request: requests.ListJobs) -> object:
    rows, resume, missing = views.Page(primary.state, ROWS_PER_PAGE, brief=request.brief), None, []
    jobs: dict[int, Job] = {}  # only those with more to add: a page of them all keeps the garbage collector busy
    for number, ref in enumerate(request.jobs):
        try:
            job, chosen = records.find(ref, primary.state.jobs.peek(ref.job))
        except BadInput:
            if not request.lenient:
                raise
            if resume is None:
                missing.append(ref)
            continue
        if resume is not None:
            continue  # the rest are only checked, so that a wrong one is refused before anything is shown
        start = request.start if number == 0 else 0
        stop = start if rows.full else rows.add(job, chosen, request.states, start)
        if stop is not None:
            resume = number, stop
        if request.more or job.running or job.spec.items:
            jobs[job.id] = job
    pairs = [(row, jobs[row["id"]]) for row in rows.rows if row["id"] in jobs]
    more = details.Details(primary.state, now_ms())
    for row, job in pairs:
        if row.get("hosts") and (usage := primary.core.feed.usage.get(job.running[row["index"] or 0])):
            row |= {"cpu_seconds": usage.cpu_ms / 1000, "peak_memory_bytes": usage.peak_memory}
        if request.more:
            more.add(row, job)
    if rows.unfinished:
        for element, ending in (await primary.history.endings(list(rows.unfinished))).items():
            views.finish(rows.unfinished[element], ending)
            if request.more:
                more.finish(rows.unfinished[element], jobs[element[0]], ending)
    own = [(row, job) for row, job in pairs if caller.may_control(job)]  # commands and items are private
    if request.more:
        await _add_commands(primary, own)
    else:
        for row in () if request.brief else rows.rows:
            row["item"] = None
        await _add_items(primary, own)
        if resume is None:
            primary.items_being_listed = {}
    return {"rows": rows.rows, "next": resume, "missing": missing}


async def _add_items(primary: Primary, rows: list[tuple[views.Row, Job]]) -> None:
    """Elements that were never dispatched share a row, which has none."""
    for row, job in rows:
        if job.spec.items and "indices" not in row:
            for item in (await _item_list(primary, job.spec.items))[row["index"] - 1 : row["index"]]:
                row["item"] = item.decode(errors="backslashreplace")[: limits.NAME_LENGTH]


async def _item_list(primary: Primary, name: str) -> list[bytes]:
    """Empty for a job that a restore adopted."""
    if name in primary.state.blobs:
        return primary.core.item_list(name)
    if name not in primary.items_being_listed:
        blob = (await primary.history.blobs([name])).get(name)
        primary.items_being_listed = {name: msgpack.decode(blob) if blob else []}
    return primary.items_being_listed[name]


async def _add_commands(primary: Primary, rows: list[tuple[views.Row, Job]]) -> None:
    wanted, in_memory = {job.spec.command for _, job in rows}, primary.state.blobs
    blobs = {name: in_memory[name] for name in wanted if name in in_memory}
    if rest := sorted(wanted - blobs.keys()):
        blobs |= await primary.history.blobs(rest)
    commands = {name: details.command(blob) for name, blob in blobs.items()}
    for row, job in rows:
        row |= commands.get(job.spec.command, {})
