"""A launcher's note: how far its attempt has got. It is how a new keeper learns what the old one never heard."""

import logging
import os
from enum import IntEnum
from pathlib import Path

from msgspec import Struct, msgpack

from xce.model import envelope
from xce.model.attempt import Attempt
from xce.model.decoding import decoding
from xce.model.errors import Damaged
from xce.protocol.framing import frame
from xce.worker.keeper.observations import Exit
from xce.worker.keeper.procs import Identity

log = logging.getLogger(__name__)

NOTE = envelope.Format(b"XCENOTE\0", 1, "a launcher's note")


class Stage(IntEnum):
    ASSIGNED = 1  # certainly not started
    SPAWNING = 2
    RUNNING = 3
    EXITED = 4  # what it left behind is being killed
    OVER = 5


class Note(Struct, array_like=True, gc=False):
    attempt: Attempt
    boot_id: str
    launcher: Identity
    cgroups: tuple[str, ...]
    inode: int  # of its own file. A copy of the folder must not lay hands on the original's jobs.
    stage: Stage = Stage.ASSIGNED
    main: Identity | None = None
    exit: Exit | None = None
    server: Identity | None = None  # the process that takes launches
    spared_until: float = 0  # its post command has begun, and has this long even if the job is being stopped


def write_note(descriptor: int, note: Note) -> None:
    data, written = frame(NOTE.wrap(msgpack.encode(note))), 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], written)


def read_note(path: str) -> Note | None:
    """None if there is none to be had. A living launcher may be rewriting it, so a bad read is tried again."""
    for tries_left in (2, 1, 0):
        try:
            data = Path(path).read_bytes()
            if not data:
                return None
            with decoding(path):
                return msgpack.decode(NOTE.unwrap(data[4 : 4 + int.from_bytes(data[:4], "big")], path), type=Note)
        except envelope.TooNew:
            raise
        except (Damaged, OSError) as error:
            if not tries_left:
                log.warning("%s", error)
    return None
