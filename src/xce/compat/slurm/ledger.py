"""How a job's steps get their numbers and share out its CPUs and GPUs, with no daemon to ask.

The sruns on one host keep a file. Each holds a lock on the byte after its step's number for as long as it lives, so
what a step took is free again however its srun ends.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Mapping

from xce.compat.slurm.steps import Room

_GUARD = 0


class Ledger:
    """It must stay open while the step runs."""

    def __init__(self, path: str | None) -> None:
        """Without a path, it knows of no other step."""
        with open(path, "r+b") if path else tempfile.TemporaryFile() as file:
            self._file = os.dup(file.fileno())

    def enter(
        self, rooms: Mapping[str, Room], choose: Callable[[dict[str, Room]], dict[str, Room] | None]
    ) -> int | None:
        """`choose` takes from what is free, or gives None. Returns the step's number if it took something."""
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _GUARD)
        try:
            before = os.pread(self._file, os.fstat(self._file).st_size, 0)
            number, steps = json.loads(before) if before else (0, [])
            steps = [(step, taken) for step, taken in steps if self._lives(step)]
            free = dict(rooms)
            for _, taken in steps:
                for host, (cpus, gpus) in taken.items():
                    free[host] = Room(free[host].cpus - cpus, [gpu for gpu in free[host].gpus if gpu not in gpus])
            if (taken := choose(free)) is None:
                return None
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, number + 1)
            os.pwrite(self._file, json.dumps([number + 1, [*steps, (number, taken)]]).encode().ljust(len(before)), 0)
            return int(number)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _GUARD)

    def _lives(self, step: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, step + 1)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, step + 1)
        return False
