"""Which history a controller writes, where several controllers in one home each keep their own."""

import fcntl
import itertools
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from xce.home import try_lock
from xce.store.history import Progress

FIRST = "history.db"


def claim(folder: str) -> str:
    """The most complete one that no other controller has, or else a new one. It is this process's until it exits."""
    with open(os.path.join(folder, "histories.lock"), "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        free: dict[Path, int] = {}
        for number in itertools.count(1):
            path = Path(folder, FIRST if number == 1 else f"history-{number}.db")
            lock_path = path.with_suffix(".lock")
            if free and not lock_path.exists():
                break
            if (lock := try_lock(str(lock_path))) is not None:
                free[path] = lock
        best = max(free, key=_progress)
        for path, lock in free.items():
            if path != best:
                os.close(lock)
        return str(best)


def _progress(path: Path) -> Progress:
    if not path.exists():
        return Progress(1, 0)
    try:
        with closing(sqlite3.connect(path)) as db:
            return Progress.read(db)
    except sqlite3.Error:
        return Progress(0, 0)  # the last choice; whoever then opens it says what is wrong with it
