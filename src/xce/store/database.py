"""A SQLite database with a thread of its own, so that the event loop never waits for the disk."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from xce.home import sync_name
from xce.model.envelope import require_format
from xce.model.errors import Damaged
from xce.model.limits import MIB
from xce.store.log import RESTORE, Unavailable

T = TypeVar("T")

# What the write-ahead log shrinks back to. It grows during a backup, and a fetched history passes through it whole.
WAL_BYTES = 16 * MIB


class Database:
    def __init__(self, path: str, version: int, schema: str) -> None:
        self.path, self._version, self._schema = path, version, schema
        self._thread = ThreadPoolExecutor(1)
        self._connection: sqlite3.Connection | None = None

    def run(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Work is done in the order of these calls."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            if self._connection is None:
                self._connection = self._open()
            return work(self._connection)
        except (sqlite3.OperationalError, OSError) as error:
            raise Unavailable(f"{self.path} cannot be used: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise Damaged(f"{self.path} is damaged: {error}. {RESTORE}") from error

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, isolation_level=None, timeout=10)
        try:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            require_format(found, self._version, self.path)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")
            db.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
            if not found:
                db.executescript(f"BEGIN IMMEDIATE; {self._schema}; PRAGMA user_version = {self._version}; COMMIT")
            sync_name(f"{self.path}-wal")  # Red Hat builds SQLite not to
        except BaseException:
            db.close()  # a statement that fails may leave its transaction open, and the database locked
            raise
        return db

    async def close(self) -> None:
        if self._connection is not None:
            await self.run(sqlite3.Connection.close)
        self._thread.shutdown(wait=False)
