"""Filling a gap in one controller's history with a copy of the primary's."""

import asyncio
import logging
from typing import Any

from msgspec import msgpack

from xce.controller.file_parts import PART_TAKEN_WITHIN, send_in_parts
from xce.home import remove_files
from xce.net.dial import Dialer, connect
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import FetchHistory, Redirect, Refused, SnapshotPart
from xce.store.history import History
from xce.store.log import Unavailable

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE = 2  # each try costs the primary a copy
_decode = msgpack.Decoder(SnapshotPart | Refused | Redirect).decode


async def send(history: History, link: Link[Any]) -> None:
    try:
        copy = await history.copy()
    except Unavailable as error:
        link.send(Refused(str(error).rstrip("."), final=False))
        return
    with copy:
        await send_in_parts(link, copy)
    await asyncio.wait_for(link.wait_for_more(), PART_TAKEN_WITHIN)  # it hangs up once it has read it all


async def fetch(history: History, dialer: Dialer[Any]) -> None:
    """The history is either replaced whole, or left as it was."""
    gap, primary, draft = f"{history.path} has a gap", dialer.primary, f"{history.path}.fetched"
    if primary is None:
        raise Unavailable(f"{gap} that only a primary can fill. Start the controller that last was one.")

    async def give_up_at_a_failover() -> None:
        await dialer.replaced(primary)
        raise ConnectionAbortedError("another controller has taken over")

    try:
        await race(_download(primary, dialer, draft), give_up_at_a_failover())
        await history.replace_with(draft)
    except OSError as error:
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        raise Unavailable(f"{gap}, and it was not filled from {primary}: {str(error) or 'it is silent'}.") from error
    finally:
        await asyncio.to_thread(remove_files, draft)
    log.info("fetched the history from %s", primary)


async def _download(primary: str, dialer: Dialer[Any], path: str) -> None:
    link = await connect(primary, dialer.tls, _decode)
    try:
        link.send(FetchHistory())
        with await asyncio.to_thread(open, path, "wb") as file:
            while isinstance(part := await link.receive(), SnapshotPart):
                await asyncio.to_thread(file.write, part.data)
                if part.last:
                    return
        raise ConnectionRefusedError(part.reason if isinstance(part, Refused) else "it has stepped down")
    finally:
        link.abort()
