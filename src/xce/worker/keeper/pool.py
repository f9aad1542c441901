"""The keeper's launchers, from the keeper's side."""

import logging
import os
import resource
import socket
import time
from dataclasses import dataclass, field

from msgspec import msgpack

from xce.net import inherited
from xce.protocol.framing import FrameDecoder
from xce.worker.keeper import procs
from xce.worker.keeper.folder import Folder, discard
from xce.worker.keeper.launcher import Launcher
from xce.worker.keeper.notes import Note

log = logging.getLogger(__name__)

IDLE_FOR = 30
_decode_note = msgpack.Decoder(Note).decode


@dataclass(slots=True, eq=False)
class Handle:
    identity: procs.Identity
    channel: socket.socket
    note_path: str
    note_descriptor: int
    note_inode: int
    frames: FrameDecoder = field(default_factory=FrameDecoder)
    idle_since: float = 0

    def read(self) -> list[Note] | None:
        """None once the launcher is gone."""
        try:
            data = self.channel.recv(1 << 16)
        except ConnectionResetError:
            return None
        return [_decode_note(body) for body in self.frames.feed(data)] if data else None

    def close(self) -> None:
        self.channel.close()
        os.close(self.note_descriptor)


class Pool:
    def __init__(self, folder: Folder, host: str) -> None:
        self.idle: list[Handle] = []  # the longest idle first
        self._folder, self._host = folder, host
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files[1], self._open_files[1]))

    def give_back(self, handle: Handle) -> None:
        handle.idle_since = time.monotonic()
        self.idle.append(handle)

    def overdue(self) -> list[Handle]:
        return [handle for handle in self.idle if time.monotonic() - handle.idle_since > IDLE_FOR]

    def fork(self) -> Handle:
        path = os.path.join(self._folder.notes, os.urandom(8).hex())
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                pid = os.fork()
                if pid == 0:
                    self._become_launcher(theirs, descriptor)
        except OSError:
            os.close(descriptor)
            discard(path)
            raise
        return Handle(procs.identify(pid) or (pid, 0), ours, path, descriptor, os.fstat(descriptor).st_ino)

    def _become_launcher(self, channel: socket.socket, note_descriptor: int) -> None:
        try:
            # It must hold neither the keeper's lock nor another launcher's channel.
            inherited.close_all_but(channel.fileno(), note_descriptor)
            resource.setrlimit(resource.RLIMIT_NOFILE, self._open_files)
            Launcher(channel, note_descriptor, self._folder, self._host).serve()
            os._exit(0)
        finally:
            log.exception("a launcher failed")
            os._exit(1)
