"""What holds for every connection and every reply."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h11
import msgspec
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from xce.api import limits, shapes
from xce.api.call import CUT_SHORT
from xce.api.listener import Door, host_of
from xce.model.address import is_loopback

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
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=limits.CONNECTIONS,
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
            headers = [(b"content-type", b"application/json")]
            await send_safely({"type": "http.response.start", "status": 403, "headers": headers})
            await send_safely({"type": "http.response.body", "body": msgspec.json.encode(error)})

    return handle
