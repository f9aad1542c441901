"""What holds for every connection and every reply."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from typing import Any, cast

import h11
import msgspec
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from xce.api import limits, shapes
from xce.api.call import CUT_SHORT, HELD, SEAT, Seat
from xce.api.listener import Door, host_of
from xce.model.address import is_loopback
from xce.model.units import format_size
from xce.net.shares import Connections

_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; object-src 'none'; frame-ancestors 'none'; base-uri 'none'; "
        b"form-action 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_SWEEP_EVERY = 1


class _Protocol(H11Protocol):
    stalled_for = 0

    def __init__(self, shared: Connections, **settings: Any) -> None:
        super().__init__(**settings)
        self._shared, self._seat, self._answering = shared, Seat(shared), 0
        self.app = self._answer

    async def _answer(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if max(len(self.connections), len(self.tasks)) > (most := self._shared.most):
            await _refuse(send, 503, shapes.Error(f"The server is at its limit of {most:,} connections.", None))
            return
        self._answering += 1
        try:
            async with AsyncExitStack() as held:
                scope |= {SEAT: self._seat, HELD: held}
                await self.config.loaded_app(scope, receive, send)
        finally:
            self._answering -= 1
            self._leave_when_over()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._leave_when_over()

    def _leave_when_over(self) -> None:
        """A request that its client gave up on still counts, or a script that retries could pile them up."""
        if not self._answering and self not in self.connections:
            self._seat.leave()

    def send_400_response(self, msg: str) -> None:
        if len(self.conn.trailing_data[0]) > limits.HEAD_BYTES:
            msg = f"The request's address and headers are larger than the limit of {format_size(limits.HEAD_BYTES)}."
        super().send_400_response(msg)

    @property
    def is_stalled(self) -> bool:
        """It has yet to send a whole request, or it takes nothing of the reply."""
        asking = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.flow.read_paused
        return asking or self.flow.write_paused or self.transport.is_closing()

    def on_response_complete(self) -> None:
        self.stalled_for = 0
        super().on_response_complete()

    def resume_writing(self) -> None:
        self.stalled_for = 0
        super().resume_writing()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `run_daemon` has them

    async def main_loop(self) -> None:
        while True:
            await self.on_tick(0)  # for the Date header
            await asyncio.sleep(_SWEEP_EVERY)
            for connection in list(self.server_state.connections):
                if isinstance(connection, _Protocol):
                    connection.stalled_for = connection.stalled_for + _SWEEP_EVERY if connection.is_stalled else 0
                    if connection.stalled_for > limits.STALL:
                        connection.transport.abort()


async def serve(app: Any, door: Door) -> None:
    config = uvicorn.Config(
        _guarded(app, door),
        interface="asgi3",
        http=cast("type[asyncio.Protocol]", partial(_Protocol, Connections(limits.CONNECTIONS))),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        h11_max_incomplete_event_size=limits.HEAD_BYTES,
        timeout_keep_alive=limits.STALL,
    )
    config.load()
    config.ssl = door.tls
    server = _Server(config)
    try:
        await server.serve([door.socket.dup()])
    finally:
        for connection in list(server.server_state.connections):
            connection.transport.abort()


def _guarded(app: Any, door: Door) -> Any:
    public_host = host_of(door.url)

    async def handle(scope: dict[str, Any], receive: Any, send: Any) -> None:
        task = asyncio.current_task()

        async def send_safely(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            if scope.get(CUT_SHORT) and task:
                task.cancel()
            else:
                await send(message)

        # A foreign page can point its own name at loopback. Under TLS the certificate stops that.
        host = host_of(f"http://{dict(scope['headers']).get(b'host', b'').decode('latin-1')}") or ""
        if door.tls or is_loopback(host) or host == public_host:
            with suppress(asyncio.CancelledError):  # uvicorn then closes the connection
                await app(scope, receive, send_safely)
        else:
            error = shapes.Error(f"This server is {door.url}. Behind a proxy, give `xce api` its --url.", "Host")
            await _refuse(send, 403, error)

    return handle


async def _refuse(send: Any, status: int, error: shapes.Error) -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close"), *_HEADERS]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode(error)})
