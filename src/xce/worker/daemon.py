"""The worker's process."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import time

from msgspec import json, msgpack

from xce.home import Home, short_path, try_lock
from xce.model import limits, version
from xce.model.errors import XceError
from xce.model.host import HostInfo
from xce.model.units import seconds
from xce.net import gateway, listen, tls, vitals
from xce.net.dial import Dialer
from xce.net.enrolment import renew_forever
from xce.net.link import Link
from xce.net.runtime import race
from xce.net.shares import Connections
from xce.protocol import daemons
from xce.protocol.daemons import OpenOutput, OutputOpened, ToWorker
from xce.protocol.keeper import FromKeeper, Hello, Retire
from xce.worker import core, output
from xce.worker.keeper.folder import ALREADY_KEPT, Folder
from xce.worker.launch import LaunchRelay
from xce.worker.machine import measure_load
from xce.worker.probe import Prober

log = logging.getLogger(__name__)

_decode_keeper = msgpack.Decoder(FromKeeper).decode


class WorkerDaemon:
    def __init__(self, home: Home, name: str, info: HostInfo, controllers: list[str]) -> None:
        self._home, self._folder = home, Folder(os.path.join(home.workers, name))
        self._folder.create()
        if try_lock(self._folder.worker_lock) is None:
            raise XceError(f"A worker called {name} already runs in {home.path}. Give this one another --name.")
        self._core = core.Worker(name, info, os.getpid())
        self._dialer: Dialer[ToWorker] = Dialer(
            home, controllers, tls.context(home, "worker", name), msgpack.Decoder(ToWorker).decode
        )
        self._keeper: Link[FromKeeper] | None = None
        self._keeper_process: subprocess.Popen[bytes] | None = None
        self._primary: Link[ToWorker] | None = None
        self._streams: set[asyncio.Task[None]] = set()
        self._launches = LaunchRelay(self._folder, name, self._dialer)
        self._commands = Connections(limits.CONNECTIONS)
        self._prober = Prober(name, self._core.probed)

    async def run(self) -> None:
        with self._home.registered("worker", self._core.name) as registration:
            duties = [self._watch_load(), self._keep_keeper(), self._clear_old_output(), self._prober.run()]
            duties.append(self._launches.serve())
            if not tls.key_path(self._home).exists():  # or else a controller of this home takes the commands
                duties.append(renew_forever(self._home, "worker", self._core.name, self._dialer))
                duties.append(listen.serve(listen.bind_local(self._home, registration), self._serve_command))
            await race(*duties)

    async def _serve_command(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer, bytes, json.encode)
        try:
            async with listen.local_user(link, self._commands) as user:
                await gateway.forward(link, user, self._dialer)
        except OSError as error:
            log.debug("a command is gone: %r", error)
        finally:
            link.close()

    async def _keep_keeper(self) -> None:
        """The controller is dialled only while there is a keeper, so a new keeper means a new join."""
        while True:
            link = self._keeper = await self._reach_keeper()
            try:
                self._core.from_keeper(hello := await link.receive())
                # One that we started is kept: if the files were upgraded under us, each successor would differ too.
                if isinstance(hello, Hello) and hello.build != version.BUILD and self._keeper_process is None:
                    log.info("replacing the keeper, which runs release %s", hello.build[0])
                    link.send(Retire())
                    await self._listen_to_keeper(link)
                await race(self._listen_to_keeper(link), self._dialer.keep_connected(self._converse))
            except OSError as error:
                log.warning("keeper: %s", error)
            finally:
                link.abort()
                self._core.keeper_lost()
                self._core.drain()

    async def _reach_keeper(self) -> Link[FromKeeper]:
        while True:
            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(False)
            try:
                with short_path(self._folder.socket) as path:
                    connection.connect(path)
                return Link(*await asyncio.open_unix_connection(sock=connection), _decode_keeper)
            except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
                connection.close()
            await asyncio.to_thread(self._start_keeper)
            await asyncio.sleep(0.02)

    def _start_keeper(self) -> None:
        if self._keeper_process is not None:
            status = self._keeper_process.poll()
            if status is None:
                return
            if status > 0 and status != ALREADY_KEPT:
                with open(self._folder.log, errors="replace") as file:
                    last_words = "".join(file.readlines()[-1:]).strip()
                raise XceError(f"The keeper failed; {self._folder.log} ends: {last_words}")
        with open(self._folder.log, "ab") as file:
            self._keeper_process = subprocess.Popen(
                [sys.executable, "-m", "xce.worker.keeper", self._folder.path, self._core.name],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd="/",
                start_new_session=True,
            )

    async def _listen_to_keeper(self, link: Link[FromKeeper]) -> None:
        while True:
            for message in await link.receive_all():
                self._core.from_keeper(message)
            self._carry_out()

    async def _converse(self, link: Link[ToWorker]) -> None:
        self._primary = link
        self._core.connected(time.monotonic())
        try:
            await race(self._tick(), self._listen_to_primary(link))
        finally:
            self._primary = None
            self._core.disconnected()
            for stream in self._streams:
                stream.cancel()
            self._launches.cut_all()

    async def _listen_to_primary(self, link: Link[ToWorker]) -> None:
        while True:
            messages, now = await link.receive_all(), time.monotonic()
            for message in messages:
                self._core.from_primary(message, now)
                match message:
                    case daemons.Joined():
                        log.info("joined %s as %s, in term %d", self._dialer.address, self._core.name, message.term)
                    case daemons.Controllers(addresses):
                        await self._dialer.learn(addresses)
                    case daemons.Examine() if self._core.hello:
                        link.send(
                            await vitals.measure(self._home, "worker", self._core.name, self._core.hello.containment)
                        )
                    case daemons.Configure(config):
                        log.info("configured: a heartbeat every %s", config.heartbeat_interval)
                        self._prober.configure(config)
                    case daemons.OpenPart():
                        self._launches.open(message)
                    case daemons.OpenOutput() if len(self._streams) < output.STREAMS:
                        stream = asyncio.create_task(self._send_output(message))
                        self._streams.add(stream)
                        stream.add_done_callback(self._streams.discard)
            self._carry_out()

    async def _tick(self) -> None:
        while True:
            self._core.tick(time.monotonic())
            self._carry_out()
            await asyncio.sleep(min(0.1, seconds(self._core.config.heartbeat_interval) / 4))

    def _carry_out(self) -> None:
        ending: Exception | None = None
        for action in self._core.drain():
            match action:
                case core.ToPrimary(message) if self._primary is not None:
                    self._primary.send(message)
                case core.ToKeeper(order) if self._keeper is not None:
                    self._keeper.send(order)
                case core.HangUp(why):
                    ending = ConnectionAbortedError(why)
                case core.LeaveKeeper() if self._keeper is not None:
                    log.warning("the keeper does not answer, so this host stays away until it does or is killed")
                    self._keeper.abort()
                case core.Quit(why):
                    ending = XceError(f"The controller refused this worker: {why}.")
        if ending is not None:
            raise ending

    async def _send_output(self, order: OpenOutput) -> None:
        try:
            link = await self._dialer.connect(self._dialer.address)
            try:
                link.send(OutputOpened(order.token))
                sending = output.send_output(
                    link, order, self._folder.output, self._core.name, lambda: order.attempt in self._core.running
                )
                await race(sending, link.wait_for_more())
                await link.wait_for_more()  # the controller hangs up once it has read it all
            finally:
                link.abort()
        except OSError as error:
            log.debug("the output stream of attempt %s has ended: %r", order.attempt, error)

    async def _watch_load(self) -> None:
        while True:
            self._core.measured(measure_load())
            await asyncio.sleep(1)

    async def _clear_old_output(self) -> None:
        while True:
            await asyncio.sleep(600)
            await asyncio.to_thread(
                output.clear_old_output, self._folder.output, {attempt.job for attempt in self._core.running}
            )
