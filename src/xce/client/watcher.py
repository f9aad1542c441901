"""Following the jobs of an executor's futures, with one thread and one request however many there are."""

import threading
from collections import defaultdict
from concurrent.futures import Future
from typing import Any, TypeVar

from xce.client.client import cancel
from xce.client.connection import Connection
from xce.client.jobs import ENDED, Ref, rows
from xce.client.pool import Pool
from xce.client.records import job_of
from xce.client.results import Fetcher, settle, through_outage
from xce.model import limits
from xce.model.ranges import Span

T = TypeVar("T")
Element = tuple[int, int | None]

_TURN = 0.2  # how long a new job or a cancel may wait for the thread
_OF_INTEREST = ("started", "requeued", "ended")


class JobFuture(Future[T]):
    """It stays pending to `Future` while its job runs, so that `cancel` can still end that job."""

    started = False

    def running(self) -> bool:
        return self.started and not self.done()


class Watcher:
    """Events only say which jobs to look at. Its thread lives while there are jobs, and is no daemon."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._fetcher = pool, Fetcher(pool)
        self._changed = threading.Condition()
        self._futures: dict[int, dict[int | None, JobFuture[Any]]] = {}
        self._new: list[int] = []
        self._unwanted: list[Element] = []
        self._thread: threading.Thread | None = None

    def watch(self, job: int, futures: dict[int | None, JobFuture[Any]]) -> None:
        with self._changed:
            self._futures[job] = dict(futures)
            self._new.append(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="xce-watcher", daemon=False)
                self._thread.start()
        for index, future in futures.items():
            future.add_done_callback(lambda _, index=index: self._abandon(job, index))  # type: ignore[misc]

    def drain(self) -> None:
        """Waits until every job has ended, or has been cancelled."""
        with self._changed:
            self._changed.wait_for(lambda: self._thread is None)

    def _abandon(self, job: int, index: int | None) -> None:
        """A future that is done while its job is still watched was cancelled."""
        with self._changed:
            if self._take(job, index):
                self._unwanted.append((job, index))

    def _take(self, job: int, index: int | None) -> JobFuture[Any] | None:
        futures = self._futures.get(job, {})
        future = futures.pop(index, None)
        if not futures:
            self._futures.pop(job, None)
        return future

    def _run(self) -> None:
        place: object = "now"
        while True:
            with self._changed:
                if not (self._futures or self._unwanted):
                    self._thread = None
                    self._changed.notify_all()
                    return
                watched, new, unwanted = list(self._futures), self._new, self._unwanted
                self._new, self._unwanted = [], []
            try:
                place = self._turn(place, watched, new, unwanted)
            except Exception as error:  # noqa: BLE001  # each future passes it on
                self._fail_all(error)
                place = "now"

    def _turn(self, place: object, watched: list[int], new: list[int], unwanted: list[Element]) -> object:
        def turn(connection: Connection) -> object:
            cancel(connection, _refs(unwanted))
            if not watched:
                return place
            among = [(job, None) for job in watched] if len(watched) <= limits.TARGETS_PER_REQUEST else []
            page = connection.call("Events", after=place, jobs=among, seconds=0 if new else _TURN)
            # A new job is looked at after the place is fixed, so nothing that happens to it falls between the two.
            changed = [(job, index) for _, job, index, _, event, _ in page["events"] if event in _OF_INTEREST]
            self._look(connection, [*changed, *((job, None) for job in new)])
            return page["next"]

        return through_outage(self._pool, turn)

    def _look(self, connection: Connection, elements: list[Element]) -> None:
        with self._changed:
            refs = _refs([element for element in elements if element[0] in self._futures])
        for row in rows(connection, refs, each=True):
            with self._changed:
                if row["state"] in ENDED:
                    if future := self._take(row["id"], row["index"]):
                        self._fetcher.add(job_of(row), future)
                elif future := self._futures.get(row["id"], {}).get(row["index"]):
                    future.started = row["started_at"] is not None

    def _fail_all(self, error: Exception) -> None:
        with self._changed:
            jobs, self._futures = self._futures, {}
        for futures in jobs.values():
            for future in futures.values():
                settle(future, error=error)


def _refs(elements: list[Element]) -> list[Ref]:
    indices: dict[int, set[int | None]] = defaultdict(set)
    for job, index in elements:
        indices[job].add(index)
    return [(job, None if None in chosen else _spans(sorted(filter(None, chosen)))) for job, chosen in indices.items()]


def _spans(indices: list[int]) -> list[Span]:
    spans: list[Span] = []
    for index in indices:
        first = spans.pop()[0] if spans and spans[-1][1] == index - 1 else index
        spans.append((first, index, 1))
    return spans
