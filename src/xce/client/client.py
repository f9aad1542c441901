"""`xce.Client`."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from itertools import groupby
from typing import Any, Self, Unpack

from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, ENDED, OutputReader, Ref, await_end, batches, expand, row_place, rows
from xce.client.pool import Pool
from xce.client.records import Event, Job, State, job_of
from xce.client.submission import JobName, Options, Path, Word, prepare, to_ref
from xce.client.submitter import Submitter, send
from xce.home import Home
from xce.model import limits
from xce.model.errors import BadInput, XceError, suggest
from xce.model.ranges import format_ref

_LONGEST_WAIT = 5  # then it asks again, and so notices a primary that has hung


def find_home(home: Path | None) -> Home:
    return Home.find() if home is None else Home(os.path.expanduser(home))


class Client:
    """The cluster that the commands on this machine use, or the one in `home`. Threads may share a client.

    A job is named by its id, by a string such as "12[3]" or "12[1-5]", or by a `Job`.
    """

    def __init__(self, home: Path | None = None) -> None:
        self._pool = Pool(find_home(home))
        self._submitter = Submitter(self._pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for the submissions in flight, and closes the connections."""
        self._submitter.drain()
        self._pool.close()

    def submit(self, command: Sequence[Word], **options: Unpack[Options]) -> int:
        """Queues a job, and returns its id once it is durable."""
        (outcome,) = send(self._pool, [prepare(command, options)])
        if isinstance(outcome, XceError):
            raise outcome
        return outcome

    def submit_nowait(self, command: Sequence[Word], **options: Unpack[Options]) -> Future[int]:
        """Like `submit`, but many can be in flight and share a commit. The future gives the id, or the refusal."""
        return self._submitter.add(prepare(command, options))

    def jobs(
        self,
        *jobs: JobName,
        all: bool = False,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        state: State | Iterable[State] = (),
        queue: str | None = None,
        user: str | None = None,
    ) -> list[Job]:
        """A `Job` for each job or element. Ended ones need `all`, an id or an ended `state`."""
        states = [state] if isinstance(state, str) else list(state)
        for unknown in set(states).difference(ACTIVE, ENDED):
            raise BadInput(f"'{unknown}' is not a state. {suggest('', ACTIVE + ENDED)}")
        refs, given = list(map(to_ref, jobs)), {"name": name, "labels": labels, "queue": queue, "user": user}
        filters = {field: value for field, value in given.items() if value is not None}
        ended = all or bool(refs) or not set(states).isdisjoint(ENDED)
        with self._pool.connection() as connection:
            if not refs or filters:
                bounds = connection.call("Select", ended=ended, states=states, **filters)
                named = [ref for ref in refs if bisect_right(bounds, ref[0]) % 2]
                refs = named if refs else [(job, None) for job in expand(bounds)]
            return _list(connection, refs, states or (() if ended else ACTIVE))

    def wait(self, *jobs: JobName, timeout: float | None = None) -> list[Job]:
        """Returns their elements once all have ended, whether DONE or EXIT. After `timeout` seconds, TimeoutError."""
        refs = list(map(to_ref, jobs))
        with self._pool.connection() as connection:
            counts = await_end(connection, refs, timeout, _LONGEST_WAIT)
            unended = sum(counts[state] for state in ACTIVE)
            if not unended:
                return _list(connection, refs, ())
        raise TimeoutError(f"{unended:,} of {counts.total():,} have not ended")

    def cancel(self, *jobs: JobName, force: bool = False) -> int:
        """Returns how many jobs and elements it applied to, once that is committed. Ended ones are left as they are."""
        with self._pool.connection() as connection:
            return cancel(connection, map(to_ref, jobs), force=force)

    def logs(self, job: JobName, *, follow: bool = False) -> Iterator[bytes]:
        """The output of one job or element, in pieces, from its host. With `follow`, until it has ended."""
        number, spans = ref = to_ref(job)
        if spans and (len(spans) > 1 or spans[0][0] != spans[0][1]):
            raise BadInput(f"Name one element, and not {format_ref(ref)}.")
        return self._output(number, spans[0][0] if spans else None, follow)

    def _output(self, job: int, index: int | None, follow: bool) -> Iterator[bytes]:
        with self._pool.connection() as connection:
            yield from (data for _, data in OutputReader(connection, job, index, follow=follow) if data)

    def events(self, *jobs: int, after: str | None = None, follow: bool = True) -> Iterator[Event]:
        """The events of those jobs from their submission until all have ended, or of every job from now on.

        `after` is the cursor of the last event that was read, or "" for the cluster's first. Without `follow` it
        stops at the present.
        """
        refs = list(map(to_ref, jobs))
        if any(spans for _, spans in refs) or len(refs) > limits.TARGETS_PER_REQUEST:
            raise BadInput(f"Name up to {limits.TARGETS_PER_REQUEST:,} whole jobs, or none for the events of all.")
        place: object = "start" if refs or after == "" else "now"
        if after:
            if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", after)):  # a generation may be a time
                raise BadInput(f"'{after}' is not the cursor of an event.")
            place = int(match[1]), int(match[2])
        # Not left to the generator, or "now" would be whenever it is first read.
        return self._follow(refs, self._events(refs, place, 0), follow)

    def _events(self, refs: list[Ref], after: object, seconds: float) -> Any:
        with self._pool.connection() as connection:
            return connection.call("Events", jobs=refs, after=after, seconds=seconds)

    def _follow(self, refs: list[Ref], page: Any, follow: bool) -> Iterator[Event]:
        while True:
            for number, job, index, time, event, detail in page["events"]:
                moment, cursor = datetime.fromisoformat(time), f"{page['next'][0]}-{number}"
                yield Event(id=job, index=index, time=moment, event=event, detail=detail, cursor=cursor)
            if page["ended"] or not (follow or page["more"]):
                return
            page = self._events(refs, page["next"], _LONGEST_WAIT if follow else 0)


def _list(connection: Connection, refs: list[Ref], states: Sequence[str]) -> list[Job]:
    """In order of id and index, and each once."""
    ordered = sorted(rows(connection, refs, states, each=True), key=row_place)
    return [job_of(next(same)) for _, same in groupby(ordered, row_place)]


def cancel(connection: Connection, refs: Iterable[Ref], *, force: bool = False) -> int:
    action = "force-cancel" if force else "cancel"
    answers = [connection.write("Control", action=action, jobs=batch) for batch in batches(refs)]
    return sum(result["changed"] for answer in answers for result in answer["results"])
