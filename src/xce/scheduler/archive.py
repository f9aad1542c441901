"""The folder that holds a recording: one writer at a time, within the limit. Every call here may block."""

import errno
import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from xce.model.envelope import TooNew
from xce.model.errors import Damaged, XceError
from xce.model.units import format_size
from xce.scheduler import recording
from xce.scheduler.recorder import Chunk


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock: int | None = None
        self._file: int | None = None
        self._sizes: dict[int, int] = {}  # by first round, oldest first
        self._current = 0
        self._total = 0

    def claim(self) -> int:
        """Becomes the folder's only writer, and returns the first round number that is unused."""
        self.release()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise XceError("another scheduler is recording there") from None
        self._sizes = {first: self._path(first).stat().st_size for first in recording.list_segments(self.folder)}
        self._total = sum(self._sizes.values())
        return self._round_after(max(self._sizes)) if self._sizes else 1

    def release(self) -> None:
        file, lock, self._file, self._lock = self._file, self._lock, None, None
        for descriptor in (lock, file):
            if descriptor is not None:
                os.close(descriptor)

    def write(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            _check_size(chunk)
            if chunk.opens is not None:
                self._begin(chunk.opens)
            while self._total + len(chunk.data) > chunk.limit and len(self._sizes) > 1:
                self._remove(next(iter(self._sizes)))
            self._append(chunk.data)

    def _begin(self, first_round: int) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)
        if first_round in self._sizes:
            self._remove(first_round)  # it held no whole round
        self._file = os.open(self._path(first_round), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._current, self._sizes[first_round] = first_round, 0

    def _append(self, data: bytes) -> None:
        if self._file is None:
            raise ValueError("a segment must begin with an opening")
        size = self._sizes[self._current]
        try:
            written = os.write(self._file, data)
            while written < len(data):
                written += os.write(self._file, data[written:])
        except OSError:
            # A full disk should leave no torn record, nor an empty file for each retry.
            if size:
                os.ftruncate(self._file, size)
            else:
                self._remove(self._current)
            raise
        if not os.fstat(self._file).st_nlink:
            raise OSError(errno.ENOENT, "its segment was deleted")
        self._sizes[self._current] += len(data)
        self._total += len(data)

    def _remove(self, first_round: int) -> None:
        self._path(first_round).unlink(missing_ok=True)
        self._total -= self._sizes.pop(first_round)

    def _round_after(self, first_round: int) -> int:
        path, frames = self._path(first_round), 0
        try:
            with path.open("rb") as file, suppress(recording.Torn):  # a round that was torn was never acted on
                recording.read_header(file, str(path))
                for _ in recording.read_frames(file, str(path)):
                    frames += 1
        except TooNew:
            raise  # or it would be deleted in its turn
        except Damaged:
            # Its rounds cannot be counted, but it has more bytes than rounds. It stays as it is.
            return first_round + self._sizes[first_round]
        return first_round + max(frames - 1, 0)

    def _path(self, first_round: int) -> Path:
        return recording.segment_path(self.folder, first_round)


def _check_size(chunk: Chunk) -> None:
    """The segment that is being written cannot be deleted, so it must stay within the limit by itself."""
    what, times = ("a round", 2) if chunk.opens is None else ("a snapshot of the cluster", 4)
    if len(chunk.data) * times > chunk.limit:
        size, enough = format_size(len(chunk.data)), format_size(1 << (len(chunk.data) * times).bit_length())
        raise XceError(f"{what} takes {size}, so recording_limit must be raised to {enough} or more")
