"""The controller's process: a TLS port for daemons and a local socket for commands."""

import asyncio
import itertools
import logging
import os
import pwd
import socket
import struct
from pathlib import Path

import msgspec

from xce.controller.checks import Caller
from xce.controller.outbox import Peer
from xce.controller.primary import Primary
from xce.controller.service import Service
from xce.controller.standby import Standby
from xce.home import Home, short_path
from xce.model import config_file
from xce.model.address import format_address
from xce.model.errors import BadInput, XceError
from xce.model.facts import Configured
from xce.net import tls
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import OutputOpened, Redirect, ToController
from xce.protocol.requests import Request
from xce.store.history import History
from xce.store.sqlite_log import SqliteLog

log = logging.getLogger(__name__)

FIRST_MESSAGE_WITHIN = 10
_decode_message = msgspec.msgpack.Decoder(ToController).decode
_decode_request = msgspec.json.Decoder(Request).decode


class ControllerDaemon:
    def __init__(self, home: Home, host: str, port: int) -> None:
        self._home, self._host, self._port = home, host, port
        self._owner = Caller(_user_name(os.geteuid()), os.geteuid(), home.cluster().personal)
        self._tls = tls.context(home, "controller", "local")
        self._initial_config = config_file.parse(Path(home.initial_config).read_bytes(), home.initial_config)
        self._log, self._history = SqliteLog(home.state), History(os.path.join(home.state, "history.db"))
        self._standby = Standby(self._log, self._history)
        self._serving: tuple[Primary, Service] | None = None
        self._peer_numbers = itertools.count(1)

    async def run(self) -> None:
        try:
            daemons = await asyncio.start_server(
                self._serve_daemon,
                self._host,
                self._port,
                ssl=self._tls,
                backlog=4096,
                ssl_handshake_timeout=FIRST_MESSAGE_WITHIN,
            )
        except OSError as error:
            raise XceError(f"Cannot listen on {format_address(self._host, self._port)}: {error.strerror}.") from None
        address = format_address(self._host, daemons.sockets[0].getsockname()[1])
        with self._home.registered("controller", address) as registration:
            listener = socket.socket(socket.AF_UNIX)
            with short_path(self._home.socket_name(registration)) as path:
                listener.bind(path)
            commands = await asyncio.start_server(self._serve_command, sock=listener, backlog=4096)
            log.info("listening on %s", address)
            try:
                await self._lead(address)
            finally:
                self._serving = None
                daemons.close()
                commands.close()
                await self._history.close()
                await self._log.close()

    async def _lead(self, address: str) -> None:
        core = await self._standby.campaign(address)
        if core.state.position == 0:
            core.request(Configured("initial configuration", self._owner.user, self._initial_config))
        primary = Primary(core, self._log, self._history, self._standby.replayed_bytes)

        async def open_doors() -> None:
            await primary.leading.wait()
            self._serving = primary, Service(primary, address)
            log.info("primary for term %d, from entry %d", core.term, core.state.position)
            await asyncio.Future()

        await race(primary.run(), open_doors())

    async def _serve_daemon(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link: Link[ToController] = Link(reader, writer, _decode_message)
        peer = Peer(next(self._peer_numbers), *tls.identify(writer.get_extra_info("peercert")))
        try:
            first = await asyncio.wait_for(link.receive(), FIRST_MESSAGE_WITHIN)
            if self._serving is None:
                link.send(Redirect(self._standby.primary))
            elif not isinstance(first, OutputOpened):
                await _converse(self._serving[0], peer, link, first)
            elif peer.role == "worker" and self._serving[1].output.opened(peer.name, first.token, link):
                return
        except OSError as error:
            log.info("%s %s is gone: %s", peer.role, peer.name, str(error) or "it said nothing")
        except asyncio.CancelledError:
            log.debug("%s %s is cut off by the shutdown", peer.role, peer.name)
        link.close()

    async def _serve_command(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer, bytes, msgspec.json.encode)
        credentials = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        try:
            if uid != self._owner.uid:
                log.warning("refused process %d of user %d", pid, uid)
                link.send({"error": f"This cluster serves only {self._owner.user}.", "status": 1})
                return
            while True:
                data = await link.receive()
                # A command sends nothing while it waits, so the second ends only if the command has gone.
                await race(self._reply(link, data), link.wait_for_more())
        except (OSError, asyncio.CancelledError) as error:
            log.debug("process %d is gone: %r", pid, error)
        finally:
            link.close()

    async def _reply(self, link: Link[bytes], data: bytes) -> None:
        if self._serving is None:
            link.send({"redirect": self._standby.primary})
            return
        try:
            try:
                request = _decode_request(data)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise BadInput(f"The controller cannot take this request: {error}.") from None
            link.send({"result": await self._serving[1].answer(request, self._owner, link)})
        except XceError as error:
            link.send({"error": str(error), "status": error.exit_status})


async def _converse(primary: Primary, peer: Peer, link: Link[ToController], first: ToController) -> None:
    primary.links[peer] = link
    try:
        messages = [first]
        while peer in primary.links:
            for message in messages:
                primary.core.receive(peer, message)
            primary.carry_out()
            messages = await link.receive_all()
    finally:
        primary.links.pop(peer, None)
        primary.core.closed(peer)
        primary.carry_out()


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)  # as in a container
