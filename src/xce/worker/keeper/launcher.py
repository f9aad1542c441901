"""A launcher: a reused child of the keeper that runs one attempt at a time.

It is a subreaper, so every descendant of its job ends up as its child. It outlives a killed keeper, and leaves
the exit status in its note.
"""

import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack

from msgspec import Struct, msgpack, structs

from xce.home import remove_files
from xce.model.resources import MEMORY, SLOTS
from xce.protocol.daemons import Launch
from xce.protocol.framing import FrameDecoder, frame
from xce.worker.keeper import account, cgroups, procs
from xce.worker.keeper.core import Exit
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.notes import Note, Stage, write_note
from xce.worker.keeper.program import LaunchFailed, Program, script_path, step

log = logging.getLogger(__name__)


class Order(Struct, array_like=True, frozen=True, gc=False):
    launch: Launch
    note: Note
    kill_grace: float
    limit_in_cgroup: bool


def exit_of(status: int, usage: resource.struct_rusage) -> Exit:
    code = os.waitstatus_to_exitcode(status)
    # Linux counts the memory that a child had before its exec, which was ours. Below that, the peak is unknown.
    floor = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1.25
    return Exit(
        time.monotonic(),
        code if code >= 0 else None,
        -code if code < 0 else None,
        cpu_ms=_cpu_ms(usage),
        peak_memory=usage.ru_maxrss * 1024 if usage.ru_maxrss > floor else None,
    )


def _cpu_ms(usage: resource.struct_rusage) -> int:
    return round((usage.ru_utime + usage.ru_stime) * 1000)


class Launcher:
    def __init__(self, channel: socket.socket, note_descriptor: int, folder: Folder, host: str) -> None:
        self._channel, self._note_descriptor, self._folder, self._host = channel, note_descriptor, folder, host

    def serve(self) -> None:
        procs.become_subreaper()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for order in self._orders():
            self._run(order)

    def _orders(self) -> Iterator[Order]:
        frames, decoder = FrameDecoder(), msgpack.Decoder(Order)
        try:
            while data := self._channel.recv(1 << 16):
                yield from map(decoder.decode, frames.feed(data))
        except ConnectionResetError:
            log.info("the keeper is gone")

    def _advance(self, note: Note, stage: Stage, *, tell: bool) -> None:
        note.stage = stage
        write_note(self._note_descriptor, note)
        if tell:
            try:
                self._channel.sendall(frame(msgpack.encode(note)))
            except ConnectionError:
                log.info("the keeper is gone, so attempt %s is left in a note", note.attempt)

    def _run(self, order: Order) -> None:
        note = order.note
        try:
            pid = self._spawn(order)
        except LaunchFailed as failure:
            note.exit = Exit(time.monotonic(), problem=f"on {self._host}, {failure}", host_fault=failure.host_fault)
        else:
            note.exit = self._watch(order, pid)
        tidy_up(note, self._folder)
        self._advance(note, Stage.OVER, tell=True)

    def _spawn(self, order: Order) -> int:
        note = order.note
        with ExitStack() as cleanup:
            cleanup.callback(cgroups.leave, note.cgroups)
            with step("make", "a cgroup", ours=True):
                cgroups.enter(note.cgroups)
                if account.is_anothers(order.launch.spec):
                    cgroups.limit_cpus(note.cgroups, order.launch.spec.needs[SLOTS])
            program = Program(order.launch, self._folder, cleanup)
            self._advance(note, Stage.SPAWNING, tell=False)
            return program.spawn()

    def _watch(self, order: Order, pid: int) -> Exit:
        note = order.note
        main = procs.look_up(pid)
        note.main = main.identity if main else None
        self._advance(note, Stage.RUNNING, tell=True)
        # Only now that we have left the cgroup, or a small limit could kill the launcher.
        fits = not order.limit_in_cgroup or cgroups.limit_memory(note.cgroups[-1], order.launch.spec.needs[MEMORY])
        if not fits:
            os.kill(pid, signal.SIGKILL)

        orphans_cpu_ms = 0
        while (reaped := os.wait4(-1, 0))[0] != pid:
            orphans_cpu_ms += _cpu_ms(reaped[2])
        end = exit_of(*reaped[1:])
        out_of_memory = not fits or (order.limit_in_cgroup and cgroups.ran_out_of_memory(note.cgroups))
        if orphans_cpu_ms or out_of_memory:
            end = structs.replace(end, cpu_ms=(end.cpu_ms or 0) + orphans_cpu_ms, out_of_memory=out_of_memory)
        if _has_children():
            note.exit = end
            self._advance(note, Stage.EXITED, tell=True)
            _kill_descendants(order.kill_grace)
        return end


def tidy_up(note: Note, folder: Folder) -> None:
    try:
        remove_files(script_path(folder, note.attempt))
        cgroups.remove(note.cgroups)
    except OSError as error:
        log.warning("attempt %s left something behind: %s", note.attempt, error)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants(grace: float) -> None:
    def send(*signals: int) -> None:
        table = procs.Table()
        family = table.with_descendants(table.children.get(os.getpid(), ()))
        for number in signals:
            procs.send((process.pid for process in family), number)

    send(signal.SIGTERM, signal.SIGCONT)
    deadline, pause = time.monotonic() + grace, 0.001
    while _has_children():
        if time.monotonic() >= deadline:
            send(signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
