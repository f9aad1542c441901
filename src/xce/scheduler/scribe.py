"""Takes the recorder's chunks to the disk in a thread, so that a disk that fails or hangs stops only the recording."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from xce.model.errors import XceError
from xce.model.limits import MIB
from xce.scheduler.archive import Archive
from xce.scheduler.recorder import Recorder

T = TypeVar("T")

log = logging.getLogger(__name__)

PATIENCE = 2.0  # seconds that decisions wait for the disk, plus the time for their bytes at the slowest rate
SLOWEST_RATE = 10 * MIB
RETRY_AFTER = 1.0  # seconds, and as much for each MiB of snapshot: every retry encodes one


class Scribe:
    def __init__(self, archive: Archive, recorder: Recorder) -> None:
        self._archive, self._recorder = archive, recorder
        self._problem: str | None = None
        self._paused = asyncio.Event()
        self._writing: tuple[asyncio.Future[None], float] | None = None  # with its patience
        self._take_over_by: float | None = None
        # It stays short: behind a call that hangs, only a claim or a release can wait.
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._serve, name="recording", daemon=True).start()  # an executor's would delay exit

    @property
    def fault(self) -> str | None:
        if self._problem is None or not self._recorder.limit or self._recorder.taking_over:
            return None
        return f"Scheduling goes on, but is not being recorded in {self._archive.folder}: {self._problem}."

    async def start(self) -> None:
        await self._claim(PATIENCE)

    async def recover_forever(self) -> None:
        while True:
            await self._paused.wait()
            await asyncio.sleep(RETRY_AFTER * max(1, self._recorder.opening_bytes / MIB))
            self._paused.clear()
            if not (self._recorder.active or self._recorder.taking_over):
                await self._claim(None)

    async def _claim(self, patience: float | None) -> None:
        try:
            self._recorder.resume(await asyncio.wait_for(self._submit(self._archive.claim), patience))
        except (OSError, XceError) as error:
            self._fail(error)

    async def store(self) -> None:
        """When this returns, every round so far is in the file, or `fault` says why not. It may be cancelled."""
        await self._finish_writing()
        if chunks := self._recorder.drain():
            patience = PATIENCE + sum(len(chunk.data) for chunk in chunks) / SLOWEST_RATE
            self._writing = self._submit(partial(self._archive.write, chunks)), patience
            await self._finish_writing()
        if self._recorder.in_reserve:
            self._stand_down()
        elif self._recorder.taking_over:
            await self._take_over()

    def _stand_down(self) -> None:
        """The active scheduler may share this folder, and it is the one with rounds to record."""
        self._take_over_by = None
        if not self._recorder.taking_over:
            self._recorder.taking_over = True
            self._recorder.pause()
            self._writing = self._submit(self._archive.release), PATIENCE

    async def _take_over(self) -> None:
        """Tries once. The last scheduler may need a moment to let go, so rounds wait for that as for a slow disk."""
        self._take_over_by = self._take_over_by or time.monotonic() + PATIENCE
        await self._claim(PATIENCE)
        if self._recorder.active:
            self._problem = None
        self._recorder.taking_over = not self._recorder.active and time.monotonic() < self._take_over_by

    async def _finish_writing(self) -> None:
        if self._writing is None:
            return
        done, patience = self._writing
        await asyncio.wait([done], timeout=patience)  # unlike a plain await, it leaves `done` alone when cancelled
        self._writing = None
        try:
            if done.cancel():
                raise TimeoutError
            done.result()
        except (OSError, XceError) as error:
            self._fail(error)
            return
        if self._problem and self._recorder.active:
            self._problem = None
            log.info("recording again in %s", self._archive.folder)

    def _submit(self, call: Callable[[], T]) -> asyncio.Future[T]:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._calls.put((call, done))
        return done

    def _fail(self, error: OSError | XceError) -> None:
        problem = getattr(error, "strerror", None) or str(error) or "the disk does not answer"
        if problem != self._problem:
            log.warning("cannot record in %s: %s", self._archive.folder, problem)
        self._problem = problem
        self._recorder.pause()
        self._paused.set()

    def _serve(self) -> None:
        while True:
            call, done = self._calls.get()
            try:
                settle = partial(done.set_result, call())
            except Exception as error:  # noqa: BLE001 - the coroutine that waits raises it
                settle = partial(done.set_exception, error)
            with suppress(RuntimeError):  # the loop has closed: the process is exiting
                done.get_loop().call_soon_threadsafe(_unless_given_up, done, settle)


def _unless_given_up(done: asyncio.Future[Any], settle: Callable[[], None]) -> None:
    if not done.done():
        settle()
