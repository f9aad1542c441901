"""The spool: a journal of the keeper's records, in segments that each open with all that was live.

Its id vouches that "not in the spool" means "never started". So whenever a record may have been lost, the id changes.
"""

import logging
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec

from xce.home import write_durably
from xce.model import envelope
from xce.model.decoding import decoding
from xce.model.errors import Damaged
from xce.model.limits import MIB
from xce.protocol.framing import frame
from xce.worker.keeper.folder import discard
from xce.worker.keeper.records import Ledger, Record, Task, acknowledged_tasks, read_ledger

log = logging.getLogger(__name__)

BLOCK = envelope.Format(b"XCESPOOL", 1, "a block of XCE's spool")
SEGMENT_BYTES = 8 * MIB
_TRIAL_BYTES = MIB
_decode_records = msgspec.msgpack.Decoder(list[Record]).decode


class Spool:
    def __init__(self, folder: str) -> None:
        self.fault: str | None = None  # why the last write failed
        self._folder = Path(folder)
        self._id = uuid.uuid4().hex
        self._descriptor: int | None = None
        self._unwritten: list[Record] = []
        self._room = 0
        self._synced = True
        self._unremovable: set[Path] = set()
        self._damaged: Path | None = None  # it stays the newest until one replaces it, or an older one would count

    @property
    def id(self) -> str:
        """A copy of the folder is another spool."""
        return f"{self._id}-{self._folder.stat().st_ino}"

    def _segments(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.journal"))

    def recover(self) -> Ledger:
        records: list[Record] = []
        for newest in self._segments()[-1:]:
            try:
                blocks = _blocks(newest)
                with decoding(newest):
                    found_id = bytes(next(blocks)).decode()
                    for block in blocks:
                        records += _decode_records(block)
                self._id = found_id
            except envelope.TooNew:
                raise
            except Damaged as error:
                log.error("%s It is set aside, and jobs that it alone knew of count as lost.", error)
                self._damaged = newest
        ledger = read_ledger(records)
        if self._damaged is not None:  # a record that was lost may have said that these went on to start
            ledger.running = {attempt: task for attempt, task in ledger.running.items() if not task.in_prolog}
        self.rotate(ledger)
        return ledger

    def peek(self) -> Ledger:
        """What the spool holds now, read while its keeper may be writing."""
        return read_ledger(record for newest in self._segments()[-1:] for record in _readable_records(newest))

    def archive(self) -> Iterator[Task]:
        for segment in self._segments():
            yield from acknowledged_tasks(_readable_records(segment))

    def append(self, record: Record) -> None:
        self._unwritten.append(record)

    def flush(self) -> None:
        """Afterwards the records survive the keeper, though not yet a reboot. If not, `fault` says why."""
        records, self._unwritten = self._unwritten, []
        if not records or self._descriptor is None or self.fault:
            return
        data = frame(BLOCK.wrap(msgspec.msgpack.encode(records)))
        self._room -= len(data)
        self._synced = False
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._failed(error)

    def sync(self) -> None:
        if self._descriptor is not None and not self._synced:
            try:
                os.fdatasync(self._descriptor)
                self._synced = True
            except OSError as error:
                self._failed(error)

    def maintain(self, ledger: Ledger, keep_for: float) -> None:
        """A new segment also mends a fault, since the ledger has all that the failed writes had."""
        deleted = self._descriptor is not None and not os.fstat(self._descriptor).st_nlink
        if self.fault or deleted or self._room < 0:
            self.rotate(ledger)
        for old in self._segments()[:-1]:
            if old not in self._unremovable and time.time() - old.stat().st_mtime > keep_for and not discard(str(old)):
                self._unremovable.add(old)

    def rotate(self, ledger: Ledger) -> None:
        number = max((int(segment.stem) for segment in self._segments()), default=0) + 1
        path = str(self._folder / f"{number:012}.journal")
        opening = frame(BLOCK.wrap(self._id.encode())) + frame(BLOCK.wrap(msgspec.msgpack.encode(ledger.checkpoint())))
        try:
            self._folder.mkdir(0o700, exist_ok=True)
            write_durably(path, opening)
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            self._failed(error)
            return
        if self._damaged is not None:
            self._damaged.rename(self._damaged.with_suffix(f".damaged-{int(time.time())}"))
            self._damaged = None
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self.fault is not None:
            log.info("the spool in %s can be written again", self._folder)
        self._descriptor, self._room, self.fault, self._synced = (
            descriptor,
            max(SEGMENT_BYTES, len(opening)),
            None,
            True,
        )

    def trouble(self) -> str | None:
        """Why launches cannot count on its disk. A small write may succeed on a full one, so it tries a large one."""
        if self.fault is None:
            try:
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    file.write(os.urandom(_TRIAL_BYTES))
            except OSError as error:
                return error.strerror
        return self.fault

    def _failed(self, error: OSError) -> None:
        if self.fault is None:
            log.error("the spool in %s cannot be written: %s", self._folder, error.strerror)
        self.fault = error.strerror or str(error)


def _blocks(segment: Path) -> Iterator[memoryview]:
    data, offset = segment.read_bytes(), 0
    while True:
        end = offset + 4 + int.from_bytes(data[offset : offset + 4], "big")
        yield BLOCK.unwrap(data[offset + 4 : end], f"{segment} at byte {offset}")
        if (offset := end) >= len(data):
            return


def _readable_records(segment: Path) -> Iterator[Record]:
    try:
        blocks = _blocks(segment)
        next(blocks)
        for block in blocks:
            with decoding(segment):
                records = _decode_records(block)
            yield from records
    except Damaged as error:
        log.warning("%s The rest of it is passed over.", error)
