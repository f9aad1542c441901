"""The processes of one attempt, and how to watch them when their launcher cannot tell us."""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import structs

from xce.worker.keeper import cgroups, procs, stop_notice
from xce.worker.keeper.actions import Kill
from xce.worker.keeper.findings import NEVER_STARTED
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.marks import mark_of, mark_on
from xce.worker.keeper.notes import Note, Stage, read_note
from xce.worker.keeper.observations import Exit, Sample
from xce.worker.keeper.pool import Handle
from xce.worker.keeper.tasks import PROCESS_NAME

_FREEZE_WITHIN = 10  # seconds. A parent that hangs in the kernel, or has become another user's, never stops


@dataclass(slots=True, eq=False)
class Family:
    note: Note
    note_path: str
    folder: Folder
    handle: Handle | None = None  # None if the launcher is an earlier keeper's, or dead
    spawned: bool = False  # and the core was told
    killed_at_launch: bool = False
    has_stop_notice: bool = False
    seen: set[procs.Identity] = field(default_factory=set)
    freezing: tuple[float, set[procs.Identity]] | None = None  # by when, and those that have been told to stop

    def members(self, table: procs.Table) -> list[procs.Process]:
        note = self.note
        launcher = table.find(note.launcher)
        roots = list(table.children.get(launcher.pid, ())) if launcher else []
        roots += filter(None, map(table.find, self.seen))  # always: the launcher may die while the table is read
        if launcher is None or launcher.zombie:
            roots += filter(None, map(table.by_pid.get, cgroups.members(note.cgroups)))
            if note.main:
                session = [each for each in table.by_pid.values() if each.session == note.main[0]]
                # Its number may have passed to a stranger's, but not while one process of ours is in it.
                if any(each.identity == note.main or each in roots or self._is_marked(each) for each in session):
                    roots += session
            elif not roots:  # the launcher died before it could note the job's pid
                roots += filter(self._is_marked, table.by_pid.values())
        found = table.with_descendants(roots)
        self.seen = {process.identity for process in found}
        return found

    def _is_marked(self, process: procs.Process) -> bool:
        return mark_on(process.pid, self.folder) == mark_of(self.note.attempt)

    def strays(self, table: procs.Table) -> frozenset[procs.Identity]:
        """The members last seen that have left the job's session, so that its note alone would not lead to them."""
        session = self.note.main and self.note.main[0]
        return frozenset(each.identity for each in filter(None, map(table.find, self.seen)) if each.session != session)

    def send(self, number: int, table: procs.Table) -> None:
        if number == signal.SIGKILL and self.note.stage < Stage.RUNNING and table.find(self.note.launcher):
            self.killed_at_launch = True  # it hangs on one of the job's paths
            procs.send([self.note.launcher[0]], number)
        procs.send((process.pid for process in self.members(table)), number)

    def freeze(self, table: procs.Table) -> None:
        """Call it again until `freezing` is None, since a process may fork before it is stopped.

        A shell with job control that sees its command stop goes on to its next line, so the command waits for it.
        """
        deadline, told = self.freezing or (time.monotonic() + _FREEZE_WITHIN, set())
        members, overdue = self.members(table), time.monotonic() >= deadline
        later: set[int] = set()
        for process in () if overdue else members:
            parent = table.by_pid.get(process.parent)
            if parent and parent.identity in self.seen and (parent.pid in later or _watches(parent, process)):
                later.add(process.pid)
        chosen = [process for process in members if process.pid not in later]
        procs.send((process.pid for process in chosen), signal.SIGSTOP)
        self.freezing = None if overdue or self.seen <= told else (deadline, {each.identity for each in chosen})

    def thaw(self, table: procs.Table) -> None:
        self.freezing = None
        self.send(signal.SIGCONT, table)

    def _read_note(self) -> Note | None:
        """None also if it is behind what the launcher has told us, as on a disk that fails."""
        latest = read_note(self.note_path)
        return latest if latest and latest.attempt == self.note.attempt and latest.stage >= self.note.stage else None

    def carry_out(self, kill: Kill, table: procs.Table) -> None:
        # Read after the table, so that it tells of every process in that.
        note = self._read_note() or self.note
        if kill.scope is None:
            if time.monotonic() >= note.spared_until:
                self._give_notice(kill.signal, table)
                self.send(kill.signal, table)
            return
        chosen = self.members(table)
        if kill.scope == "command":
            chosen = [process for process in chosen if process.identity == note.main]
        elif kill.scope == "tasks":
            servers = [process for process in chosen if process.name == PROCESS_NAME]
            chosen = [process for process in table.with_descendants(servers) if process.name != PROCESS_NAME]
        else:
            chosen = [process for process in chosen if process.identity != note.server]
        procs.send((process.pid for process in chosen), kill.signal)

    def _give_notice(self, number: int, table: procs.Table) -> None:
        if number != signal.SIGKILL:
            self.has_stop_notice = True
            terminated = self.members(table) if number == signal.SIGTERM else []
            stop_notice.write(self.folder.stop_notice(self.note.attempt), (process.pid for process in terminated))

    def sample(self, table: procs.Table, memory_limit: int | None) -> Sample:
        members = self.members(table)
        users = [each for each in members if each.identity != self.note.server]  # its pages are the keeper's
        memory = sum(process.memory for process in users)
        if memory_limit and memory > memory_limit:
            memory = sum(map(procs.proportional_memory, users))  # forked workers share most of their pages
        out_of_memory = bool(memory_limit) and cgroups.ran_out_of_memory(self.note.cgroups)
        return Sample(memory, sum(process.cpu_ms for process in members), out_of_memory)

    def poll(self, reaped: dict[int, Exit], table: Callable[[], procs.Table]) -> Exit | None:
        """Stands in for the launcher. Returns the exit once the attempt's last process is gone."""
        launcher_lives = procs.is_alive(self.note.launcher)  # before the read, so that a dead one's note is its last
        if latest := self._read_note():
            self.note.server = latest.server
            if latest.stage > self.note.stage:
                self.note = latest
        note = self.note
        if note.stage is Stage.OVER:
            return note.exit
        if launcher_lives:
            return None
        if note.stage is Stage.ASSIGNED and latest:  # only the disk can say that it got no further
            if self.killed_at_launch:
                return Exit(time.monotonic(), signal=signal.SIGKILL)
            return Exit(time.monotonic(), problem=NEVER_STARTED, host_fault=True)
        if note.exit is None:
            main = procs.look_up(note.main[0]) if note.main else None
            if main is not None and main.identity == note.main and (not main.zombie or main.parent == os.getpid()):
                return None  # if it is our child by now, a later pass reaps it
            if note.main is None and self.members(table()):
                return None
            end = reaped.get(note.main[0]) if note.main else None
            out_of_memory = cgroups.ran_out_of_memory(note.cgroups)
            note.exit = structs.replace(end or Exit(time.monotonic()), out_of_memory=out_of_memory)
        if left_behind := self.members(table()):
            procs.send((process.pid for process in left_behind), signal.SIGKILL)
            return None
        return note.exit


def _watches(parent: procs.Process, child: procs.Process) -> bool:
    """Job control gives each command a process group of its own."""
    return not parent.stopped and parent.session == child.session and parent.group != child.group
