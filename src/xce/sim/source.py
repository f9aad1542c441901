"""Reading a recording, whether a folder of segments, one segment or an export. It may still be growing."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xce.model.errors import BadInput
from xce.scheduler.recording import SEGMENT
from xce.sim.export import Export
from xce.sim.segments import OneSegment, Recording, SegmentFolder, unreadable

_START_BYTES = 64


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    if os.path.isdir(path):
        yield SegmentFolder(path)
    elif os.path.isfile(path):
        yield _from_file(path, str(path))
    else:
        with tempfile.NamedTemporaryFile() as copy:  # a pipe cannot be read twice
            try:
                with path.open("rb") as pipe:
                    start = pipe.read(_START_BYTES)
                    _reader_for(start, str(path))  # before the copy, because the pipe may never end
                    copy.write(start)
                    shutil.copyfileobj(pipe, copy)
                copy.flush()
            except OSError as error:
                raise unreadable(path, error) from None
            yield _from_file(Path(copy.name), str(path))


def _from_file(path: Path, name: str) -> Recording:
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise unreadable(name, error) from None
    return _reader_for(start, name)(path, name)


def is_recording(start: bytes) -> bool:
    return start.startswith(SEGMENT.magic) or start.decode("utf-8-sig", "replace").lstrip().startswith("{")


def _reader_for(start: bytes, name: str) -> type[OneSegment | Export]:
    if is_recording(start):
        return OneSegment if start.startswith(SEGMENT.magic) else Export
    raise BadInput(
        f"{name} is not a recording, judging from byte 0. Give a recording's folder, one of its .rec files, "
        "or the output of `xce sim export`, uncompressed and in UTF-8."
    )
