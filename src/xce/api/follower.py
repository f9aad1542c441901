"""Keeping the mirror current by pulling from the primary.

A read waits for a pull that began after it came, so it sees all that was committed before. Readers share pulls, and
the pause between two grows with the load, so the primary pays for at most a few a second however many clients poll.
"""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

from xce.api import limits
from xce.api.errors import Refusal
from xce.api.mirror import Mirror
from xce.home import remove_files
from xce.model.errors import XceError
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.protocol.daemons import (
    Behind,
    Changes,
    Controllers,
    Examine,
    Pull,
    Refused,
    Resync,
    SnapshotPart,
    ToApi,
    Vitals,
)
from xce.state import snapshot

log = logging.getLogger(__name__)

UNWATCHED_PAUSE = 1.0
LONGEST_PAUSE = 0.1  # while anybody reads
PAUSE_FOR_EACH = 0.005  # entry that a pull brought, and reader that it served
READINGS_EVERY = 1.0
OUT_OF_DATE_AFTER = 3.0
_RESYNC_PATIENCE = 600
_PAUSE_AFTER_REFUSAL = 1.0


class Follower:
    def __init__(
        self, mirror: Mirror, dialer: Dialer[ToApi], url: str, vitals: Callable[[], Awaitable[Vitals]]
    ) -> None:
        self._mirror, self._dialer, self._url, self._vitals = mirror, dialer, url, vitals
        self._begun = self._done = self._readers = self._watchers = 0
        self._wanted, self._pulled = asyncio.Event(), asyncio.Event()
        self._done_at = self._readings_at = -float("inf")
        self._problem: str | None = None

    @property
    def is_current(self) -> bool:
        return time.monotonic() - self._done_at < OUT_OF_DATE_AFTER

    async def catch_up(self, patience: float = limits.READ_PATIENCE) -> None:
        needed = self._begun + 1
        self._readers += 1
        self._wanted.set()
        try:
            async with asyncio.timeout(patience):
                while self._done < needed:
                    await self._pulled.wait()
        except TimeoutError:
            why = (self._problem or "It has not answered.") if self._dialer.primary else self._dialer.why_no_primary
            raise Refusal(
                503, f"Unavailable: the API server is out of step with the primary controller. {why}"
            ) from None

    async def change(self, position: int, patience: float) -> None:
        """Waits until the mirror has left that position, or the time is up."""
        self._watchers += 1
        self._wanted.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    while self._mirror.state.position == position:
                        await self._pulled.wait()
        finally:
            self._watchers -= 1

    async def converse(self, link: Link[ToApi]) -> None:
        mirror, flushed_at, self._readings_at = self._mirror, 0.0, -float("inf")
        try:
            while True:
                readers, self._readers = self._readers, 0
                self._wanted.clear()
                entries = await self._pull(link, read=bool(readers))
                if entries and time.monotonic() - flushed_at >= UNWATCHED_PAUSE:
                    await mirror.archive.flush()
                    flushed_at = time.monotonic()
                await asyncio.sleep(pause := min(PAUSE_FOR_EACH * (entries + readers), LONGEST_PAUSE))
                if not self._readers:
                    await self._rest(pause)
        finally:
            self._done_at = -float("inf")
            self._readers += 1  # any that this left waiting

    async def _rest(self, rested: float) -> None:
        """Until a reader comes. Watchers are served at intervals."""
        began = time.monotonic() - rested
        while not self._readers:
            self._wanted.clear()
            left = began + (LONGEST_PAUSE if self._watchers else UNWATCHED_PAUSE) - time.monotonic()
            try:
                await asyncio.wait_for(self._wanted.wait(), left)
            except TimeoutError:
                return

    async def _pull(self, link: Link[ToApi], *, read: bool) -> int:
        mirror = self._mirror
        while True:
            self._begun += 1
            state, began = mirror.state, time.monotonic()
            wants_readings = (read and began - self._readings_at >= READINGS_EVERY) or not self.is_current
            link.send(Pull(state.generation, state.position, wants_readings, self._url, os.getpid()))
            if isinstance(answer := await self._receive(link, state.config.silence_limit), Changes):
                break
            await self._resync(link)
        await mirror.apply(answer.entries)
        if answer.readings:
            mirror.take(answer.readings)
            self._readings_at = began
        if not self.is_current:
            log.info("following %s", self._dialer.address)
        self._done, self._done_at, self._problem = self._begun, time.monotonic(), None
        self._pulled.set()
        self._pulled = asyncio.Event()
        return len(answer.entries)

    async def _receive(self, link: Link[ToApi], patience: float) -> Changes | Behind | SnapshotPart:
        while True:
            match message := await asyncio.wait_for(link.receive(), patience):
                case Changes() | Behind() | SnapshotPart():
                    return message
                case Controllers():
                    await self._dialer.learn(message.addresses)
                case Examine():
                    link.send(await self._vitals())
                case Refused(reason, True):
                    raise XceError(f"The controller refused this API server: {reason}.")
                case Refused(reason):
                    self._problem = f"{reason}."
                    await asyncio.sleep(_PAUSE_AFTER_REFUSAL)
                    raise ConnectionRefusedError(reason)
                case _:
                    raise ConnectionRefusedError("it has stepped down")

    async def _resync(self, link: Link[ToApi]) -> None:
        self._problem = "It is copying the state and the history."
        data, draft = BytesIO(), f"{self._mirror.archive.path}.excerpt"
        link.send(Resync(*await self._mirror.archive.extent()))
        try:
            await self._download(link, data)
            with await asyncio.to_thread(open, draft, "wb") as file:
                await self._download(link, file)
            state = await asyncio.to_thread(snapshot.decode, data.getvalue(), "the primary's snapshot")
            await self._mirror.replace(state, draft)
        finally:
            await asyncio.to_thread(remove_files, draft)
        log.info("took a snapshot at entry %d", state.position)

    async def _download(self, link: Link[ToApi], file: BinaryIO) -> None:
        while isinstance(part := await self._receive(link, _RESYNC_PATIENCE), SnapshotPart):
            await asyncio.to_thread(file.write, part.data)
            if part.last:
                return
        raise ConnectionAbortedError("its snapshot was cut short")
