"""Passing requests on to the primary, each with its token. They wait through a failover."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import msgspec

from xce.api import limits
from xce.api.errors import Refusal
from xce.model.errors import BadInput
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.net.shares import Lanes
from xce.protocol import requests
from xce.protocol.daemons import Accepted, Bearers, ToApi

log = logging.getLogger(__name__)

Reply = dict[str, Any]

_CALLS_AT_ONCE = 64  # and as many connections are kept, since a handshake costs the primary more than a request
_RETRY_EVERY = 0.05
_LAST = "result", "error", "redirect"
_STATUSES = {
    "bad_token": 401,
    "not_owner": 403,
    "not_operator": 403,
    "not_allowed": 403,
    "filtered": 403,
    "no_such_job": 404,
    "no_such_element": 404,
}
_FIELDS = {
    "no_such_queue": "queue",
    "no_default_queue": "queue",
    "queue_closed": "queue",
    "no_such_project": "project",
    "bad_time": "deadline",
    "key_reused": "Idempotency-Key",
    "bad_select": "select",
    "bad_dependency": "after",
}
_OPTIONS = {"slots": "cpus", "no_rerun": "rerun", "each_line": "items", "label": "labels", "resource": "resources"}


class Declined(Refusal):
    """By the controller. `subject` is what its `cause` is about, such as the job that does not exist."""

    def __init__(self, status: int, text: str, field: str | None, cause: str, subject: object) -> None:
        super().__init__(status, text, field)
        self.cause, self.subject = cause, str(subject)


class Relay:
    def __init__(self, dialer: Dialer[ToApi]) -> None:
        self._dialer = dialer
        self._idle: list[Link[Reply]] = []
        self._busy: set[Link[Reply]] = set()
        self._turn = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._lanes = Lanes()

    def hang_up(self) -> None:
        """For when the primary is lost, and may be frozen."""
        for link in (*self._idle, *self._busy):
            link.abort()
        self._idle.clear()

    async def call(self, secret: str, request: requests.Request, user: str | None = None) -> Any:
        deadline = time.monotonic() + limits.WRITE_PATIENCE
        lane = self._lanes.taking((user, isinstance(request, requests.Write)))
        async with lane, self._turn, aclosing(self.stream(secret, lambda: request, deadline)) as replies:
            return [reply async for reply in replies][-1]["result"]

    async def stream(
        self, secret: str, request: Callable[[], requests.Request], deadline: float = 0
    ) -> AsyncGenerator[Reply, None]:
        """Each reply, up to the result. A retry sends what `request` then gives."""
        deadline, in_doubt = deadline or time.monotonic() + limits.WRITE_PATIENCE, False
        while True:
            try:
                async with aclosing(self._exchange(secret, request())) as replies:
                    async for reply in replies:
                        if "redirect" in reply:
                            break
                        if "error" in reply:
                            raise _refusal(reply)
                        yield reply
                        if "result" in reply:
                            return
                        deadline = time.monotonic() + limits.WRITE_PATIENCE
            except OSError as error:
                log.debug("a request did not get through: %r", error)
                in_doubt |= isinstance(request(), requests.Write) and not isinstance(error, ConnectionRefusedError)
            if time.monotonic() >= deadline:
                doubt = " The request may still take effect." * in_doubt
                raise Refusal(503, f"Unavailable: no primary controller answered in {limits.WRITE_PATIENCE}s.{doubt}")
            await asyncio.sleep(_RETRY_EVERY)

    async def _exchange(self, secret: str, request: requests.Request) -> AsyncGenerator[Reply, None]:
        link = self._idle.pop() if self._idle else await self._connect()
        self._busy.add(link)
        try:
            link.send(secret)
            link.send(request)
            while (reply := await asyncio.wait_for(link.receive(), limits.WRITE_PATIENCE)).keys().isdisjoint(_LAST):
                yield reply
        except BaseException:
            link.abort()
            raise
        finally:
            self._busy.discard(link)
        if len(self._idle) < _CALLS_AT_ONCE:
            self._idle.append(link)
        else:
            link.close()
        yield reply

    async def _connect(self) -> Link[Reply]:
        if (primary := self._dialer.primary) is None:
            raise ConnectionRefusedError("there is no primary")
        link = await self._dialer.connect(primary)
        try:
            link.send(Bearers())
            accepted = isinstance(await asyncio.wait_for(link.receive(), limits.READ_PATIENCE), Accepted)
            if not accepted or primary != self._dialer.primary:
                raise ConnectionRefusedError("it has stepped down")
        except BaseException:
            link.abort()
            raise
        return link.recoded(msgspec.json.Decoder(Reply).decode, msgspec.json.encode)


def _refusal(reply: Reply) -> Refusal:
    text, cause = reply["error"], reply.get("cause") or ""
    status = _STATUSES.get(cause, 400 if reply["status"] == BadInput.exit_status else 409)
    if cause == "over_maximum":
        option = reply["subject"] if reply["subject"] in ("time", "hosts", "slots", "mem", "gpus") else "resources"
    else:  # the controller names an option as the command line does, and quotes a command that it suggests
        named = re.search(r"(?<!\S)--([a-z][a-z-]+)", re.sub("`xce [^`]*`", "", text))
        option = named[1].replace("-", "_") if named else None
    return Declined(status, text, _FIELDS.get(cause) or _OPTIONS.get(option, option), cause, reply.get("subject"))
