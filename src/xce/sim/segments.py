"""A recording as a series of segments, and the reader of those that the scheduler writes."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from msgspec import msgpack

from xce.model.decoding import UNDECODABLE
from xce.model.errors import BadInput, Damaged
from xce.scheduler import recording
from xce.scheduler.recording import Opening, Round, Torn

_openings, _rounds = msgpack.Decoder(Opening), msgpack.Decoder(Round)


class Gone(BadInput):
    """The scheduler deleted the segment to stay within its limit, after it was listed."""


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that a reader should know, though the replay goes on."""

    text: str


class Recording(ABC):
    """A segment is known by its first round. Whatever is wrong with one is `BadInput`, except a `Torn` tail."""

    name: str

    @abstractmethod
    def segments(self) -> list[int]: ...

    @abstractmethod
    def read_segment(self, segment: int) -> Iterator[Opening | Round]: ...

    @abstractmethod
    def time_of(self, segment: int) -> int: ...

    def source_of(self, segment: int) -> str:
        return self.name

    def span(self) -> tuple[int, int]:
        """The first and the last time that can be read. Damage is left for the replay that reaches it to report."""
        segments = self.segments()
        first = next((at for at in map(self._first_time, segments) if at is not None), None)
        last = next((at for at in map(self._last_time, reversed(segments)) if at is not None), None)
        if first is None or last is None:
            raise self.empty()
        return first, last

    def _first_time(self, segment: int) -> int | None:
        with suppress(Torn, BadInput):
            return self.time_of(segment)
        return None

    def _last_time(self, segment: int) -> int | None:
        at = None
        with suppress(Torn, BadInput):
            for record in self.read_segment(segment):
                at = record.at
        return at

    def empty(self) -> BadInput:
        return BadInput(f"{self.name} holds no whole round.")

    def segment_with_round(self, number: int) -> int:
        segments = self.segments()
        return segments[max(bisect_right(segments, number) - 1, 0)]

    def segment_with_time(self, at: int) -> int:
        def begins(index: int) -> int:
            """A segment with no time to read counts as part of the next, so that it misleads no search."""
            times = map(self._first_time, segments[index:])
            return next((time for time in times if time is not None), at + 1)

        segments = self.segments()
        return segments[max(bisect_right(range(len(segments)), at, key=begins) - 1, 0)]

    def read(self, start: int = 0) -> Iterator[Opening | Round | Notice]:
        """All from the first segment that begins at `start` or later, including what is added meanwhile."""
        torn: Torn | None = None
        expected: int | None = None
        while later := [segment for segment in self.segments() if segment >= start]:
            for segment in later:
                start = segment + 1
                try:
                    for record in self._read_or_point_past(segment):
                        if isinstance(record, Opening):
                            yield from _junction(record, expected, torn, self.source_of(segment))
                            torn, expected = None, record.round
                        else:
                            expected = record.round + 1
                        yield record
                except Torn as tear:
                    torn = tear
                except Gone as gone:
                    yield Notice(str(gone))
            if expected not in self.segments():
                break  # no segment has begun since the listing, or the last one grew after it was read
        if torn:
            yield Notice(f"{torn} It is still being written, or its writer crashed; all before that is whole.")

    def _read_or_point_past(self, segment: int) -> Iterator[Opening | Round]:
        try:
            yield from self.read_segment(segment)
        except BadInput as error:
            later = [each for each in self.segments() if each > segment]
            if isinstance(error, Gone) or not later:
                raise
            raise _damaged(error, later[0]) from None


def _junction(opening: Opening, expected: int | None, torn: Torn | None, source: str) -> Iterator[Notice]:
    if expected is not None and opening.round < expected:
        raise BadInput(f"{source} holds round {opening.round} a second time. Were two recordings mixed?")
    if torn and opening.cause == "rotation":  # then its writer went on, so no crash tore it
        raise _damaged(torn, opening.round)
    if torn:
        yield Notice(f"{torn} Its writer crashed; all before that is whole.")
    if expected is not None and opening.round > expected:
        yield Notice(f"Rounds {expected} to {opening.round - 1} are not in the recording.")


def _damaged(error: Exception, next_segment: int) -> BadInput:
    return BadInput(f"{error} To get past it, use -i and `goto {next_segment}`.")


class SegmentFolder(Recording):
    def __init__(self, folder: Path) -> None:
        self.name, self._folder = str(folder), folder

    def segments(self) -> list[int]:
        try:
            segments = recording.list_segments(self._folder)
        except OSError as error:
            raise unreadable(self.name, error) from None
        if not segments:
            raise BadInput(f"{self.name} is not a recording: it holds no segment, such as 000000000001.rec.")
        return segments

    def source_of(self, segment: int) -> str:
        return str(self._path(segment))

    def _path(self, segment: int) -> Path:
        return recording.segment_path(self._folder, segment)

    @contextmanager
    def _open(self, segment: int) -> Iterator[BinaryIO]:
        source = self.source_of(segment)
        try:
            with self._path(segment).open("rb") as file:
                yield file
        except FileNotFoundError:
            raise Gone(f"{source} was deleted before it could be read.") from None
        except OSError as error:
            raise unreadable(source, error) from None
        except Torn:
            raise
        except Damaged as error:
            raise BadInput(str(error)) from None

    def time_of(self, segment: int) -> int:
        with self._open(segment) as file:
            return self._read_header(file, segment)

    def _read_header(self, file: BinaryIO, segment: int) -> int:
        """Returns the segment's time."""
        source = self.source_of(segment)
        first_round, at = recording.read_header(file, source)
        if first_round != segment:
            raise BadInput(f"{source} begins at round {first_round}, judging from byte 0. Was it renamed or replaced?")
        return at

    def read_segment(self, segment: int) -> Iterator[Opening | Round]:
        source = self.source_of(segment)
        with self._open(segment) as file:
            self._read_header(file, segment)
            for position, body in recording.read_frames(file, source):
                yield _decode(position, body, source)

    def _last_time(self, segment: int) -> int | None:
        """Decodes only the last record."""
        last: deque[tuple[int, bytes]] = deque(maxlen=1)
        source = self.source_of(segment)
        with suppress(Torn, BadInput), self._open(segment) as file:
            self._read_header(file, segment)
            last.extend(recording.read_frames(file, source))
        return _decode(*last[0], source).at if last else None


class OneSegment(SegmentFolder):
    def __init__(self, path: Path, name: str) -> None:
        self.name, self._file = name, path
        try:
            with self._open(0) as file:
                self._first_round = recording.read_header(file, name)[0]
        except Torn as tear:
            raise BadInput(f"{tear} It holds no whole round.") from None

    def segments(self) -> list[int]:
        return [self._first_round]

    def source_of(self, segment: int) -> str:
        return self.name

    def _path(self, segment: int) -> Path:
        return self._file


def _decode(position: int, body: bytes, source: str) -> Opening | Round:
    try:
        return _openings.decode(body) if position == recording.HEADER_BYTES else _rounds.decode(body)
    except UNDECODABLE as error:
        raise BadInput(f"{source} cannot be read at byte {position}: {error}. Use the XCE that wrote it.") from None


def unreadable(name: object, error: OSError) -> BadInput:
    return BadInput(f"Cannot read the recording {name}: {error.strerror}.")
