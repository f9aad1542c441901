"""Ended jobs and attempts, and every job's story. It is derived from the log, which is trimmed only behind it."""

import asyncio
import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec
from msgspec import msgpack

from xce.model import limits
from xce.model.attempt import Ending
from xce.model.envelope import require_format
from xce.model.job import Job, JobState
from xce.model.spec import Blobs
from xce.protocol.requests import Select
from xce.state.cluster import State
from xce.state.effects import AttemptEnded, Effects, JobEnded, JobEvent, StintEnded
from xce.store.database import Database
from xce.store.log import Unavailable

T = TypeVar("T")
Row = tuple[Any, ...]
Fill = Callable[[sqlite3.Connection, str], None]  # makes a database at that path

FORMAT = 1
STORY_PAGE = 2000
STINTS_PAGE = 5000

_SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (only INTEGER PRIMARY KEY, generation INTEGER NOT NULL, position INTEGER NOT NULL);
INSERT OR IGNORE INTO progress VALUES (1, 1, 0);
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY, name TEXT, user TEXT, queue TEXT, any_done INTEGER, any_exit INTEGER,
    submitted INTEGER, ended INTEGER, project TEXT, labels TEXT, record BLOB
);
CREATE INDEX IF NOT EXISTS jobs_by_name ON jobs (name);
CREATE INDEX IF NOT EXISTS jobs_by_time ON jobs (submitted);
CREATE INDEX IF NOT EXISTS jobs_by_end ON jobs (ended);
CREATE TABLE IF NOT EXISTS stints (
    job INTEGER, element INTEGER, generation INTEGER, number INTEGER, ready INTEGER, ended INTEGER, json TEXT,
    PRIMARY KEY (job, element, generation, number)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS stints_by_end ON stints (ended);
CREATE TABLE IF NOT EXISTS endings (
    job INTEGER, element INTEGER, record BLOB, PRIMARY KEY (job, element)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS events (job INTEGER, element INTEGER, at INTEGER, event TEXT, detail TEXT);
CREATE INDEX IF NOT EXISTS events_by_job ON events (job);
CREATE TABLE IF NOT EXISTS blobs (hash TEXT PRIMARY KEY, data BLOB)
"""
# The thread gives up the GIL for each statement, and waits to get it back. But SQLite before 3.32 takes 999 values.
_ROWS_PER_STATEMENT = 128
_decode_job = msgpack.Decoder(Job).decode
_decode_ending = msgpack.Decoder(Ending).decode


class Progress(NamedTuple):
    """How far a history or a state has come. A restore may take the position back, but never the generation."""

    generation: int
    position: int

    @classmethod
    def of(cls, state: State) -> "Progress":
        return cls(state.generation, state.position)

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Progress":
        return cls(*db.execute("SELECT generation, position FROM progress").fetchone())


@dataclass(slots=True)
class _Batch:
    progress: Progress | None = None
    jobs: list[Row] = field(default_factory=list)
    endings: list[Row] = field(default_factory=list)
    stints: list[Row] = field(default_factory=list)
    events: list[Row] = field(default_factory=list)
    blobs: Blobs = field(default_factory=dict)


class History:
    """A read sees all that was added before it was called, and nothing added later."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._database = Database(path, FORMAT, _SCHEMA)
        self._copying = threading.Lock()
        self._batch = _Batch()
        self._unwritten: list[_Batch] = []  # the thread's; it keeps what it could not write
        self._events_added = self._events_written = 0

    @property
    def backlog(self) -> int:
        return self._events_added - self._events_written

    def add(self, state: State, effects: Effects) -> None:
        """Takes the effects of the entry that brought the state to where it is."""
        batch = self._batch
        batch.progress = Progress.of(state)
        for effect in effects:
            match effect:
                case JobEvent(job, index, at, event, detail):
                    batch.events.append((job, index, at, event, detail))
                    self._events_added += 1
                case AttemptEnded(ending):
                    attempt = ending.finding.attempt
                    batch.endings.append((attempt.job, attempt.index, msgpack.encode(ending)))
                case StintEnded(stint):
                    key = msgspec.structs.astuple(stint.attempt)
                    batch.stints.append((*key, stint.ready, stint.ended, msgspec.json.encode(stint).decode()))
                case JobEnded(job, blobs):
                    spec, any_exit = job.spec, bool(job.failed or job.cancelled)
                    keys = spec.name, spec.user, spec.queue, bool(job.done), any_exit, job.submitted_at
                    labels = _json_text(spec.rare.labels) if spec.rare else None
                    batch.jobs.append((job.id, *keys, job.ended_at, spec.project, labels, msgpack.encode(job)))
                    batch.blobs |= blobs

    def _run(self, read: Callable[[sqlite3.Connection], T]) -> Awaitable[T]:
        batch, self._batch = self._batch, _Batch()

        def work(db: sqlite3.Connection) -> T:
            if batch.progress:
                self._unwritten.append(batch)
            while self._unwritten:
                _write(db, self._unwritten[0])
                self._events_written += len(self._unwritten.pop(0).events)
            return read(db)

        # Shielded: a reader that gives up must not take the batch with it.
        return asyncio.shield(self._database.run(work))

    async def flush(self) -> Progress:
        """Returns how far the history is durable."""
        return await self._run(Progress.read)

    async def jobs(self, ids: Sequence[int], *, with_blobs: bool = False) -> tuple[dict[int, Job], Blobs]:
        def read(db: sqlite3.Connection) -> tuple[dict[int, Job], Blobs]:
            among = "IN (SELECT value FROM json_each(?))"
            rows = db.execute(f"SELECT id, record FROM jobs WHERE id {among}", (json.dumps(ids),))
            jobs = {number: _decode_job(record) for number, record in rows}
            hashes = [name for job in jobs.values() for name in job.spec.hashes] if with_blobs else []
            return jobs, dict(db.execute(f"SELECT hash, data FROM blobs WHERE hash {among}", (json.dumps(hashes),)))

        return await self._run(read)

    async def blobs(self, hashes: Sequence[str]) -> Blobs:
        statement = "SELECT hash, data FROM blobs WHERE hash IN (SELECT value FROM json_each(?))"
        return await self._run(lambda db: dict(db.execute(statement, (json.dumps(hashes),))))

    async def select(self, wanted: Select) -> list[int]:
        terms: list[tuple[str, object]] = [
            ("name GLOB ?", wanted.name and wanted.name.replace("[", "[[]")),
            ("queue = ?", wanted.queue),
            ("user = ?", wanted.user),
            ("project = ?", wanted.project),
            ("ended >= ?", wanted.since or None),
            ("+submitted < ?", wanted.until),  # the + keeps SQLite from choosing this index, which narrows least
        ]
        for column, among in ("name", wanted.names), ("queue", wanted.queues), ("user", wanted.users):
            terms.append((f"{column} IN (SELECT value FROM json_each(?))", _json_text(among) if among else None))
        given = [(term, value) for term, value in terms if value is not None]
        where, values = [term for term, _ in given], [value for _, value in given]
        for name, pattern in wanted.labels.items():
            where.append("coalesce(json_extract(labels, ?), '') GLOB ?")
            values += f'$."{name}"', pattern.replace("[", "[[]")
        values += (not wanted.states or state in wanted.states for state in (JobState.DONE, JobState.EXIT))
        statement = f"SELECT id FROM jobs WHERE {' AND '.join(where)} AND (any_done AND ? OR any_exit AND ?)"
        return await self._run(lambda db: [row[0] for row in db.execute(statement, values)])

    async def named(self, user: str, names: Sequence[tuple[str, bool]], since: int) -> list[int]:
        """The user's newest that ended from then on. Each name comes with whether it is a prefix."""
        statement = """
            SELECT id FROM jobs WHERE name BETWEEN ? AND ? AND user = ? AND ended >= ? ORDER BY id DESC LIMIT ?
        """
        asked = [(name, name + "\U0010ffff" * prefix, user, since, limits.DEPENDENCIES + 1) for name, prefix in names]
        return await self._run(lambda db: [row[0] for values in asked for row in db.execute(statement, values)])

    async def endings(self, elements: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Ending]:
        statement = """
            SELECT job, element, record FROM json_each(?)
            CROSS JOIN endings ON job = json_extract(value, '$[0]') AND element = json_extract(value, '$[1]')
        """
        rows = await self._run(lambda db: db.execute(statement, (json.dumps(elements),)).fetchall())
        return {(job, element): _decode_ending(record) for job, element, record in rows}

    async def story(self, job: int, element: int | None, after: int) -> list[Row]:
        """Rows of cursor, element, time, event and detail. An element's story includes that of its job."""
        statement = """
            SELECT rowid, element, at, event, detail FROM events
            WHERE job = :job AND rowid > :after AND (:element IS NULL OR element IS NULL OR element = :element)
            ORDER BY rowid LIMIT :most
        """
        values = {"job": job, "element": element, "after": after, "most": STORY_PAGE}
        return await self._run(lambda db: db.execute(statement, values).fetchall())

    async def events(self, after: int | None, jobs: Sequence[int]) -> tuple[list[Row], int]:
        """A page of rows of number, job, element, time, event and detail, and the number of the latest of any job.

        Every controller's history numbers them alike, since it holds the same events in the same order.
        """
        among = "AND job IN (SELECT value FROM json_each(:jobs))" if jobs else ""
        statement = f"SELECT rowid, * FROM events WHERE rowid > :after {among} ORDER BY rowid LIMIT :most"
        values = {"after": after, "jobs": json.dumps(jobs), "most": STORY_PAGE}

        def read(db: sqlite3.Connection) -> tuple[list[Row], int]:
            (latest,) = db.execute("SELECT coalesce(max(rowid), 0) FROM events").fetchone()
            return [] if after is None else db.execute(statement, values).fetchall(), latest

        return await self._run(read)

    async def stints(self, since: int, until: int) -> tuple[str, int | None]:
        """A JSON array of the first that ended from `since` on and were ready before `until`, and the next `since`."""

        def read(db: sqlite3.Connection) -> tuple[str, int | None]:
            edge = "SELECT ended + 1 FROM stints WHERE ended >= ? ORDER BY ended LIMIT 1 OFFSET ?"
            (following,) = db.execute(edge, (since, STINTS_PAGE)).fetchone() or (None,)
            # As one row, because the thread waits for the GIL after each.
            page = "SELECT group_concat(json) FROM stints WHERE ended >= ? AND ended < ? AND ready < ?"
            (records,) = db.execute(page, (since, following or 2**63 - 1, until)).fetchone()
            return f"[{records or ''}]", following

        return await self._run(read)

    async def first_and_last_job(self, since: int, until: int) -> list[int]:
        """Of the ended ones that were submitted in that time, if there are any."""
        statement = "SELECT min(id), max(id) FROM jobs WHERE submitted >= ? AND submitted < ?"
        found = await self._run(lambda db: db.execute(statement, (since, until)).fetchone())
        return [number for number in found if number is not None]

    def copy(self, fill: Fill | None = None) -> asyncio.Future[BinaryIO]:
        """A nameless file with the history as of this call, or what `fill` takes of it. Writing goes on meanwhile."""

        def pin(_: sqlite3.Connection) -> sqlite3.Connection:
            reader = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            reader.execute("BEGIN")
            reader.execute("SELECT position FROM progress").fetchall()
            return reader

        async def make(pinned: Awaitable[sqlite3.Connection]) -> BinaryIO:
            return await asyncio.to_thread(self._copy_from, await pinned, fill or _copy_all)

        return asyncio.ensure_future(make(self._run(pin)))

    def _copy_from(self, reader: sqlite3.Connection, fill: Fill) -> BinaryIO:
        folder = f"{self.path}.copy"
        with self._copying, closing(reader):
            try:
                shutil.rmtree(folder, ignore_errors=True)  # left by a crash
                os.mkdir(folder, 0o700)
                fill(reader, f"{folder}/db")
                return open(f"{folder}/db", "rb")
            except (sqlite3.Error, OSError) as error:
                raise Unavailable(f"{self.path} cannot be copied: {error}.") from error
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    async def replace_with(self, path: str) -> None:
        """Takes over all that a copy holds, in one transaction."""

        def overwrite(db: sqlite3.Connection) -> None:
            with closing(sqlite3.connect(path)) as source:
                (found,) = source.execute("PRAGMA user_version").fetchone()
                require_format(found, FORMAT, "That history")
                source.backup(db)

        await self._run(overwrite)

    async def close(self) -> None:
        await self._database.close()


def _json_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # an old SQLite misreads the escape of a character such as an emoji


def _copy_all(reader: sqlite3.Connection, path: str) -> None:
    with closing(sqlite3.connect(path)) as target:
        target.execute("PRAGMA synchronous = OFF")
        reader.backup(target)


def _write(db: sqlite3.Connection, batch: _Batch) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if batch.progress is None or batch.progress <= Progress.read(db):
            return  # an earlier try did land
        db.execute("UPDATE progress SET generation = ?, position = ?", batch.progress)
        _insert(db, "REPLACE INTO jobs", batch.jobs)
        _insert(db, "REPLACE INTO endings", batch.endings)
        _insert(db, "REPLACE INTO stints", batch.stints)  # one that was given up may yet be adopted
        _insert(db, "INSERT INTO events", batch.events)
        _insert(db, "INSERT OR IGNORE INTO blobs", list(batch.blobs.items()))


def _insert(db: sqlite3.Connection, statement: str, rows: list[Row]) -> None:
    if not rows:
        return
    at_once = min(_ROWS_PER_STATEMENT, db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(rows[0]))
    for start in range(0, len(rows), at_once):
        some = rows[start : start + at_once]
        marks = ",".join(["(" + ",".join("?" * len(some[0])) + ")"] * len(some))
        db.execute(f"{statement} VALUES {marks}", list(chain.from_iterable(some)))
