"""The primary's side of `xce backup`: the state and the history at one log position, and the cluster's identity."""

import asyncio
import io
from pathlib import Path
from typing import Any, BinaryIO

from xce.controller.forked import take_snapshot
from xce.controller.primary import Primary
from xce.home import Home
from xce.model.limits import MIB
from xce.model.units import now_ms
from xce.net import tls
from xce.net.link import Link
from xce.store import backup

_SIGN_OF_LIFE_EVERY = 2


async def send_backup(home: Home, primary: Primary, controllers: tuple[str, ...], client: Link[Any]) -> object:
    """Sends each member in parts, and returns the manifest."""
    client.send({"member": None})  # a retry after a failover starts afresh
    made_at = now_ms()
    # Both are pinned before the next turn of the event loop, so no commit comes between them.
    copying = primary.history.copy()
    try:
        _, state = await take_snapshot(primary.state, for_mirror=False)
        await _send(client, backup.SNAPSHOT, io.BytesIO(state))
        while not (await asyncio.wait([copying], timeout=_SIGN_OF_LIFE_EVERY))[0]:
            client.send({})
        with copying.result() as history:
            await _send(client, backup.HISTORY, history)
    finally:
        copying.cancel()
    for member, path in (backup.AUTHORITY, tls.authority_path(home)), (backup.AUTHORITY_KEY, tls.key_path(home)):
        await _send(client, member, io.BytesIO(await asyncio.to_thread(Path.read_bytes, path)))
    cluster = await asyncio.to_thread(home.cluster)
    return backup.Manifest(backup.FORMAT, cluster.id, cluster.personal, list(controllers), made_at)


async def _send(client: Link[Any], member: str, source: BinaryIO) -> None:
    while data := await asyncio.to_thread(source.read, MIB):
        client.send({"member": member, "data": data})
        await client.drain()
