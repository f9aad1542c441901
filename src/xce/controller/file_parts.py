"""Sending a snapshot or a history to another daemon, at its pace."""

import asyncio
from typing import Any, BinaryIO

from xce.model.limits import MIB
from xce.net.link import Link
from xce.protocol.daemons import SnapshotPart

PART_TAKEN_WITHIN = 60


async def send_in_parts(link: Link[Any], file: BinaryIO) -> None:
    while data := await asyncio.to_thread(file.read, MIB):
        link.send(SnapshotPart(data, last=False))
        await asyncio.wait_for(link.drain(), PART_TAKEN_WITHIN)
    link.send(SnapshotPart(b"", last=True))
