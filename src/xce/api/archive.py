"""The server's own copy of the history."""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import msgpack

from xce.model.job import Job, JobState
from xce.store import excerpt
from xce.store.history import History, Progress, Row

# One for each set of filters. With a job's outcome fixed too, each is in the order of ids.
_INDEXES = {"all": "", "user": "user,", "queue": "queue,", "user_queue": "user, queue,"}
_OUTCOMES = {JobState.DONE: {(1, 0), (1, 1)}, JobState.EXIT: {(0, 1), (1, 1)}}  # any_done and any_exit

decode_job = msgpack.Decoder(Job).decode


class Archive(History):
    async def open(self) -> None:
        def prepare(db: sqlite3.Connection) -> None:
            db.execute("PRAGMA synchronous = NORMAL")  # what a crash loses is fetched again
            for name, columns in _INDEXES.items():
                db.execute(f"CREATE INDEX IF NOT EXISTS listed_{name} ON jobs ({columns} any_done, any_exit)")

        await self._run(prepare)

    async def extent(self) -> tuple[int, int]:
        """Its generation, and its last event."""
        return await self._run(lambda db: (Progress.read(db).generation, excerpt.last_event(db)))

    async def absorb(self, path: str) -> None:
        await self._run(partial(excerpt.absorb, path))

    async def page(
        self,
        states: Sequence[JobState],
        whose: dict[str, str],
        name: str | None,
        labels: Mapping[str, str],
        ids: range,
        size: int,
    ) -> list[Row]:
        """Ids and records of the first jobs among `ids` that ended with an element in one of those states."""
        outcomes = set[tuple[int, int]]().union(*(_OUTCOMES.get(state, ()) for state in states))
        if not outcomes:
            return []
        terms = ["id BETWEEN :low AND :high", *(f"{column} = :{column}" for column in whose)]
        terms += ["name GLOB :name"] * (name is not None)
        terms += (f"coalesce(json_extract(labels, :path{n}), '') GLOB :label{n}" for n in range(len(labels)))
        source = f"jobs INDEXED BY listed_{'_'.join(whose) or 'all'} WHERE {' AND '.join(terms)}"
        parts = (f"SELECT id, record FROM {source} AND any_done = {a} AND any_exit = {b}" for a, b in outcomes)
        statement = f"{' UNION ALL '.join(parts)} ORDER BY id {'DESC' * (ids.step < 0)} LIMIT :size"
        values = {**whose, "name": name and name.replace("[", "[[]"), "size": size}
        values["low"], values["high"] = sorted((ids[0], ids[-1]))
        for n, (label, glob) in enumerate(labels.items()):
            values |= {f"path{n}": f'$."{label}"', f"label{n}": glob.replace("[", "[[]")}
        return await self._run(lambda db: db.execute(statement, values).fetchall())

    async def lines(self, job: int | None, element: int | None, after: int, most: int) -> list[Row]:
        """Rows of number, job, element, time, event and detail. An element's story includes that of its job."""
        statement = f"""
            SELECT rowid, job, element, at, event, detail FROM events
            WHERE rowid > :after {"" if job is None else "AND job = :job"}
            AND (:element IS NULL OR element IS NULL OR element = :element) ORDER BY rowid LIMIT :most
        """
        values = {"job": job, "element": element, "after": after, "most": most}
        return await self._run(lambda db: db.execute(statement, values).fetchall())
