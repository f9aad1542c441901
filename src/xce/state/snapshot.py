"""The state as bytes. Jobs and blobs are in compressed pages, so a thread that decodes them never keeps the GIL."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from msgspec import Raw, Struct, msgpack

from xce.model import envelope, version
from xce.model.accounts import Accounts
from xce.model.attempt import Attempt, Run
from xce.model.config import Config
from xce.model.decoding import decoding
from xce.model.errors import Damaged
from xce.model.host import Host
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.members import Invitation, Member
from xce.model.outside_use import OutsideUse
from xce.model.tokens import Token
from xce.state.answers import Answers
from xce.state.cluster import State

SNAPSHOT = envelope.Format(b"XCESNAP\0", version.FACTS, "a snapshot of XCE's state")

T = TypeVar("T")

_PER_PAGE = 500


class JobPages(Struct, array_like=True):
    pages: list[bytes]

    @classmethod
    def of(cls, jobs: Iterable[Job | Raw]) -> "JobPages":
        return cls(_to_pages(jobs))

    def __iter__(self) -> Iterator[Job]:
        return _from_pages(self.pages, list[Job])


class Snapshot(Struct):
    position: int
    now: int
    term: int
    generation: int
    next_job: int
    skipped_jobs: IndexSet
    config: Config
    closed_queues: list[str]
    paused_queues: list[str]
    hosts: list[Host]
    jobs: JobPages
    runs: list[Run]
    answers: Answers
    blobs: list[bytes] | None  # None for a mirror
    invitations: dict[str, Invitation] = {}
    members: dict[str, Member] = {}
    tokens: dict[str, Token] = {}
    elections: int = 0
    rejoin_rounds: int = 0
    awaited_hosts: list[str] = []
    version: int = 1
    unix_groups: dict[str, tuple[str, ...]] = {}
    accounts: Accounts = {}
    outside_use: dict[str, OutsideUse] = {}
    scheduler_since: int = 0
    retired_controllers: list[str] = []
    ignored_outcomes: list[tuple[Attempt, str]] = []


def _to_pages(items: Iterable[object]) -> list[bytes]:
    rest = iter(items)
    return [zlib.compress(msgpack.encode(page), 1) for page in iter(lambda: list(islice(rest, _PER_PAGE)), [])]


def _from_pages(pages: list[bytes], kind: type[list[T]]) -> Iterator[T]:
    return (item for page in pages for item in msgpack.decode(zlib.decompress(page), type=kind))


def capture(state: State, *, for_mirror: bool = False) -> Snapshot:
    """It shares its records with the state, so encode it before the next `apply`."""
    return Snapshot(
        position=state.position,
        now=state.now,
        version=state.version,
        term=state.term,
        generation=state.generation,
        next_job=state.next_job,
        skipped_jobs=state.skipped_jobs,
        config=state.config,
        closed_queues=sorted(state.closed_queues),
        paused_queues=sorted(state.paused_queues),
        hosts=list(state.hosts.values()),
        jobs=JobPages.of(state.jobs.encodable()),
        runs=list(state.runs.values()),
        answers=state.answers,
        invitations=state.invitations,
        members=state.members,
        tokens=state.tokens,
        elections=state.elections,
        rejoin_rounds=state.rejoin_rounds,
        unix_groups=state.unix_groups,
        accounts=state.accounts,
        retired_controllers=sorted(state.retired_controllers),
        outside_use=state.outside_use,
        scheduler_since=state.scheduler_since,
        ignored_outcomes=sorted(state.ignored_outcomes),
        awaited_hosts=sorted(state.awaited_hosts),
        blobs=None if for_mirror or state.is_mirror else _to_pages(state.blobs.items()),
    )


def restore(snapshot: Snapshot) -> State:
    state = State(
        position=snapshot.position,
        now=snapshot.now,
        version=snapshot.version,
        term=snapshot.term,
        generation=snapshot.generation,
        next_job=snapshot.next_job,
        skipped_jobs=snapshot.skipped_jobs,
        config=snapshot.config,
        closed_queues=set(snapshot.closed_queues),
        paused_queues=set(snapshot.paused_queues),
        answers=snapshot.answers,
        invitations=snapshot.invitations,
        members=snapshot.members,
        tokens=dict(snapshot.tokens),
        elections=snapshot.elections,
        rejoin_rounds=snapshot.rejoin_rounds,
        unix_groups=snapshot.unix_groups,
        retired_controllers=set(snapshot.retired_controllers),
        outside_use=dict(snapshot.outside_use),
        scheduler_since=snapshot.scheduler_since,
        ignored_outcomes=set(snapshot.ignored_outcomes),
        awaited_hosts=set(snapshot.awaited_hosts),
        is_mirror=snapshot.blobs is None,
    )
    for host in snapshot.hosts:
        state.add_host(host)
    for name, blob in _from_pages(snapshot.blobs or [], list[tuple[str, bytes]]):
        state.blobs[name], state.blob_users[name] = blob, 0
    for job in snapshot.jobs:
        state.add_job(job, {})
    for run in snapshot.runs:
        state.add_run(run)
    state.accounts = snapshot.accounts  # last, because they count the runs already
    return state


def encode(state: State, *, for_mirror: bool = False) -> bytes:
    return SNAPSHOT.wrap(msgpack.encode(capture(state, for_mirror=for_mirror)), state.version)


def decode(data: bytes, source: str) -> State:
    try:
        with decoding(source):
            return restore(msgpack.decode(SNAPSHOT.unwrap(data, source), type=Snapshot))
    except LookupError as error:
        raise Damaged(f"{source} refers to something that it does not hold: {error}.") from error
