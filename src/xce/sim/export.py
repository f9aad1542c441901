"""A recording as JSON Lines: one object for each opening and each round."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import msgpack, structs

from xce.model.errors import BadInput, Damaged
from xce.scheduler.decisions import Decision
from xce.scheduler.recording import SEGMENT, Opening, Round, Torn
from xce.sim.plain import Misfit, from_plain, to_plain
from xce.sim.segments import Recording, unreadable


class EditedRound(Round):
    """A round whose decisions are no longer those that were exported."""

    exported: int  # their checksum


def checksum(decisions: list[Decision]) -> int:
    return zlib.crc32(msgpack.encode(decisions, order="deterministic"))


def export_line(record: Opening | Round) -> str:
    if isinstance(record, Opening):
        line = {"type": "opening", "format": SEGMENT.version} | to_plain(record)
    elif isinstance(record, EditedRound):
        line = to_plain(Round(*structs.astuple(record)[:-1])) | {"checksum": record.exported}
    else:
        line = to_plain(record) | {"checksum": checksum(record.decisions)}
    return json.dumps(line, separators=(",", ":"))  # ASCII, so that no job's name can steer a terminal


class Export(Recording):
    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path = name, path
        self._openings: dict[int, tuple[int, int, int]] = {}  # by first round: the time, offset and line number
        self._scanned = (0, 1)

    def segments(self) -> list[int]:
        for offset, number, line in self._lines(*self._scanned):
            self._scanned = offset, number  # the last line may yet grow
            if b'"opening"' in line or not self._openings:
                self._index(offset, number, line)
        if not self._openings:
            raise self.empty()
        return list(self._openings)

    def _index(self, offset: int, number: int, line: bytes) -> None:
        try:
            value = self._parse(number, line)
        except (Torn, BadInput):
            if self._openings:
                return  # the replay says so when it gets there, and the rounds before are still of use
            raise BadInput(f"{self.name}:{number}: {_NOT_AN_EXPORT}") from None
        first, at = value.get("round"), value.get("at")
        if value.get("type") == "opening" and isinstance(first, int) and isinstance(at, int):
            if not self._openings or first > next(reversed(self._openings)):
                self._openings[first] = at, offset, number
        elif not self._openings:
            if value.get("type") == "opening":
                self._record(number, value)  # it says what is wrong
            raise BadInput(f"{self.name}:{number}: {_NOT_AN_EXPORT}")

    def time_of(self, segment: int) -> int:
        return self._openings[segment][0]

    def read_segment(self, segment: int) -> Iterator[Opening | Round]:
        _, start, first_line = self._openings[segment]
        expected = segment
        for offset, number, line in self._lines(start, first_line):
            value = self._parse(number, line)
            if offset == start:
                yield self._record(number, value)
                continue
            if value.get("type") == "opening" and any(offset == known[1] for known in self._openings.values()):
                return
            record = self._record(number, value)
            if isinstance(record, Opening) and offset > self._scanned[0]:
                return  # it was added after the scan
            if record.round != expected or isinstance(record, Opening):
                raise BadInput(f"{self.name}:{number}: round {expected} should come here. Was a line removed or moved?")
            expected += 1
            yield record

    def _lines(self, offset: int, first_line: int) -> Iterator[tuple[int, int, bytes]]:
        try:
            with self._path.open("rb") as file:
                file.seek(offset)
                for number, line in enumerate(file, first_line):
                    if not line.isspace():
                        yield offset, number, line
                    offset += len(line)
        except OSError as error:
            raise unreadable(self.name, error) from None

    def _parse(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            value = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            if not line.endswith(b"\n"):
                raise Torn(f"{self.name} ends in a torn record at line {number}.") from None
            problem = f"{error.msg} at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            raise BadInput(f"{self.name}:{number}: this is not JSON: {problem}.") from None
        if not isinstance(value, dict):
            raise BadInput(f"{self.name}:{number}: each line must be one JSON object.")
        return value

    def _record(self, number: int, value: dict[str, Any]) -> Opening | Round:
        try:
            if value.get("type") == "opening":
                self._check_format(number, value)
                return from_plain(value, Opening)
            if value.get("type") != "round":
                raise Misfit("the type of a line must be 'opening' or 'round'")
            exported = value.pop("checksum", None)
            record = from_plain(value, Round)
            if exported is None or exported == checksum(record.decisions):
                return record
            return EditedRound(record.round, record.at, record.events, record.decisions, exported)
        except (Misfit, OverflowError, UnicodeError, RecursionError) as error:
            problem = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise BadInput(f"{self.name}:{number}: {problem}") from None

    def _check_format(self, number: int, value: dict[str, Any]) -> None:
        version = value.pop("format", SEGMENT.version)
        if not isinstance(version, int):
            raise BadInput(f"{self.name}:{number}: the format must be a whole number.")
        try:
            SEGMENT.check_version(version, f"{self.name}:{number}")
        except Damaged as error:
            raise BadInput(str(error)) from None


_NOT_AN_EXPORT = "this is not a recording. An export has one JSON object a line, and begins with an opening."
