"""Starting a log from a backup's state and history."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from xce.model.errors import XceError
from xce.model.facts import Entry, Restored, encode_entry
from xce.model.units import now_ms
from xce.state import snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.store.history import History
from xce.store.log import Log

# What the lost log used after the backup is unknown, so a restore jumps further than it can have come.
JUMP = 1_000_000
JOB_IDS_A_SECOND = 100
ENTRIES_A_SECOND = 10_000  # other controllers then find a gap in their histories, and fetch the restored one

_LEASE_ENDS_WITHIN = 5  # seconds; a primary that was killed a moment ago still holds its lease


async def has_state(log: Log) -> bool:
    return bool(await log.follow(0))


async def start_from(state: State, made_at: int, last_known_job: int, log: Log, history: History) -> None:
    """Commits `Restored`, and applies it. The snapshot comes last: until it is there, no controller starts."""
    term, now = await _win(log), now_ms()
    age = max(now - made_at, 0) // 1000
    next_job = max(state.next_job + JOB_IDS_A_SECOND * age, last_known_job) + JUMP
    state.position += JUMP + ENTRIES_A_SECOND * age
    if await log.follow(state.position):
        raise XceError(f"{log.location} is further on than this machine's clock allows. Set the clock, and try again.")
    # The time is the generation, so that a second restore of the same backup outranks the first.
    entry = Entry(state.position + 1, now, (Restored(max(now, state.generation + 1), next_job),))
    await log.append(term, entry.position, encode_entry(entry, state.version))
    history.add(state, apply_entry(state, entry))
    await history.flush()
    await log.save_snapshot(entry.position, snapshot.encode(state))


async def _win(log: Log) -> int:
    deadline = time.monotonic() + _LEASE_ENDS_WITHIN * log.replicated
    while (term := await log.campaign("a restore")) is None:
        if time.monotonic() >= deadline:
            raise XceError(f"A controller leads {log.location}. Stop every controller of the cluster first.")
        await asyncio.sleep(0.1)
    return term


def last_job_in(history: Path) -> int:
    """0 if it cannot be read, which may well be why it is being replaced."""
    try:
        with closing(sqlite3.connect(history)) as db:
            return int(db.execute("SELECT max(job) FROM events").fetchone()[0] or 0)
    except sqlite3.Error:
        return 0
