"""Reading what is stored without the product's help, and what a running cluster shows."""

import sqlite3
from contextlib import closing

import xce
from xce.protocol.framing import FrameDecoder


def query(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def entries(folder):
    return dict(query(folder / "home/state/log.db", "SELECT position, data FROM entries ORDER BY position"))


def frames(path):
    return [bytes(body) for body in FrameDecoder().feed(path.read_bytes())]


def look(cluster):
    """Less what hangs on the moment, and phrases for people."""

    def listed(*command, without=()):
        return [{key: row[key] for key in row if key not in ("detail", *without)} for row in cluster.json(*command)]

    def stored_of(job):  # what a running job has used is in its worker's memory
        return job if job["finished_at"] else job | {"cpu_seconds": None, "peak_memory_bytes": None}

    with xce.Client(cluster.home) as client:
        events = client.events(after="", follow=False)
        stories = [[each.id, each.index, each.time.isoformat(), each.event, each.detail] for each in events]
    return {
        "jobs": [*map(stored_of, listed("jobs", "--all"))],
        "stories": stories,
        "hosts": listed("hosts", without=["status"]),
        "queues": listed("queues"),
        "resources": listed("resources"),
        "usage": [
            {key: row[key] for key in ("project", "jobs", "attempts", "failed", "preempted")}
            for row in cluster.json("usage", "--since", "2001-01-01", "--by", "project")
        ],
        "config": cluster.json("config", "show"),
    }


def differences(then, now, where="", *, lists_grow=False):
    """A later release may have more fields. In a stored record those make its list longer."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{where}[{key!r}] is gone"
            else:
                yield from differences(value, now[key], f"{where}[{key!r}]", lists_grow=lists_grow)
    elif isinstance(then, list) and isinstance(now, list):
        if len(now) < len(then) or (len(now) > len(then) and not lists_grow):
            yield f"{where} had {len(then)} items, and has {len(now)}"
        for place, (value, its) in enumerate(zip(then, now, strict=False)):
            yield from differences(value, its, f"{where}[{place}]", lists_grow=lists_grow)
    elif then != now:
        yield f"{where} was {then!r}, and is {now!r}"
