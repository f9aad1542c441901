"""The format of a recording: a folder of segments, each named after its first round.

A segment is a header and then frames: one `Opening`, and a `Round` for each round that follows it.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct, msgpack

from xce.model import envelope
from xce.model.errors import Damaged
from xce.scheduler.core import Event, Memory
from xce.scheduler.decisions import Decision

SEGMENT = envelope.Format(b"XCEROUND", 1, "a recording of XCE's scheduler")

_START = struct.Struct(">QQ")  # the first round and its time, so that a search need not read a snapshot
HEADER_BYTES = len(SEGMENT.wrap(_START.pack(0, 0)))

# The size and checksum of the body, then a checksum of those: a damaged size must not pass for a torn tail.
_FRAME = struct.Struct(">III")

Cause = Literal[
    "start",  # the scheduler has just started
    "resync",  # it has taken a new snapshot from the controller, and forgotten its unconfirmed decisions
    "gap",  # rounds went by that could not be written
    "rotation",  # the last segment was full
]


class Opening(Struct, tag="opening"):
    """The scheduler as it was just before `round`."""

    round: int
    at: int
    cause: Cause
    xce_version: str
    memory: Memory


class Round(Struct, array_like=True, tag="round", gc=False):
    round: int
    at: int
    events: list[Event]
    decisions: list[Decision]


class Torn(Damaged):
    """The segment ends in the middle of a record, as after a crash or while it is being written."""


def segment_path(folder: Path, first_round: int) -> Path:
    return folder / f"{first_round:012}.rec"


def list_segments(folder: Path) -> list[int]:
    """The first round of each, ascending."""
    return sorted(int(name[:12]) for name in os.listdir(folder) if re.fullmatch(r"[0-9]{12}\.rec", name))


def encode_opening(opening: Opening) -> bytes:
    return SEGMENT.wrap(_START.pack(opening.round, opening.at)) + encode_frame(opening)


def encode_frame(record: Opening | Round) -> bytes:
    body = msgpack.encode(record)
    return _frame_head(len(body), zlib.crc32(body)) + body


def _frame_head(size: int, checksum: int) -> bytes:
    return _FRAME.pack(size, checksum, zlib.crc32((size << 32 | checksum).to_bytes(8, "big")))


def read_header(file: BinaryIO, source: str) -> tuple[int, int]:
    """The segment's first round and its time."""
    header = file.read(HEADER_BYTES)
    cut_short = len(header) < HEADER_BYTES and SEGMENT.magic.startswith(header[: len(SEGMENT.magic)])
    if cut_short or (not any(header) and _only_zeros_follow(file)):
        raise _torn(source, 0)
    first_round, at = _START.unpack(SEGMENT.unwrap(header, f"{source}, at byte 0,"))
    return first_round, at


def read_frames(file: BinaryIO, source: str) -> Iterator[tuple[int, bytes]]:
    """Each frame after the header, with its position."""
    position = HEADER_BYTES
    while head := file.read(_FRAME.size):
        if len(head) < _FRAME.size:
            raise _torn(source, position)
        size, checksum, _ = _FRAME.unpack(head)
        if head != _frame_head(size, checksum):
            raise _broken(file, head, source, position)
        body = file.read(size)
        if len(body) < size:
            raise _torn(source, position)
        if zlib.crc32(body) != checksum:
            raise _broken(file, body, source, position)
        yield position, body
        position += _FRAME.size + size


def _broken(file: BinaryIO, data: bytes, source: str, position: int) -> Damaged:
    # After a power cut a file can have its full length, with zeros where the last writes should be.
    if data.endswith(b"\0") and _only_zeros_follow(file):
        return _torn(source, position)
    return Damaged(f"{source} is damaged at byte {position}: a checksum does not match.")


def _torn(source: str, position: int) -> Torn:
    return Torn(f"{source} ends in a torn record at byte {position}.")


def _only_zeros_follow(file: BinaryIO) -> bool:
    return not any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 16), b""))
