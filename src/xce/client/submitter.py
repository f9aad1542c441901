"""Submissions in flight. A request takes whatever was queued during the last one, so that many share a commit."""

import logging
import os
import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from xce.client.connection import error_of
from xce.client.pool import Pool
from xce.client.submission import Submission
from xce.model import limits
from xce.model.errors import XceError

log = logging.getLogger("xce")

_QUEUED = 10_000  # past either, callers wait
_QUEUED_BYTES = 64 * limits.MIB
_REQUEST_BYTES = 4 * limits.MIB

_Entry = tuple[Submission, Future[int]]


class Submitter:
    """Its thread lives only while there is work, and is no daemon, so what is queued is sent before Python exits."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid, self._changed = os.getpid(), threading.Condition()
        self._queue: deque[_Entry] = deque()
        self._queued_bytes = 0
        self._thread: threading.Thread | None = None

    def _notice_fork(self) -> None:
        """The thread has stayed with the parent, which sends what was queued."""
        if self._pid != os.getpid():
            self._start_afresh()

    def add(self, submission: Submission) -> Future[int]:
        self._notice_fork()
        future: Future[int] = Future()
        with self._changed:
            if threading.current_thread() is not self._thread:  # a future's callback would wait for itself
                self._changed.wait_for(lambda: len(self._queue) < _QUEUED and self._queued_bytes < _QUEUED_BYTES)
            self._queue.append((submission, future))
            self._queued_bytes += submission.size
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="xce-submitter", daemon=False)
                self._thread.start()
        return future

    def drain(self) -> None:
        self._notice_fork()
        with self._changed:
            self._changed.wait_for(lambda: self._thread in (None, threading.current_thread()))

    def _run(self) -> None:
        while batch := self._take():
            if batch := [entry for entry in batch if entry[1].set_running_or_notify_cancel()]:
                self._send(batch)

    def _take(self) -> list[_Entry]:
        batch: list[_Entry] = []
        size = 0
        with self._changed:
            while self._queue and len(batch) < limits.SUBMISSIONS_PER_REQUEST:
                submission = self._queue[0][0]
                if batch and (
                    size + submission.size > _REQUEST_BYTES or submission.environment != batch[0][0].environment
                ):
                    break
                batch.append(self._queue.popleft())
                size += submission.size
            self._queued_bytes -= size
            if not batch:
                self._thread = None
            self._changed.notify_all()
        return batch

    def _send(self, batch: list[_Entry]) -> None:
        try:
            outcomes = send(self._pool, [submission for submission, _ in batch])
        except Exception as error:  # noqa: BLE001  # each future passes it on
            for _, future in batch:
                future.set_exception(error)
            return
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, XceError):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)


def send(pool: Pool, submissions: list[Submission]) -> list[int | XceError]:
    """Each one's id or refusal. They must share their environment."""
    with pool.connection() as connection:
        replies = connection.write(
            "SubmitMany",
            environment=[b"%s=%s" % variable for variable in submissions[0].environment],
            submissions=[each.request | {"op": "Submit", "key": str(n)} for n, each in enumerate(submissions)],
        )
    for warning in dict.fromkeys(reply["result"]["warning"] for reply in replies if "result" in reply):
        if warning:
            log.warning("%s", warning)
    return list(map(_outcome, replies))


def _outcome(reply: dict[str, Any]) -> int | XceError:
    if "error" in reply:
        return error_of(reply)
    return int(reply["result"]["results"][0]["job"])
