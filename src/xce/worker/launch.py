"""A worker's share in `xce launch`: passing on the connections that its jobs make, and those made to them."""

import asyncio
import logging
import os
import resource
import socket
import struct
import time
from collections.abc import Coroutine, Iterator
from typing import Any

from xce.home import remove_files, short_path
from xce.model.attempt import Attempt
from xce.net import listen
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.net.relaying import relay_tasks
from xce.protocol.daemons import Accepted, OpenPart, OutputOpened, ReachPart, Refused, Relayed, ToWorker
from xce.protocol.tasks import CallerGone, Over, Reach, decode, encode
from xce.worker.keeper import cgroups, procs
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.launcher import KNOCK
from xce.worker.keeper.notes import Note, Stage, read_note

log = logging.getLogger(__name__)

_KNOCK_FOR, _KNOCK_EVERY = 20, 0.02


class LaunchRelay:
    """Whatever goes wrong it hangs up, and `xce launch` connects again. Only `Over` makes that give up."""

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

    def _overload(self) -> Over | None:
        if len(self._streams) <= self._most:
            return None
        return Over(f"the worker of {self._host} carries {self._most} launches, all that its open files allow")

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = Link(reader, writer, bytes, bytes)
        try:
            await asyncio.wait([self._begin(self._outward(caller))])
        finally:
            caller.close()

    async def _outward(self, caller: Link[bytes]) -> None:
        credentials = caller.writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        reach = decode(await asyncio.wait_for(caller.receive(), listen.HANDSHAKE_WITHIN))
        if not (isinstance(reach, Reach) and isinstance(reach.host, str) and reach.host.isascii()):
            log.warning("refused a launch of user %d, which named no host", uid)
            return
        attempt = await asyncio.to_thread(attempt_of, pid, self._folder)
        if attempt is None:
            caller.send(encode(Over(f"this process belongs to no job on {self._host}")))
        elif refusal := self._overload():
            caller.send(encode(refusal))
        elif self._dialer.primary:
            primary = await self._dialer.connect(self._dialer.primary)
            try:
                primary.send(ReachPart(attempt, reach.host, uid))
                if isinstance(answer := await primary.receive(), Accepted):
                    await relay_tasks(caller, primary, last_words=[encode(CallerGone(sure=True))])
                elif isinstance(answer, Refused):
                    caller.send(encode(Over(answer.reason)))
            finally:
                primary.abort()

    async def _inward(self, order: OpenPart) -> None:
        primary = await self._dialer.connect(self._dialer.address)
        try:
            primary.send(OutputOpened(order.token))
            await asyncio.wait_for(primary.receive(), listen.HANDSHAKE_WITHIN)
            placeholder = self._overload() or await self._reach(order.attempt)
            if isinstance(placeholder, Over):
                primary.send(Relayed(encode(placeholder)))
                await _until_closed(primary)
                return
            try:
                await relay_tasks(placeholder, primary, last_words=[])
            finally:
                placeholder.close()
        finally:
            primary.abort()

    async def _reach(self, attempt: Attempt) -> Link[bytes] | Over:
        """On a job's first host nobody listens until its launcher is asked, so that other jobs pay nothing."""
        deadline = time.monotonic() + _KNOCK_FOR
        while True:
            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(False)
            try:
                with short_path(self._folder.task_socket(attempt)) as path:
                    connection.connect(path)
            except OSError as error:
                connection.close()
                if not isinstance(error, FileNotFoundError | ConnectionRefusedError):
                    raise
            else:
                return Link(*await asyncio.open_unix_connection(sock=connection), bytes, bytes)
            if problem := await asyncio.to_thread(_knock, attempt, self._folder):
                return Over(problem)
            if time.monotonic() >= deadline:
                return Over(f"the job's launcher does not answer; {self._folder.log} may say why")
            await asyncio.sleep(_KNOCK_EVERY)


async def _until_closed(link: Link[ToWorker]) -> None:
    while True:
        await link.receive()


def attempt_of(pid: int, folder: Folder) -> Attempt | None:
    """The attempt that a process belongs to, by the kernel's word."""
    lineage: list[procs.Process] = []
    while process := procs.look_up(lineage[-1].parent if lineage else pid):
        lineage.append(process)
    ancestors = {process.identity for process in lineage}
    for note in _notes(folder):
        if note.launcher in ancestors or note.main in ancestors or pid in cgroups.members(note.cgroups):
            return note.attempt
    return None


def _notes(folder: Folder) -> Iterator[Note]:
    boot_id = procs.boot_id()
    notes = (read_note(os.path.join(folder.notes, name)) for name in os.listdir(folder.notes))
    return (note for note in notes if note is not None and note.boot_id == boot_id)


def _knock(attempt: Attempt, folder: Folder) -> str | None:
    """Returns why that is of no use."""
    note = next((note for note in _notes(folder) if note.attempt == attempt), None)
    if note is None or note.stage >= Stage.EXITED:
        return "the job has ended there"
    if not procs.is_alive(note.launcher):
        return "the process that watched the job there was killed"
    procs.send([note.launcher[0]], KNOCK)
    return None
