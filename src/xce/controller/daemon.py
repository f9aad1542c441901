"""The controller's process: a TLS port for daemons and a local socket for commands."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec

from xce.controller import commands, history_transfer
from xce.controller.core import Controller
from xce.controller.examiner import Examiner
from xce.controller.lobby import Lobby
from xce.controller.membership import Membership
from xce.controller.primary import Primary
from xce.controller.reception import Reception
from xce.controller.resource_probe import probe_resources
from xce.controller.service import Service
from xce.controller.standby import Standby
from xce.home import Daemon, Home, remove_files
from xce.model import config_file, limits
from xce.model.address import format_address
from xce.model.facts import Configured
from xce.model.users import user_name
from xce.net import gateway, listen, ports, tls, vitals
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.net.runtime import race
from xce.net.shares import Connections
from xce.protocol.daemons import (
    Controllers,
    Examine,
    Leading,
    Redirect,
    Refused,
    Seek,
    StandingBy,
    ToController,
    ToWorker,
    Vouch,
)
from xce.store import history_files, settings
from xce.store.history import History
from xce.store.log import Deposed

log = logging.getLogger(__name__)

STRANGERS_FRAME_BYTES = 4096
_decode_message = msgspec.msgpack.Decoder(ToController).decode


class ControllerDaemon:
    def __init__(self, home: Home, host: str, port: int) -> None:
        self._home, self._host, self._port = home, host, port
        self._owner, self._personal = Vouch(user_name(os.geteuid()), os.geteuid()), home.cluster().personal
        self._tls, self._authority = tls.context(home, "controller", "local"), tls.Authority(home)
        self._dialer: Dialer[ToWorker] = Dialer(
            home, [], tls.context(home, "controller", "local", dialling=True), msgspec.msgpack.Decoder(ToWorker).decode
        )
        self._initial_config = config_file.parse(Path(home.initial_config).read_bytes(), home.initial_config)
        self._log = settings.open_log(settings.load(home), home.cluster().id, home.state)
        shared = os.path.join(home.state, history_files.FIRST)
        self._history = History(history_files.claim(home.state) if self._log.replicated else shared)
        self._lobby, self._commands = Lobby(), Connections(limits.CONNECTIONS)
        self._standby = Standby(self._log, self._history, self._fill_gap, self._stand_by)
        self._serving: Reception | None = None
        self._served: set[asyncio.Task[Any]] = set()  # the conversations that end with the term

    async def run(self) -> None:
        daemons = ports.bind(self._host, self._port)
        address = format_address(self._host, daemons.getsockname()[1])
        with daemons, self._home.registered("controller", address) as registration:
            local = listen.bind_local(self._home, registration)
            log.info("listening on %s", address)
            duties = [
                self._take_turns(address),
                self._lobby.tell_workers(),
                listen.serve(daemons, self._serve_daemon, self._tls),
                listen.serve(local, self._serve_command),
            ]
            if self._log.replicated:
                duties.append(self._dialer.keep_connected(partial(self._report_to_primary, registration)))
            try:
                await race(*duties)
            finally:
                local.close()
                if self._log.replicated:
                    await self._log.resign()  # at once, since the history is its own
                await self._history.close()
                await self._log.close()

    async def _take_turns(self, address: str) -> None:
        while True:
            core = await self._standby.campaign(address)
            try:
                await self._lead(core, address)
            except Deposed as error:
                if not self._log.replicated:
                    raise  # its lock file was removed, and the history is now another's to write
                log.warning("term %d is over, and this is a standby again. %s", core.term, error)
                self._stand_by(Redirect(None, self._log.doubt()))
            finally:
                self._serving = None
                for conversation in self._served:
                    conversation.cancel()
            await self._log.resign()

    async def _lead(self, core: Controller, address: str) -> None:
        if core.state.position == 0:
            core.request(Configured("initial configuration", self._owner.user, self._initial_config))
        primary = Primary(core, self._log, self._history, self._standby.replayed_bytes)

        async def open_doors() -> None:
            await primary.leading.wait()
            membership = Membership(self._home, primary, self._authority)
            examiner = Examiner(self._home, primary, membership, self._dialer)
            service = Service(self._home, primary, address, membership, examiner)
            self._serving = Reception(primary, service, membership, self._commands)
            self._lobby.announce(Leading(core.state.generation, core.term))
            log.info("primary for term %d, from entry %d", core.term, core.state.position)
            await race(self._serving.follow_membership(), examiner.raise_version(), probe_resources(primary))

        async def give_way() -> None:
            """Cut off from etcd, it would otherwise keep this machine's commands waiting until it gave up."""
            await self._dialer.succeeded(Leading(core.state.generation, core.term))
            raise Deposed("Another controller has taken over.")

        try:
            await race(primary.run(), open_doors(), give_way())
        finally:
            self._standby.replayed_bytes = primary.bytes_since_snapshot

    def _stand_by(self, news: Redirect) -> None:
        self._dialer.hints = [news.primary] if news.primary else []
        self._lobby.announce(news)

    async def _fill_gap(self) -> None:
        if primary := await self._dialer.primary_within(2):
            self._stand_by(Redirect(primary, "It is fetching the history."))
        await history_transfer.fetch(self._history, self._dialer)

    async def _report_to_primary(self, me: Daemon, link: Link[ToWorker]) -> None:
        async def report() -> None:
            while True:
                news = self._lobby.news
                link.send(StandingBy(me.name, me.pid, news.problem if isinstance(news, Redirect) else None))
                await self._lobby.change()

        async def hear() -> None:
            while isinstance(message := await link.receive(), Controllers):
                await self._dialer.learn(message.addresses)
            raise ConnectionRefusedError(message.reason if isinstance(message, Refused) else "it has stepped down")

        await asyncio.to_thread(self._point_commands_at, self._dialer.address, me)
        await race(report(), hear())

    def _point_commands_at(self, primary: str, me: Daemon) -> None:
        """Commands on this machine then leave a controller that may be frozen."""
        best = next((daemon for daemon in self._home.daemons() if daemon[:2] == ("controller", primary)), me)
        draft = f"{self._home.best_socket}.{me.pid}.new"
        try:
            remove_files(draft)
            os.symlink(os.path.basename(self._home.socket_name(best)), draft)
            os.replace(draft, self._home.best_socket)
        except OSError as error:
            log.warning("%s cannot be written: %s", self._home.best_socket, error.strerror)

    @contextmanager
    def _within_the_term(self) -> Iterator[None]:
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._served.add(task)
        try:
            yield
        finally:
            self._served.remove(task)

    async def _serve_daemon(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = tls.identify(writer.get_extra_info("peercert"))
        largest_frame = STRANGERS_FRAME_BYTES if peer.role == tls.STRANGER else limits.FRAME_BYTES
        link: Link[ToController] = Link(reader, writer, _decode_message, largest_frame=largest_frame)
        handed_on = False
        try:
            first = await asyncio.wait_for(link.receive(), listen.HANDSHAKE_WITHIN)
            if isinstance(first, Seek) and peer.role != tls.STRANGER:
                first = await self._lobby.attend(link, peer.role)
            if isinstance(first, Examine) and peer.role == "controller":
                link.send(await vitals.measure(self._home, "controller", "local"))
            elif self._serving is None:
                link.send(self._lobby.news)
            else:
                with self._within_the_term():
                    handed_on = await self._serving.receive(link, peer, first)
        except OSError as error:
            routine = (peer.trusted or peer.role == "api") and isinstance(
                error, ConnectionResetError
            )  # as after each command passed on
            level = logging.DEBUG if routine else logging.INFO
            log.log(level, "%s %s is gone: %s", peer.role, peer.name, str(error) or "it said nothing")
        finally:
            if not handed_on:
                link.close()

    async def _serve_command(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer, bytes, msgspec.json.encode)
        try:
            async with listen.local_user(link, self._commands) as user:
                await self._serve_user(link, user)
        except OSError as error:
            log.debug("a command is gone: %r", error)
        finally:
            link.close()

    async def _serve_user(self, link: Link[bytes], user: Vouch) -> None:
        if self._personal and user.uid != self._owner.uid:
            log.warning("refused a command of user %d", user.uid)
            link.send({"error": f"This cluster serves only {self._owner.user}.", "status": 1})
        elif serving := self._serving:
            who = partial(commands.caller, user, serving.primary.state, personal=self._personal)
            with self._within_the_term():
                await commands.serve_requests(link, serving.service, who)
        elif self._log.replicated:
            await gateway.forward(link, user, self._dialer, for_anyone=True)
        else:
            await link.wait_for_more()
            news = self._lobby.news
            link.send({"redirect": news.primary if isinstance(news, Redirect) else None})
