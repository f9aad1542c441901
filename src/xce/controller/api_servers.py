"""Keeping API servers' mirrors current. They pull, so the primary spends nothing on them for each commit."""

import io
from functools import partial
from typing import Any

from xce.controller.commands import runs_controller
from xce.controller.file_parts import send_in_parts
from xce.controller.forked import take_snapshot
from xce.controller.primary import Primary
from xce.controller.service import Service
from xce.net.link import Link
from xce.protocol.daemons import Behind, Changes, Pull, Readings, Refused, Resync, ToController, Vitals
from xce.store import excerpt
from xce.store.log import Unavailable


async def attend(primary: Primary, service: Service, link: Link[ToController], first: Pull) -> None:
    primary.api_servers[link] = first
    message: ToController = first
    try:
        while isinstance(message, Pull | Resync | Vitals):
            if isinstance(message, Vitals):
                service.examiner.heard(link, message)
            elif isinstance(message, Resync):
                await _resync(primary, link, message)
            else:
                await _answer(primary, service, link, message)
            message = await link.receive()
    except Unavailable as error:
        link.send(Refused(str(error).rstrip("."), final=False))
    finally:
        del primary.api_servers[link]


async def _answer(primary: Primary, service: Service, link: Link[Any], pull: Pull) -> None:
    if doubt := await primary.doubt():
        raise Unavailable(doubt)
    core, readings = primary.core, None
    if (entries := core.feed.since(pull.generation, pull.position)) is None:
        link.send(Behind())
        return
    if pull.wants_readings:
        usage, faults = tuple(core.feed.usage.values()), tuple(service.faults())
        readings = Readings(service.address, runs_controller(), usage, faults, primary.commit_times, core.round_times)
    link.send(Changes(tuple(entries), readings))


async def _resync(primary: Primary, link: Link[Any], request: Resync) -> None:
    # Both are taken in this turn of the event loop, so they are of one position.
    history = primary.history.copy(partial(excerpt.write, request.generation, request.last_event))
    try:
        _, snapshot = await take_snapshot(primary.state, for_mirror=True)
        await send_in_parts(link, io.BytesIO(snapshot))
        await send_in_parts(link, await history)
    finally:
        if not history.cancel() and not history.cancelled() and not history.exception():
            history.result().close()
