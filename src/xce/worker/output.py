"""Sending a job's output files, and clearing away those that only `xce run` wanted."""

import asyncio
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xce.net.link import Link
from xce.protocol.daemons import Cursor, OpenOutput, OutputChunk, OutputEnd

CHUNK_BYTES = 256 * 1024
KEEP_ATTACHED_OUTPUT = 24 * 3600
_QUICKEST_POLL, _SLOWEST_POLL, _KEEP_ALIVE = 0.005, 0.1, 1.0


async def send_output(link: Link[Any], order: OpenOutput, folder: str, host: str, running: Callable[[], bool]) -> None:
    paths = [os.path.join(os.fsencode(folder), path) for path in order.paths]
    cursors, pause, last_sent = list(order.cursors), _QUICKEST_POLL, time.monotonic()
    while True:
        last_pass = not (order.follow and running())  # asked first, so that nothing written before the end is missed
        more = False
        for stream, path in enumerate(paths):
            try:
                data, cursors[stream] = await asyncio.to_thread(_read, path, cursors[stream])
            except OSError as error:
                if not last_pass:
                    continue  # the job may be about to put it back
                link.send(OutputEnd(f"Cannot read {path.decode(errors='replace')} on {host}: {error.strerror}."))
                return
            if data or time.monotonic() - last_sent > _KEEP_ALIVE:
                link.send(OutputChunk(stream, data, cursors[stream]))
                await link.drain()
                last_sent, pause = time.monotonic(), _QUICKEST_POLL if data else pause
            more |= len(data) == CHUNK_BYTES
        if more:
            continue
        if last_pass:
            link.send(OutputEnd())
            return
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, _SLOWEST_POLL)


def _read(path: bytes, cursor: Cursor) -> tuple[bytes, Cursor]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return b"", cursor  # such as /dev/null
    offset = cursor.offset if status.st_ino == cursor.inode and status.st_size >= cursor.offset else 0
    with open(path, "rb", buffering=0) as file:
        data = os.pread(file.fileno(), CHUNK_BYTES, offset)
    return data, Cursor(status.st_ino, offset + len(data))


def clear_old_output(folder: str, running_jobs: set[int]) -> None:
    for path in Path(folder).glob("[0-9]*.*"):
        if time.time() - path.stat().st_mtime > KEEP_ATTACHED_OUTPUT and path.stem not in map(str, running_jobs):
            path.unlink()
