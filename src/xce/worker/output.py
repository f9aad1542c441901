"""Sending a job's output files, and clearing away those that lie in the worker's own folder."""

import asyncio
import errno
import os
import stat
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from xce.home import remove_files
from xce.net.link import Link
from xce.protocol.daemons import Cursor, OpenOutput, OutputChunk, OutputEnd
from xce.worker.keeper import account
from xce.worker.keeper.folder import discard
from xce.worker.opening import open_as

STREAMS = 512  # past this, a reader is made to ask again
CHUNK_BYTES = 256 * 1024
KEEP_ATTACHED_OUTPUT = 24 * 3600
_QUICKEST_POLL, _SLOWEST_POLL, _KEEP_ALIVE = 0.005, 0.1, 1.0
# Not the event loop's own: a job's file system may hang, and the worker needs those to find the primary.
_readers = ThreadPoolExecutor(STREAMS, "output")


async def send_output(link: Link[Any], order: OpenOutput, folder: str, host: str, running: Callable[[], bool]) -> None:
    if order.discard:
        ours = (os.path.join(folder, os.fsdecode(path)) for path in order.paths if not os.path.isabs(path))
        await asyncio.wrap_future(_readers.submit(remove_files, *ours))
        link.send(OutputEnd())
        return
    files = [_File(path, order, folder) for path in order.paths]
    cursors, pause, last_sent = list(order.cursors), _QUICKEST_POLL, time.monotonic()
    while True:
        last_pass = not (order.follow and running())  # asked first, so that nothing written before the end is missed
        more = False
        for stream, file in enumerate(files):
            try:
                data, cursors[stream] = await asyncio.wrap_future(_readers.submit(file.read, cursors[stream]))
            except OSError as error:
                if not last_pass:
                    continue  # the job may be about to put it back
                link.send(OutputEnd(f"Cannot read {file.path.decode(errors='replace')} on {host}: {error.strerror}."))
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


class _File:
    """It is closed when the last reference goes, since a read may outlast a reader that has left."""

    def __init__(self, path: bytes, order: OpenOutput, folder: str) -> None:
        self.path = os.path.join(os.fsencode(folder), path)
        self._owner = (order.user, order.uid) if os.path.isabs(path) and order.uid != os.geteuid() else None
        self._descriptor: int | None = None

    def _open(self) -> int:
        owner = self._owner and account.look_up(*self._owner)
        if self._owner and owner is None:
            raise PermissionError(errno.EACCES, f"there is no user {self._owner[0]}")
        descriptor = open_as(self.path, owner or None)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def read(self, cursor: Cursor) -> tuple[bytes, Cursor]:
        if self._descriptor is None:
            self._descriptor = self._open()
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            return b"", cursor  # such as /dev/null
        offset = cursor.offset if status.st_ino == cursor.inode and status.st_size >= cursor.offset else 0
        if cursor.offset < 0:
            offset = max(status.st_size + cursor.offset, 0)
        data = os.pread(self._descriptor, CHUNK_BYTES, offset)
        return data, Cursor(status.st_ino, offset + len(data))


def clear_old_output(folder: str, running_jobs: set[int]) -> None:
    for path in Path(folder).glob("[0-9]*.*"):
        with suppress(FileNotFoundError):  # a result that was just discarded
            job = int(path.name.partition(".")[0])
            if time.time() - path.stat().st_mtime > KEEP_ATTACHED_OUTPUT and job not in running_jobs:
                discard(str(path))
