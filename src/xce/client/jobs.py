"""Reading about jobs: the requests that take several pages or several tries."""

import binascii
import heapq
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from xce.client.connection import Connection
from xce.model import limits
from xce.model.errors import XceError
from xce.model.ranges import Ref as Ref
from xce.model.ranges import format_bounds, format_job

Row = dict[str, Any]

ACTIVE = ("PEND", "HELD", "RUN", "SUSP", "UNKNOWN")
ENDED = ("DONE", "EXIT")
_HOST_PATIENCE = 10


def batches(refs: Iterable[Ref]) -> Iterator[list[Ref]]:
    remaining = iter(refs)
    while batch := list(islice(remaining, limits.TARGETS_PER_REQUEST)):
        yield batch


def ref_of(job: int, index: int | None) -> Ref:
    """One element, or with no index the whole job."""
    return job, None if index is None else [(index, index, 1)]


def expand(bounds: Sequence[int]) -> Iterator[int]:
    return (number for start, stop in zip(bounds[::2], bounds[1::2], strict=True) for number in range(start, stop))


def rows(
    connection: Connection,
    refs: Iterable[Ref],
    states: Sequence[str] = (),
    *,
    each: bool,
    more: bool = False,
    brief: bool = False,
    missing: list[Ref] | None = None,
) -> Iterator[Row]:
    """In order of id and index. Unless `each` is set, elements that are alike share a row, which has `indices`.

    With `more` they have the fields of `state/details.py`. Given `missing`, unknown jobs go there and are no error.
    """
    wanted = {"states": states, "more": more, "brief": brief, "lenient": missing is not None}
    for batch in batches(refs):
        start = 0
        while batch:
            page = connection.call("ListJobs", jobs=batch, start=start, **wanted)
            if missing is not None:
                missing += map(tuple, page["missing"])
            found = sorted(page["rows"], key=row_place)
            if each:
                singles = (row for row in found if "indices" not in row)
                yield from heapq.merge(singles, *(_elements(row) for row in found if "indices" in row), key=row_place)
            else:
                yield from found
            finished, start = page["next"] or (len(batch), 0)
            batch = batch[finished:]


def row_name(row: Row) -> str:
    return format_job(row["id"], format_bounds(row["indices"], 3) if "indices" in row else row["index"])


def row_place(row: Row) -> tuple[int, int]:
    return row["id"], row["indices"][0] if "indices" in row else row["index"] or 0


def _elements(row: Row) -> Iterator[Row]:
    common = {key: value for key, value in row.items() if key != "indices"}
    return (common | {"index": index} for index in expand(row["indices"]))


def progress(connection: Connection, refs: list[Ref], timeout: float | None, every: float) -> Iterator[Counter[str]]:
    """The elements by state, again and again, until all have ended or the time is up."""
    deadline = None if timeout is None else time.monotonic() + timeout
    settled: Counter[str] = Counter()
    wait, every = 0.0, min(every, limits.SECONDS_PER_WAIT)
    while True:
        unsettled: Counter[str] = Counter()
        left = []
        for batch in batches(refs):
            for ref, counts in zip(batch, connection.call("Wait", jobs=batch, seconds=wait), strict=True):
                if counts.keys() <= set(ENDED):
                    settled.update(counts)
                else:
                    unsettled.update(counts)
                    left.append(ref)
            wait = 0
        yield settled + unsettled
        refs, wait = left, every if deadline is None else min(every, deadline - time.monotonic())
        if not refs or wait <= 0:
            return


def await_end(connection: Connection, refs: list[Ref], timeout: float | None = None, every: float = 30) -> Counter[str]:
    """The elements by state, once all have ended or the time is up."""
    return deque(progress(connection, refs, timeout, every), maxlen=1).pop()


def story_of(connection: Connection, ref: Ref) -> Iterator[Row]:
    after = 0
    while after is not None:
        page = connection.call("Story", job=ref, after=after)
        yield from page["events"]
        after = page["next"]


class OutputReader:
    """An element's output, across its attempts and any failover. After an interruption it goes on where it was."""

    def __init__(
        self,
        connection: Connection,
        job: int,
        index: int | None,
        *,
        follow: bool,
        cursors: list[Row] | None = None,
        result: str | None = None,
        patience: float | None = None,
    ) -> None:
        """Readers of one file share their `cursors`, so that none repeats what another has read.

        `patience` is for a host that is out of contact.
        """
        self._patience = patience or min(_HOST_PATIENCE, connection.patience)
        self._connection, self._name, self._follow = connection, format_job(job, index), follow
        self._request: dict[str, Any] = {"op": "Output", "job": ref_of(job, index), "follow": follow, "after": 0}
        self._request |= {"cursors": cursors or [{}, {}], "result": result}

    @property
    def found_an_attempt(self) -> bool:
        return bool(self._request["after"])

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Pairs of stream (0 is stdout) and data."""
        request, unreachable_since = self._request, None
        while True:
            for reply in self._connection.stream(request):
                if chunk := reply.get("chunk"):
                    request["cursors"][chunk["stream"]] = chunk["cursor"]
                    yield chunk["stream"], binascii.a2b_base64(chunk["data"])
            result = reply["result"]
            request["after"] = result["read"]
            finished = result["ended"] or not self._follow
            if "unreachable" not in result:
                unreachable_since = None
                if finished:
                    return
                continue
            unreachable_since = (unreachable_since or time.monotonic()) if finished else None
            if unreachable_since and time.monotonic() - unreachable_since > self._patience:
                raise XceError(
                    f"The output of job {self._name} is on {result['unreachable']}, which is out of contact. "
                    f"`xce jobs {self._name} --json` gives its path."
                )
            time.sleep(0.1)


def copy_output(output: OutputReader) -> None:
    for stream, data in output:
        with open((sys.stdout, sys.stderr)[stream].fileno(), "wb", closefd=False) as file:
            file.write(data)
