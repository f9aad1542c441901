"""Fetching the outcomes of functions from the hosts on which they ran."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from xce.client import call
from xce.client.connection import Connection, NoPrimary
from xce.client.jobs import OutputReader
from xce.client.pool import Pool
from xce.client.records import Job, JobFailed
from xce.model.errors import XceError

T = TypeVar("T")

log = logging.getLogger("xce")

_THREADS = 8
_DISCARD_OVER = 64 * 1024  # a smaller result is not worth a second connection to its host, which clears it in a day
_HOST_PATIENCE = 300
_LAST_WORDS = 2000


def through_outage(pool: Pool, request: Callable[[Connection], T]) -> T:
    """The jobs outlive any outage, so their futures wait it out. Only `xce down` ends the wait."""
    while True:
        try:
            with pool.connection() as connection:
                return request(connection)
        except NoPrimary as error:
            if pool.is_stopped():
                raise
            log.warning("%s Trying again.", error)


def settle(future: Future[Any], result: object = None, error: BaseException | None = None) -> None:
    with suppress(InvalidStateError):  # it was cancelled meanwhile
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)


class Fetcher:
    """Not a ThreadPoolExecutor, which takes no more work once the main thread has ended."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._queue: deque[tuple[Job, Future[Any]]] = deque()  # each is a future that the executor holds anyway
        self._threads = 0

    def add(self, job: Job, future: Future[Any]) -> None:
        with self._lock:
            self._queue.append((job, future))
            if self._threads < _THREADS:
                self._threads += 1
                threading.Thread(target=self._run, name="xce-fetcher", daemon=False).start()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                job, future = self._queue.popleft()
            try:
                if not future.cancelled():
                    settle(future, *self._outcome(job))
            except Exception as error:  # noqa: BLE001  # the future passes it on
                settle(future, error=error)

    def _outcome(self, job: Job) -> tuple[Any, BaseException | None]:
        where = f"job {job} on {job.hosts[0]}" if job.hosts else f"job {job}"
        if job.state == "DONE" or (job.reason, job.exit_code) == ("failed", call.RAISED):
            outcome = self._read(job, "read")
            if len(outcome) > _DISCARD_OVER:
                self._discard(job)
            if outcome:
                return call.unpack(outcome, where)
        ending = f"ended as {job.reason}: {job.detail}" if job.reason else "exited without a result"
        return None, JobFailed(f"J{where[1:]} {ending}.{self._last_words(job)}", job)

    def _read(self, job: Job, result: str) -> bytes:
        def read(connection: Connection) -> bytes:
            reader = OutputReader(connection, job.id, job.index, follow=False, result=result, patience=_HOST_PATIENCE)
            return b"".join(data for _, data in reader)

        return through_outage(self._pool, read)

    def _discard(self, job: Job) -> None:
        try:
            self._read(job, "discard")
        except XceError as error:
            log.warning("The result of job %s stays on its host for a day. %s", job, error)

    def _last_words(self, job: Job) -> str:
        if job.reason not in (None, "failed"):
            return ""
        tail = b""
        try:
            with self._pool.connection() as connection:
                for _, data in OutputReader(connection, job.id, job.index, follow=False):
                    tail = (tail + data)[-_LAST_WORDS:]
        except XceError as error:
            return f" {error}"
        return f" Its output ends:\n{tail.decode(errors='replace').rstrip()}" if tail else ""
