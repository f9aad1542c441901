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


async def forward(client: Link[bytes], user: Vouch, dialer: Dialer[Any], primary: str | None) -> None:
    """Returns when either side has hung up. If no primary answers, the command is told to try again."""
    await client.wait_for_more()  # a command that is still sending would miss a refusal
    if os.geteuid() not in (0, user.uid):
        client.send({"error": "XCE does not run as root on this machine, so it serves only its own user.", "status": 1})
        return
    try:
        if not primary:
            raise ConnectionError("this machine knows of no primary")
        upstream = await dialer.connect(primary)
    except OSError as error:
        client.send({"redirect": None, "why": str(error)})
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
            client.send({"redirect": None, "why": f"{primary} is not the primary"})
    finally:
        upstream.abort()


async def _pump(source: Link[bytes], sink: Link[bytes], wrap: type) -> None:
    while True:
        sink.send(wrap(await source.receive()))
        await sink.drain()
