"""The events of many jobs, in the order of the log, for a reader that keeps its own place."""

import asyncio

from xce.controller.primary import Primary
from xce.controller.records import Records
from xce.model.errors import BadInput
from xce.model.units import format_time
from xce.protocol import requests
from xce.store.history import STORY_PAGE

_LOOK_EVERY = 0.05  # so a busy cluster's readers take their events in pages, and not one commit at a time


async def page(primary: Primary, records: Records, request: requests.Events) -> object:
    state, loop = primary.state, asyncio.get_running_loop()
    after = _number(request, state.generation)  # first, since a restore is also why a job may be unknown
    ids, deadline = [records.job(ref.job).id for ref in request.jobs], loop.time() + request.seconds
    while True:
        position = state.position
        ended = bool(ids) and not any(state.jobs[number].unended for number in ids if number in state.jobs)
        rows, latest = await primary.history.events(after, ids)
        if after is not None and after > latest:
            raise BadInput("That cursor lies past this cluster's latest event, so it comes from another cluster.")
        full = len(rows) == STORY_PAGE
        after = rows[-1][0] if full else latest
        while not (rows or ended) and state.position == position and loop.time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY)
        if rows or ended or loop.time() >= deadline:
            break
    named = {row[1] for row in rows}
    jobs = {number: job for number in named if (job := state.jobs.get(number) or records.recalled.get(number))}
    if gone := named - jobs.keys():
        jobs |= (await primary.history.jobs(list(gone)))[0]
    events = [
        (number, job, jobs[job].public_index(element) if job in jobs else element, format_time(at), event, detail)
        for number, job, element, at, event, detail in rows
    ]
    return {"events": events, "next": (state.generation, after), "more": full, "ended": ended and not full}


def _number(request: requests.Events, generation: int) -> int | None:
    if isinstance(request.after, str):
        return 0 if request.after == "start" else None
    if request.after[0] != generation:
        raise BadInput(
            "The cluster was restored from a backup, so its events cannot be followed on from before that. "
            "`xce jobs --all` shows what became of each job, and a new reader starts without a cursor."
        )
    return request.after[1]
