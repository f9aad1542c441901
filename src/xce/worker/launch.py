"""A worker's share in `xce launch`: passing on the connections that its jobs make, and those made to them."""

import asyncio
import logging
import os
import resource
import socket
import struct
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import msgpack

from xce.home import remove_files, short_path
from xce.model.attempt import Attempt
from xce.net import listen
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import Accepted, OpenPart, OutputOpened, ReachPart, Refused, Relayed, ToWorker
from xce.protocol.tasks import CallerGone, Reach
from xce.worker.keeper import cgroups, procs
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.notes import read_note

log = logging.getLogger(__name__)


class LaunchRelay:
    """Whatever goes wrong it hangs up, and `xce launch` connects again. Only `Refused` makes that give up."""

    def __init__(self, folder: Folder, host: str, dialer: Dialer[ToWorker]) -> None:
        self._folder, self._host, self._dialer = folder, host, dialer
        self._streams: set[asyncio.Task[None]] = set()
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4  # each takes two files

    async def serve(self) -> None:
        remove_files(self._folder.launch_socket)
        with socket.socket(socket.AF_UNIX) as listener:
            with short_path(self._folder.launch_socket) as path:
                listener.bind(path)
                os.chmod(path, 0o666)
            listener.listen(socket.SOMAXCONN)
            await listen.serve(listener, self._accept)

    def cut_all(self) -> None:
        """The primary is lost, and may be frozen with these connections open."""
        for stream in self._streams:
            stream.cancel()

    def open(self, order: OpenPart) -> None:
        self._begin(self._inward(order))

    def _begin(self, relay: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def run() -> None:
            try:
                await relay
            except OSError as error:
                log.debug("a connection of `xce launch` has ended: %r", error)

        self._streams.add(stream := asyncio.create_task(run()))
        stream.add_done_callback(self._streams.discard)
        return stream

    def _overload(self) -> Refused | None:
        if len(self._streams) <= self._most:
            return None
        return Refused(f"the worker of {self._host} carries {self._most} launches, all that its open files allow", True)

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = Link(reader, writer, bytes, bytes)
        try:
            await asyncio.wait([self._begin(self._outward(caller))])
        finally:
            caller.close()

    async def _outward(self, caller: Link[bytes]) -> None:
        credentials = caller.writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        try:
            reach = msgpack.decode(await asyncio.wait_for(caller.receive(), listen.HANDSHAKE_WITHIN), type=Reach)
        except msgspec.DecodeError as error:
            log.warning("refused a launch of user %d: %s", uid, error)
            return
        attempt = await asyncio.to_thread(attempt_of, pid, self._folder)
        if attempt is None:
            caller.send(msgpack.encode(Refused(f"this process belongs to no job on {self._host}", final=True)))
        elif refusal := self._overload():
            caller.send(msgpack.encode(refusal))
        elif self._dialer.primary:
            primary = await self._dialer.connect(self._dialer.primary)
            try:
                primary.send(ReachPart(attempt, reach.host, uid))
                if isinstance(answer := await primary.receive(), Accepted):
                    await _join(caller, primary, last_words=[msgpack.encode(CallerGone())])
                elif isinstance(answer, Refused):
                    caller.send(msgpack.encode(answer))
            finally:
                primary.abort()

    async def _inward(self, order: OpenPart) -> None:
        primary = await self._dialer.connect(self._dialer.address)
        try:
            primary.send(OutputOpened(order.token))
            await asyncio.wait_for(primary.receive(), listen.HANDSHAKE_WITHIN)
            placeholder = self._overload() or await self._reach(order.attempt)
            if isinstance(placeholder, Refused):
                primary.send(Relayed(msgpack.encode(placeholder)))
                await _until_closed(primary)
                return
            try:
                await _join(placeholder, primary, last_words=[])
            finally:
                placeholder.close()
        finally:
            primary.abort()

    async def _reach(self, attempt: Attempt) -> Link[bytes] | Refused:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with short_path(self._folder.task_socket(attempt)) as path:
                connection.connect(path)
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                return Refused("the job has ended there", final=True)
            raise
        return Link(*await asyncio.open_unix_connection(sock=connection), bytes, bytes)


async def _join(local: Link[bytes], primary: Link[ToWorker], *, last_words: list[bytes]) -> None:
    async def upward() -> None:
        while True:
            try:
                data = await local.receive()
            except OSError:
                break
            primary.send(Relayed(data))
            await primary.drain()
        for data in (*last_words, b""):
            primary.send(Relayed(data))
        await asyncio.Future()  # the far end hangs up once it has had all of that

    async def downward() -> None:
        while isinstance(message := await primary.receive(), Relayed) and message.data:
            local.send(message.data)
            with suppress(OSError):  # `upward` notices too, and has a last word to say
                await local.drain()

    await race(upward(), downward())


async def _until_closed(link: Link[ToWorker]) -> None:
    while True:
        await link.receive()


def attempt_of(pid: int, folder: Folder) -> Attempt | None:
    """The attempt that a process belongs to, by the kernel's word."""
    lineage: list[procs.Process] = []
    while process := procs.look_up(lineage[-1].parent if lineage else pid):
        lineage.append(process)
    ancestors, boot_id = {process.identity for process in lineage}, procs.boot_id()
    for name in os.listdir(folder.notes):
        note = read_note(os.path.join(folder.notes, name))
        if note is None or note.boot_id != boot_id:
            continue
        if note.launcher in ancestors or note.main in ancestors or pid in cgroups.members(note.cgroups):
            return note.attempt
    return None
