"""The embedded log. Whoever holds a file lock is the primary, so a standby must be on the same machine."""

import asyncio
import os
import sqlite3
from pathlib import Path

from xce.home import remove_files, try_lock, write_durably
from xce.store.database import Database
from xce.store.log import Deposed, Unavailable

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS leader (only INTEGER PRIMARY KEY, term INTEGER NOT NULL, address TEXT);
INSERT OR IGNORE INTO leader VALUES (1, 0, NULL)
"""
_FOLLOW_AT_ONCE = 500
_TRIM_AT_ONCE = 2000  # appends wait behind each step


class SqliteLog:
    replicated = False

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._database = Database(str(self._folder / "log.db"), 1, _SCHEMA)
        self._lock: int | None = None

    @property
    def location(self) -> str:
        return self._database.path

    async def campaign(self, address: str) -> int | None:
        def attempt(db: sqlite3.Connection) -> int | None:
            if self._lock is None:
                self._lock = try_lock(str(self._folder / "primary.lock"))
            if self._lock is None:
                return None
            db.execute("UPDATE leader SET term = term + 1, address = ?", (address,))
            return int(db.execute("SELECT term FROM leader").fetchone()[0])

        return await self._database.run(attempt)

    async def primary(self) -> str | None:
        address: str | None = await self._database.run(
            lambda db: db.execute("SELECT address FROM leader").fetchone()[0]
        )
        return address

    def doubt(self) -> str | None:
        return None  # a lock does not run out

    async def hold(self) -> None:
        await asyncio.Future()

    async def resign(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    async def append(self, term: int, position: int, data: bytes) -> None:
        def insert(db: sqlite3.Connection) -> None:
            statement = "INSERT OR IGNORE INTO entries SELECT ?, ? FROM leader WHERE term = ?"
            if db.execute(statement, (position, data, term)).rowcount:
                return
            if db.execute("SELECT data FROM entries WHERE position = ?", (position,)).fetchone() != (data,):
                raise Deposed(f"Another controller has taken over {self.location}.")

        await self._database.run(insert)

    async def follow(self, after: int) -> list[tuple[int, bytes]]:
        statement = "SELECT position, data FROM entries WHERE position > ? ORDER BY position LIMIT ?"

        def read(db: sqlite3.Connection) -> list[tuple[int, bytes]]:
            rows: list[tuple[int, bytes]] = []
            try:
                rows.extend(db.execute(statement, (after, _FOLLOW_AT_ONCE)))
            except sqlite3.DatabaseError as error:
                # SQLite names no place.
                raise type(error)(f"{error}, in the entries after {rows[-1][0] if rows else after}") from error
            return rows

        return await self._database.run(read)

    async def save_snapshot(self, position: int, data: bytes) -> None:
        # A file, not a row: a large write to the database would hold up appends.
        path = str(self._folder / "snapshot")
        try:
            await asyncio.to_thread(lambda: remove_files(*map(str, self._folder.glob("snapshot.*.new"))))
            await asyncio.to_thread(write_durably, path, data)
        except OSError as error:
            raise Unavailable(f"{path} cannot be written: {error.strerror}.") from error
        # The snapshot's own entry stays, so that a follower that is behind always sees the gap.
        trim = "DELETE FROM entries WHERE position < min(?, (SELECT min(position) FROM entries) + ?)"
        while await self._database.run(lambda db: db.execute(trim, (position, _TRIM_AT_ONCE)).rowcount):
            pass

    async def load_snapshot(self) -> tuple[str, bytes] | None:
        path = self._folder / "snapshot"
        try:
            return str(path), await asyncio.to_thread(path.read_bytes)
        except FileNotFoundError:
            return None

    async def close(self) -> None:
        await self._database.close()
        await self.resign()
