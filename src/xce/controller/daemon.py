"""The controller's process: a TLS port for daemons and a local socket for commands."""

import asyncio
import logging
import os
from functools import partial
from pathlib import Path

import msgspec

from xce.controller import commands
from xce.controller.examiner import Examiner
from xce.controller.membership import Membership
from xce.controller.primary import Primary
from xce.controller.reception import Reception
from xce.controller.service import Service
from xce.controller.standby import Standby
from xce.home import Home
from xce.model import config_file, limits
from xce.model.address import format_address
from xce.model.facts import Configured
from xce.net import gateway, listen, tls, vitals
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import Examine, Redirect, ToController, ToWorker, Vouch
from xce.store.history import History
from xce.store.sqlite_log import SqliteLog

log = logging.getLogger(__name__)

STRANGERS_FRAME_BYTES = 4096
_decode_message = msgspec.msgpack.Decoder(ToController).decode


class ControllerDaemon:
    def __init__(self, home: Home, host: str, port: int) -> None:
        self._home, self._host, self._port = home, host, port
        self._owner, self._personal = Vouch(listen.user_name(os.geteuid()), os.geteuid()), home.cluster().personal
        self._tls, self._authority = tls.context(home, "controller", "local"), tls.Authority(home)
        self._dialer: Dialer[ToWorker] = Dialer(
            home, [], tls.context(home, "controller", "local", dialling=True), msgspec.msgpack.Decoder(ToWorker).decode
        )
        self._initial_config = config_file.parse(Path(home.initial_config).read_bytes(), home.initial_config)
        self._log, self._history = SqliteLog(home.state), History(os.path.join(home.state, "history.db"))
        self._standby = Standby(self._log, self._history)
        self._serving: Reception | None = None

    async def run(self) -> None:
        daemons = listen.bind(self._host, self._port)
        address = format_address(self._host, daemons.getsockname()[1])
        with daemons, self._home.registered("controller", address) as registration:
            local = listen.bind_local(self._home, registration)
            log.info("listening on %s", address)
            try:
                await race(
                    self._lead(address),
                    listen.serve(daemons, self._serve_daemon, self._tls),
                    listen.serve(local, self._serve_command),
                )
            finally:
                self._serving = None
                local.close()
                await self._history.close()
                await self._log.close()

    async def _lead(self, address: str) -> None:
        core = await self._standby.campaign(address)
        if core.state.position == 0:
            core.request(Configured("initial configuration", self._owner.user, self._initial_config))
        primary = Primary(core, self._log, self._history, self._standby.replayed_bytes)

        async def open_doors() -> None:
            await primary.leading.wait()
            membership = Membership(self._home, primary, self._authority)
            examiner = Examiner(self._home, primary, membership, self._dialer)
            self._serving = Reception(primary, Service(self._home, primary, address, membership, examiner), membership)
            log.info("primary for term %d, from entry %d", core.term, core.state.position)
            await race(self._serving.follow_membership(), examiner.raise_version())

        await race(primary.run(), open_doors())

    async def _serve_daemon(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = tls.identify(writer.get_extra_info("peercert"))
        largest_frame = STRANGERS_FRAME_BYTES if peer.role == tls.STRANGER else limits.FRAME_BYTES
        link: Link[ToController] = Link(reader, writer, _decode_message, largest_frame=largest_frame)
        handed_on = False
        try:
            first = await asyncio.wait_for(link.receive(), listen.HANDSHAKE_WITHIN)
            if isinstance(first, Examine) and peer.role == "controller":
                link.send(await vitals.measure(self._home, "controller", "local"))
            elif self._serving is None:
                link.send(Redirect(self._standby.primary))
            else:
                handed_on = await self._serving.receive(link, peer, first)
        except OSError as error:
            routine = peer.trusted and isinstance(error, ConnectionResetError)  # as after each command passed on
            level = logging.DEBUG if routine else logging.INFO
            log.log(level, "%s %s is gone: %s", peer.role, peer.name, str(error) or "it said nothing")
        finally:
            if not handed_on:
                link.close()

    async def _serve_command(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer, bytes, msgspec.json.encode)
        try:
            user = await listen.local_user(writer)
            if self._personal and user.uid != self._owner.uid:
                log.warning("refused a command of user %d", user.uid)
                link.send({"error": f"This cluster serves only {self._owner.user}.", "status": 1})
            elif serving := self._serving:
                who = partial(commands.caller, user, serving.primary.state, personal=self._personal)
                await commands.serve_requests(link, serving.service, who)
            elif (primary := self._standby.primary) and not await asyncio.to_thread(self._runs_here, primary):
                await gateway.forward(link, user, self._dialer, primary)
            else:
                await link.wait_for_more()
                link.send({"redirect": primary})
        except OSError as error:
            log.debug("a command is gone: %r", error)
        finally:
            link.close()

    def _runs_here(self, controller: str) -> bool:
        return any(daemon.name == controller for daemon in self._home.daemons())
