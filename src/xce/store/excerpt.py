"""What an API server's copy of the history lacks. It has no commands, scripts or environments."""

import sqlite3

from xce.store.history import Progress

_TABLES = {"jobs": "id", "endings": "job", "stints": "job"}  # each with the column that names the job


def last_event(db: sqlite3.Connection) -> int:
    """Events are numbered alike in every copy of one generation."""
    return int(db.execute("SELECT coalesce(max(rowid), 0) FROM main.events").fetchone()[0])


def write(generation: int, after: int, reader: sqlite3.Connection, path: str) -> None:
    """For a copy of that generation which ends with that event. Every change to a job has an event."""
    if generation != Progress.read(reader).generation or after > last_event(reader):
        after = 0
    reader.execute("ATTACH ? AS excerpt", (path,))
    reader.execute("CREATE TABLE excerpt.extent AS SELECT ? AS follows, generation, position FROM progress", (after,))
    reader.execute(
        "CREATE TABLE excerpt.events AS SELECT rowid AS number, * FROM main.events WHERE rowid > ?", (after,)
    )
    for table, job in _TABLES.items():
        changed = f"WHERE {job} IN (SELECT job FROM excerpt.events)" if after else ""
        reader.execute(f"CREATE TABLE excerpt.{table} AS SELECT * FROM main.{table} {changed}")
    reader.execute("COMMIT")


def absorb(path: str, db: sqlite3.Connection) -> None:
    db.execute("ATTACH ? AS excerpt", (path,))
    try:
        with db:
            db.execute("BEGIN IMMEDIATE")
            follows, *progress = db.execute("SELECT * FROM excerpt.extent").fetchone()
            db.execute("UPDATE main.progress SET generation = ?, position = ?", progress)
            for table in () if follows else (*_TABLES, "events"):
                db.execute(f"DELETE FROM main.{table}")
            for table in _TABLES:
                db.execute(f"REPLACE INTO main.{table} SELECT * FROM excerpt.{table}")
            db.execute("REPLACE INTO main.events (rowid, job, element, at, event, detail) SELECT * FROM excerpt.events")
    finally:
        db.execute("DETACH excerpt")
