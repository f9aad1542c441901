"""Accepting connections: daemons over TLS, and commands on a local socket."""

import asyncio
import logging
import os
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from xce.home import Daemon, Home, short_path
from xce.model.users import user_name
from xce.net.link import Link
from xce.net.ports import BACKLOG
from xce.net.shares import Connections, TooManyConnections
from xce.protocol.daemons import Vouch
from xce.protocol.framing import ProtocolError

log = logging.getLogger(__name__)

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[Any, Any, None]]

HANDSHAKE_WITHIN = 10


def bind_local(home: Home, daemon: Daemon) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with short_path(home.socket_name(daemon)) as path:
        listener.bind(path)
        os.chmod(path, 0o600 if home.cluster().personal else 0o666)
    listener.listen(BACKLOG)
    return listener


async def serve(listener: socket.socket, handle: Handler, tls: ssl.SSLContext | None = None) -> None:
    """Not asyncio's own server, because that does not say why a handshake failed."""
    loop, conversations = asyncio.get_running_loop(), set[asyncio.Task[None]]()
    listener.setblocking(False)
    try:
        while True:
            try:
                connection, address = await loop.sock_accept(listener)
            except OSError as error:
                log.error("cannot accept a connection: %s", error)
                await asyncio.sleep(0.1)
                continue
            conversations.add(task := asyncio.create_task(_converse(connection, address, handle, tls)))
            task.add_done_callback(conversations.discard)
    finally:
        for task in conversations:
            task.cancel()


async def _converse(connection: socket.socket, address: Any, handle: Handler, tls: ssl.SSLContext | None) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    try:
        transport, _ = await loop.connect_accepted_socket(
            lambda: protocol,
            connection,
            ssl=tls,
            ssl_handshake_timeout=HANDSHAKE_WITHIN if tls else None,
        )
    except OSError as error:
        connection.close()
        why = getattr(error, "verify_message", None) or str(error) or "it hung up"
        log.warning("refused a connection from %s: %s", address and address[0], why)
        return
    await handle(reader, asyncio.StreamWriter(transport, protocol, reader, loop))


@asynccontextmanager
async def local_user(link: Link[bytes], connections: Connections) -> AsyncIterator[Vouch]:
    """Waits for the first request on a local socket, and gives who the kernel says sent it."""
    credentials = link.writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, uid, _ = struct.unpack("iII", credentials)
    with ExitStack() as held:
        try:
            held.enter_context(connections.holding(uid))  # at once, since a silent connection takes a file too
        except TooManyConnections as error:
            link.send({"error": str(error), "status": 1, "cause": "too_many_connections"})
            raise
        await _first_request(link, uid)
        yield Vouch(await asyncio.to_thread(user_name, uid), uid)  # the name may come from a directory server


async def _first_request(link: Link[bytes], uid: int) -> None:
    try:
        async with asyncio.timeout(HANDSHAKE_WITHIN):
            await link.wait_for_more()
    except (ProtocolError, TimeoutError) as error:
        log.warning("refused a command of user %d: %s", uid, str(error) or "it asked nothing")
        if isinstance(error, ProtocolError):
            link.send({"error": f"The request is refused: {error}.", "status": 2})
        raise
