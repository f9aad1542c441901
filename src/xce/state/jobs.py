"""The jobs in memory. Most only wait, so they are kept packed, at a seventh of the size, and unpacked when asked for.

A job is packed again only when nobody holds it. So a caller sees a plain mapping of records that it may keep or change.
"""

import os
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import Raw, msgpack
from sortedcontainers import SortedList

from xce.model.job import Job
from xce.model.spec import JobSpec

UNPACKED = 5000  # the latest that were added or unpacked

_encoder, _decode = msgpack.Encoder(), msgpack.Decoder(Job).decode

Key = tuple[Any, ...]  # it ends with the job's id
Order = Callable[[Job], Key]


def by_name(job: Job) -> Key:
    return job.spec.name, job.id


def by_turn(job: Job) -> Key:
    return job.spec.queue, -job.spec.priority, *(job.spec.extras.turn or (job.id, 0)), job.id


@dataclass(slots=True)
class _Index:
    keys: "SortedList[Key]"
    unfiled: list[int]  # anybody's jobs that are older than the index, and have not been looked at


@dataclass(slots=True)
class Backlog:
    """What waits in one queue."""

    elements: int = 0
    held: int = 0  # of those
    slots: int = 0


class Jobs(Mapping[int, Job]):
    """By id, in the order in which they came."""

    def __init__(self) -> None:
        self._records: dict[int, Job | bytes] = {}
        self._unpacked: deque[int] = deque()  # oldest first; some have been removed since
        self._packed_backlogs: dict[str, Backlog] = {}
        self._indexes: dict[str, dict[Order, _Index]] = {}  # by user. Few users need one, so each is made on demand.
        self.of_each_user: Counter[str] = Counter()

    def __getitem__(self, number: int) -> Job:
        record = self._records[number]
        return record if type(record) is Job else self._unpack(record)

    def get(self, number: int) -> Job | None:  # type: ignore[override]
        record = self._records.get(number)
        return record if record is None or type(record) is Job else self._unpack(record)

    def __contains__(self, number: object) -> bool:
        return number in self._records

    def __iter__(self) -> Iterator[int]:
        return iter(self._records)

    def __reversed__(self) -> Iterator[int]:
        return reversed(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def add(self, job: Job) -> None:
        self._keep(job)
        self._file(job)

    def pop(self, number: int) -> Job:
        """No other job is packed to make room for it."""
        job = self._records.pop(number)
        if isinstance(job, bytes):
            _count(self._packed_backlogs, job := _decode(job), -1)
        self._unfile(job)
        return job

    def respecify(self, job: Job, spec: JobSpec) -> None:
        self._unfile(job)
        job.spec = spec
        self._file(job)

    def _file(self, job: Job) -> None:
        self.of_each_user[job.spec.user] += 1
        for order, index in self._indexes.get(job.spec.user, {}).items():
            index.keys.add(order(job))

    def _unfile(self, job: Job) -> None:
        self.of_each_user[job.spec.user] -= 1
        for order, index in self._indexes.get(job.spec.user, {}).items():
            index.keys.discard(order(job))

    def sort_some(self, user: str, order: Order, most: int) -> bool:
        """Does a part of what the first call of `in_order` would. Returns whether any is left."""
        indexes = self._indexes.setdefault(user, {})
        if order not in indexes:
            indexes[order] = _Index(SortedList(), list(self._records))
        keys, unfiled = indexes[order].keys, indexes[order].unfiled
        found = (order(job) for job in self.glance(unfiled[-most:], [user]) if job.spec.user == user)
        keys.update([key for key in found if key not in keys])
        del unfiled[-most:]
        return bool(unfiled)

    def in_order(self, user: str, order: Order, least: Key, beyond: Key, *, falling: bool = False) -> Iterator[Key]:
        """The keys of the user's jobs in that range."""
        self.sort_some(user, order, len(self._records))
        return self._indexes[user][order].keys.irange(least, beyond, inclusive=(True, False), reverse=falling)

    def _keep(self, job: Job) -> None:
        self._records[job.id] = job
        self._unpacked.append(job.id)
        for _ in range(min(len(self._unpacked) - UNPACKED, 2)):  # two, to make up for those that were held
            self._pack(self._unpacked.popleft())

    def _unpack(self, record: Any) -> Job:
        job = _decode(record)
        _count(self._packed_backlogs, job, -1)
        self._keep(job)
        return job

    def _pack(self, number: int) -> None:
        job = self._records.get(number)
        if not isinstance(job, Job):
            return
        buffer = bytearray()  # `encode` would leave spare room in each record
        _encoder.encode_into(job, buffer)
        _count(self._packed_backlogs, job, 1)
        self._records[number], remains = bytes(buffer), weakref.ref(job)
        del job
        if (held := remains()) is not None:
            _count(self._packed_backlogs, held, -1)
            self._records[number] = held
            self._unpacked.append(number)

    def peek(self, number: int) -> Job | None:
        """It leaves the job packed, so that is only to be read."""
        record = self._records.get(number)
        return _decode(record) if isinstance(record, bytes) else record

    def glance(self, numbers: Iterable[int] | None = None, mentioning: Sequence[str] = ()) -> Iterator[Job]:
        """A quick walk that leaves them packed, so they are only to be read. Unknown numbers are passed over.

        It may also pass over those that have none of these texts anywhere, such as in their name, user or queue.
        """
        text = os.path.commonprefix(list(mentioning)).encode()  # noqa: RUF071  they are not paths
        for record in self._records.values() if numbers is None else map(self._records.get, numbers):
            if isinstance(record, Job):
                yield record
            elif record is not None and record.find(text) >= 0:
                yield _decode(record)

    def encodable(self) -> Iterator[Job | Raw]:
        return (record if isinstance(record, Job) else Raw(record) for record in self._records.values())

    def backlogs(self) -> dict[str, Backlog]:
        """By queue."""
        found = {queue: replace(backlog) for queue, backlog in self._packed_backlogs.items()}
        for job in map(self._records.get, set(self._unpacked)):
            if isinstance(job, Job):
                _count(found, job, 1)
        return found


def _count(backlogs: dict[str, Backlog], job: Job, sign: int) -> None:
    if elements := sign * (job.pending.size + job.held.size):
        backlog = backlogs.get(job.spec.queue) or backlogs.setdefault(job.spec.queue, Backlog())
        backlog.elements += elements
        backlog.held += sign * job.held.size
        backlog.slots += elements * job.spec.total_slots
