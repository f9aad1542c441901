"""Processes, as /proc shows them. Within a boot, a process is known by its pid and start time together."""

import ctypes
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT
from typing import NamedTuple

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_GONE = (FileNotFoundError, ProcessLookupError, PermissionError)

Identity = tuple[int, int]


class Process(NamedTuple):
    pid: int
    started: int
    parent: int
    session: int
    zombie: bool
    cpu_ms: int  # with the children that it has waited for
    memory: int
    name: bytes
    group: int
    stopped: bool

    @property
    def identity(self) -> Identity:
        return self.pid, self.started


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def mount_table(text: str) -> list[list[str]]:
    """The fields of `mounts` or `mountinfo`. Linux escapes only its own separators, so no other blank may split one."""

    def unescaped(field: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)

    return [list(map(unescaped, line.split(" "))) for line in text.split("\n") if line]


def become_subreaper() -> None:
    """Orphaned descendants then become our children, so none can slip away by forking twice."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def hide_memory() -> None:
    """From our own user too, until the next exec."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot forbid tracing")


def _read_stat(pid: int) -> bytes:
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            return os.read(descriptor, 2048)
        finally:
            os.close(descriptor)
    except _GONE:
        return b""


def identify(pid: int) -> Identity | None:
    stat = _read_stat(pid)
    return (pid, int(stat.rpartition(b")")[2].split(None, 20)[19])) if stat else None


def look_up(pid: int) -> Process | None:
    head, _, tail = _read_stat(pid).rpartition(b")")
    if not tail:
        return None
    fields, name = tail.split(), head.partition(b"(")[2]
    cpu_ms = sum(map(int, fields[11:15])) * 1000 // _TICKS_PER_SECOND
    zombie = fields[0] in b"ZX" and int(fields[17]) <= 1  # a main thread may exit before the others
    parent, group, session = map(int, fields[1:4])
    memory, stopped = int(fields[21]) * _PAGE_BYTES, fields[0] in b"Tt"
    return Process(pid, int(fields[19]), parent, session, zombie, cpu_ms, memory, name, group, stopped)


def is_alive(identity: Identity) -> bool:
    process = look_up(identity[0])
    return process is not None and process.identity == identity and not process.zombie


def proportional_memory(process: Process) -> int:
    """Its share of the pages that it has in common with others. This costs far more than its resident size."""
    try:
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes().splitlines()
    except PermissionError:  # it takes the right to trace, which root lacks in a container, and a process can withhold
        return process.memory
    except _GONE:
        return 0
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(b"Pss:")), 0)


def send(pids: Iterable[int], signal: int) -> None:
    """Give parents first: a shell that sees its command die or stop before it does itself goes on to its next line."""
    for pid in reversed(list(pids)) if signal == SIGCONT else pids:
        with suppress(ProcessLookupError, PermissionError):  # it has exited, or made itself another user's
            os.kill(pid, signal)


class Table:
    """Every process of the host at one moment."""

    def __init__(self) -> None:
        found = (look_up(int(name)) for name in os.listdir("/proc") if name.isdigit())
        self.by_pid = {process.pid: process for process in found if process is not None}
        self.children: dict[int, list[Process]] = {}
        for process in self.by_pid.values():
            self.children.setdefault(process.parent, []).append(process)

    def find(self, identity: Identity) -> Process | None:
        process = self.by_pid.get(identity[0])
        return process if process is not None and process.identity == identity else None

    def with_descendants(self, roots: Iterable[Process]) -> list[Process]:
        """The living ones, each parent before its children, even where one root descends from another."""
        family = self._walk_from(roots)
        eldest_first = self._walk_from(process for process in family.values() if process.parent not in family)
        return [process for process in eldest_first.values() if not process.zombie]

    def _walk_from(self, roots: Iterable[Process]) -> dict[int, Process]:
        family: dict[int, Process] = {}
        unvisited = list(roots)
        for process in unvisited:
            if process.pid not in family:
                family[process.pid] = process
                unvisited += self.children.get(process.pid, ())
        return family
