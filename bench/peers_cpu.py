"""The CPU time of a system's processes, by role, for peers.py."""

import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xce.worker.keeper import procs

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Reading(NamedTuple):
    parent: int
    own: float
    reaped: float  # that of the children that it has waited for
    role: str
    childrens_role: str


def read(roots, roles):
    """Those processes and their descendants, by pid. `roles(argv, parent's argv)` names each one and its children."""
    table, readings = procs.Table(), {}
    for process in table.with_descendants(table.by_pid[pid] for pid in roots if pid in table.by_pid):
        with suppress(OSError):  # it has exited
            own = time.clock_gettime(
                ~process.pid << 3 | 2
            )  # clock_getcpuclockid(3): nanoseconds, where /proc has ticks
            ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[13:15]
            names = roles(_argv(process.pid), _argv(process.parent) if process.parent else [])
            readings[process.pid] = Reading(process.parent, own, sum(map(int, ticks)) / _TICKS_PER_SECOND, *names)
    return readings


def _argv(pid):
    return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")


def spent(before, after):
    """Seconds by role between two readings."""
    seconds = Counter()
    for sign, readings in ((1, after), (-1, before)):
        for pid, reading in readings.items():
            role, childrens_role = reading.role, reading.childrens_role
            if pid not in after and reading.parent in after:  # all its time, from its birth, has gone to its parent
                role = childrens_role = after[reading.parent].childrens_role
            seconds[role] += sign * reading.own
            seconds[childrens_role] += sign * reading.reaped
    return +seconds


def at_rest(take_reading, patience=5):
    """A reading from when the system has done what it put off, so that this is charged to it and slows no other."""
    deadline, reading = time.monotonic() + patience, take_reading()
    while time.monotonic() < deadline:
        time.sleep(0.3)  # XCE writes its history four times a second
        earlier, reading = reading, take_reading()
        if spent(earlier, reading).total() < 0.03:
            break
    return reading
