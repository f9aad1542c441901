"""Bringing a job's output from its host to a command, on a connection of its own and at the reader's pace."""

import asyncio
import logging
from typing import Any, NamedTuple

from xce.controller.callbacks import Callbacks
from xce.controller.primary import Primary
from xce.model.attempt import Attempt
from xce.model.errors import XceError
from xce.model.job import Job
from xce.model.spec import output_paths, result_path
from xce.net.link import Link
from xce.protocol import requests
from xce.protocol.daemons import OpenOutput, OutputChunk, OutputEnd

log = logging.getLogger(__name__)

LONGEST_WAIT = 5  # then the command asks again, so that it notices a primary that has hung


class _Source(NamedTuple):
    attempt: Attempt
    host: str
    paths: tuple[bytes, bytes]


class OutputRelay:
    def __init__(self, primary: Primary, callbacks: Callbacks) -> None:
        self._primary, self._callbacks = primary, callbacks

    async def relay(self, job: Job, index: int, request: requests.Output, client: Link[Any]) -> object:
        """Sends the latest attempt that the client has not read. The result says which, and if more may come."""
        if request.follow:
            deadline = asyncio.get_running_loop().time() + LONGEST_WAIT
            await self._primary.until(
                job.id, lambda: job.has_ended(index) or bool(self._running(job, index, request.after)), deadline
            )
        ended = job.has_ended(index)
        source = self._running(job, index, request.after) or await self._ended(job, index, request.after)
        if source is None:
            return {"read": request.after, "ended": ended}
        try:
            await self._copy(job, source, request, client)
        except OSError as error:
            log.debug("the output of attempt %s was cut short: %r", source.attempt, error)
            return {"read": request.after, "ended": ended, "unreachable": source.host}
        return {"read": source.attempt.number, "ended": ended}

    def _running(self, job: Job, index: int, after: int) -> _Source | None:
        attempt = job.running.get(index)
        if attempt is None or attempt.number <= after:
            return None
        run = self._primary.state.runs[attempt]
        if run.started_at is None:
            return None  # a file of that name would be an old one
        host = run.allocation.host
        return _Source(attempt, host, output_paths(run.spec or job.spec, job.id, index, host))

    async def _ended(self, job: Job, index: int, after: int) -> _Source | None:
        ending = (await self._primary.history.endings([(job.id, index)])).get((job.id, index))
        if ending is None or ending.finding.started_at is None or ending.finding.attempt.number <= after:
            return None
        return _Source(ending.finding.attempt, ending.hosts[0], ending.outputs)

    async def _copy(self, job: Job, source: _Source, request: requests.Output, client: Link[Any]) -> None:
        patience, paths, spec = self._callbacks.patience, tuple(dict.fromkeys(source.paths)), job.spec
        if request.result:
            paths = (result_path(job.id, source.attempt.index, source.attempt.number),)
        cursors, discard = request.cursors[: len(paths)], request.result == "discard"
        worker = await self._callbacks.call(
            source.host,
            lambda token: OpenOutput(
                token, source.attempt, paths, cursors, request.follow, spec.user, spec.uid, discard
            ),
        )
        try:
            while isinstance(message := await asyncio.wait_for(worker.receive(), patience), OutputChunk):
                client.send({"chunk": {"stream": message.stream, "data": message.data, "cursor": message.cursor}})
                await client.drain()
        finally:
            worker.abort()
        if isinstance(message, OutputEnd) and message.problem:
            raise XceError(message.problem)
