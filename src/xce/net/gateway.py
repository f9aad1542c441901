"""Passing a local command on to a primary on another machine, with this machine's word for who sent it."""

import asyncio
import logging
import os
from typing import Any

import msgspec

from xce.net.dial import Dialer
from xce.net.link import Link
from xce.net.listen import HANDSHAKE_WITHIN
from xce.net.runtime import race
from xce.protocol.daemons import Accepted, Refused, Vouch

log = logging.getLogger(__name__)


async def forward(client: Link[bytes], user: Vouch, dialer: Dialer[Any], *, for_anyone: bool = False) -> None:
    """Returns when either side has hung up, or the primary has a successor. The command then tries again."""
    await client.wait_for_more()  # a command that is still sending would miss a refusal
    if not for_anyone and os.geteuid() not in (0, user.uid):
        client.send({"error": "XCE does not run as root on this machine, so it serves only its own user.", "status": 1})
    elif primary := dialer.primary:
        await race(_relay(client, user, dialer, primary), dialer.replaced(primary))
    else:
        client.send({"redirect": None, "why": dialer.why_no_primary})


async def _relay(client: Link[bytes], user: Vouch, dialer: Dialer[Any], primary: str) -> None:
    try:
        upstream = await dialer.connect(primary)
    except OSError as error:
        client.send({"redirect": None, "why": f"The one at {primary} is out of reach: {str(error) or 'it is silent'}."})
        return
    try:
        upstream.send(user)
        answer = await asyncio.wait_for(upstream.receive(), HANDSHAKE_WITHIN)
        if isinstance(answer, Accepted):
            requests = upstream.recoded(bytes, bytes)
            await race(_pump(client, requests, bytes), _pump(requests, client, msgspec.Raw))
        elif isinstance(answer, Refused):
            client.send({"error": f"The controller refused: {answer.reason}.", "status": 1})
        else:
            client.send({"redirect": None, "why": f"The one at {primary} has stepped down."})
    finally:
        upstream.abort()


async def _pump(source: Link[bytes], sink: Link[bytes], wrap: type) -> None:
    while True:
        sink.send(wrap(await source.receive()))
        await sink.drain()
