"""A launcher: a reused child of the keeper that runs one attempt at a time.

It is a subreaper, so every descendant of its job ends up as its child. It outlives a killed keeper, and leaves
the exit status in its note.
"""

import logging
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, suppress

from msgspec import Struct, msgpack, structs

from xce.model.attempt import Attempt
from xce.model.resources import SLOTS
from xce.model.units import seconds
from xce.protocol.daemons import Launch
from xce.protocol.framing import FrameDecoder, frame
from xce.worker.keeper import account, cgroups, procs, stop_notice
from xce.worker.keeper.folder import Folder, discard
from xce.worker.keeper.notes import Note, Stage, write_note
from xce.worker.keeper.observations import Exit
from xce.worker.keeper.placeholder import Interactive, spawn_placeholder, spawn_server
from xce.worker.keeper.program import LaunchFailed, Program, Starter, leaves_files, step, unpack_command

log = logging.getLogger(__name__)

KNOCK = signal.SIGURG  # asks a launcher to let launches into its job. Any other process ignores it.


class Order(Struct, array_like=True, frozen=True, gc=False):
    launch: Launch
    note: Note
    kill_grace: float
    stop_grace: float  # in its place, once the keeper has begun to stop the job
    limit_in_cgroup: bool
    starter: Starter | None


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
        self._open_to: Order | None = None  # while its command runs

    def serve(self) -> None:
        procs.become_subreaper()
        os.umask(0o022)  # so that a job can read its cgroup's limits
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        signal.signal(KNOCK, self._answer_knock)
        for order in self._orders():
            self._run(order)

    def _answer_knock(self, *_: object) -> None:
        order, self._open_to = self._open_to, None
        if order is not None and not (order.note.server and procs.is_alive(order.note.server)):
            try:
                order.note.server = procs.identify(
                    spawn_server(order.launch, self._folder, self._host, order.note.cgroups)
                )
            except LaunchFailed as failure:
                log.warning("attempt %s can take no launch: %s", order.note.attempt, failure)
            self._advance(order.note, Stage.RUNNING, tell=True)
        self._open_to = order

    def _orders(self) -> Iterator[Order]:
        frames, decoder = FrameDecoder(), msgpack.Decoder(Order)
        try:
            while data := self._channel.recv(1 << 16):
                yield from map(decoder.decode, frames.feed(data))
        except ConnectionResetError:
            log.info("the keeper is gone")

    def _advance(self, note: Note, stage: Stage, *, tell: bool) -> None:
        note.stage = stage
        try:
            write_note(self._note_descriptor, note)
        except OSError as error:
            log.warning("the note of attempt %s cannot be written: %s", note.attempt, error.strerror)
        if tell:
            try:
                self._channel.sendall(frame(msgpack.encode(note)))
            except ConnectionError:
                log.info("the keeper is gone, so attempt %s is left in a note", note.attempt)

    def _note_the_start(self, note: Note) -> None:
        """Without this write the job must not start, since its note would go on saying that it never did."""
        note.stage = Stage.SPAWNING
        with step("write", "a launcher's note", ours=True):
            write_note(self._note_descriptor, note)

    def _run(self, order: Order) -> None:
        note = order.note
        try:
            pid, readiness = self._spawn(order)
        except LaunchFailed as failure:
            note.exit = Exit(time.monotonic(), problem=f"on {self._host}, {failure}", host_fault=failure.host_fault)
        else:
            note.exit = self._watch(order, pid, readiness)
        if note.cgroups or note.server or leaves_files(order.launch):
            tidy_up(self._folder, note.attempt, note.cgroups)
        self._advance(note, Stage.OVER, tell=True)

    def _spawn(self, order: Order) -> tuple[int, int | None]:
        """The job's pid, and the pipe that its starter must close in time, if it must."""
        note = order.note
        with ExitStack() as cleanup:
            if note.cgroups:
                _enter_cgroups(order, cleanup)
            if order.launch.placeholder:
                self._note_the_start(note)
                return spawn_placeholder(order.launch, self._folder, self._host), None
            program = Program(order.launch, self._folder, self._host, cleanup)
            program.prepare_command(order.starter)
            self._note_the_start(note)
            execution = unpack_command(order.launch.command).execution
            if execution is None or execution.console is None:
                return _spawn_program(program, order.starter, cleanup)
            streams = program.open_console()
            pid, readiness = _spawn_program(program, order.starter, cleanup)
            try:
                interactive = Interactive(procs.identify(pid), streams)
                note.server = procs.identify(
                    spawn_server(order.launch, self._folder, self._host, interactive=interactive)
                )
            except LaunchFailed as failure:
                log.warning("attempt %s is killed, because it has no console: %s", note.attempt, failure)
                os.kill(pid, signal.SIGKILL)
            return pid, readiness

    def _watch(self, order: Order, pid: int, readiness: int | None) -> Exit:
        note = order.note
        note.main = procs.identify(pid)
        if order.launch.placeholder:
            note.server = note.main
        # A job cannot be suspended until it is RUNNING, so its starter's time is all its own.
        self._advance(note, Stage.RUNNING if readiness is None else Stage.SPAWNING, tell=readiness is None)
        # Only now that we have left the cgroup, or a small limit could kill the launcher.
        fits = not order.limit_in_cgroup or cgroups.limit_memory(note.cgroups, order.launch.spec.memory_limit or 0)
        if not fits:
            os.kill(pid, signal.SIGKILL)
        if readiness is not None and order.starter is not None:
            if not _becomes_ready(pid, readiness, seconds(order.starter.timeout)):
                _kill_descendants(0 if note.server else order.kill_grace)
                late = f"on {self._host}, its queue's starter was not ready within {order.starter.timeout}"
                return Exit(time.monotonic(), problem=late)
            self._advance(note, Stage.RUNNING, tell=True)

        orphans_cpu_ms, self._open_to = 0, None if order.launch.placeholder else order
        while (reaped := os.wait4(-1, 0))[0] != pid:
            orphans_cpu_ms += _cpu_ms(reaped[2])
        self._open_to = None
        end = exit_of(*reaped[1:])
        out_of_memory = not fits or (order.limit_in_cgroup and cgroups.ran_out_of_memory(note.cgroups))
        if orphans_cpu_ms or out_of_memory:
            end = structs.replace(end, cpu_ms=(end.cpu_ms or 0) + orphans_cpu_ms, out_of_memory=out_of_memory)
        execution = None if order.launch.placeholder else unpack_command(order.launch.command).execution
        if _has_children() or (execution and execution.post):
            note.exit = structs.replace(end, post_failed=bool(execution and execution.post))  # until it has succeeded
            self._advance(note, Stage.EXITED, tell=True)
            console = note.server if execution and execution.console else None
            terminated = stop_notice.read(self._folder.stop_notice(note.attempt))
            grace = order.kill_grace if terminated is None else order.stop_grace
            _kill_descendants(grace, console, terminated or ())
            if execution and execution.post:
                end = structs.replace(end, post_failed=not self._run_post(order, end))
                _kill_descendants(grace, console)
            with suppress(ChildProcessError):  # a console stays until its caller has had all of the output
                while True:
                    os.wait()
        return end

    def _run_post(self, order: Order, end: Exit) -> bool:
        """Whether it succeeded."""
        order.note.spared_until = time.monotonic() + order.stop_grace
        self._advance(order.note, Stage.EXITED, tell=False)
        try:
            with ExitStack() as cleanup:
                program = Program(order.launch, self._folder, self._host, cleanup)
                program.prepare_post(128 + end.signal if end.signal else end.code or 0, order.note.cgroups)
                pid = program.spawn()
        except LaunchFailed as failure:
            log.warning("the post command of attempt %s: %s", order.note.attempt, failure)
            return False
        return os.waitpid(pid, 0)[1] == 0


def _enter_cgroups(order: Order, cleanup: ExitStack) -> None:
    cleanup.callback(cgroups.leave, order.note.cgroups)
    with step("make", "a cgroup", ours=True):
        cgroups.enter(order.note.cgroups)
        if account.is_anothers(order.launch.spec):
            cgroups.limit_cpus(order.note.cgroups, order.launch.spec.needs[SLOTS])


def _spawn_program(program: Program, starter: Starter | None, cleanup: ExitStack) -> tuple[int, int | None]:
    if starter is None or not starter.is_timed:
        return program.spawn(), None
    with step("make", "a pipe"), ExitStack() as on_failure:
        ours, theirs = os.pipe()
        cleanup.callback(os.close, theirs)
        on_failure.callback(os.close, ours)
        pid = program.spawn(third_stream=theirs)
        on_failure.pop_all()
    return pid, ours


def _becomes_ready(starter: int, pipe: int, timeout: float) -> bool:
    """It is ready once it has written to the pipe or closed it. If it exits first, that is the job's outcome."""
    deadline, poll = time.monotonic() + timeout, select.poll()
    poll.register(pipe, select.POLLIN)
    try:
        while not (poll.poll(50) or os.waitid(os.P_PID, starter, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if time.monotonic() >= deadline:
                return False
        return True
    finally:
        os.close(pipe)


def tidy_up(folder: Folder, attempt: Attempt, groups: tuple[str, ...]) -> None:
    discard(*folder.files_of(attempt))
    try:
        cgroups.remove(groups)
    except OSError as error:
        log.warning("attempt %s left its cgroup behind: %s", attempt, error)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants(grace: float, spared: procs.Identity | None = None, terminated: Container[int] = ()) -> None:
    """`spared` is a child that gets only SIGTERM, and is not waited for. The `terminated` have had theirs."""

    def descendants() -> list[procs.Process]:
        table = procs.Table()
        return table.with_descendants(table.children.get(os.getpid(), ()))

    def others() -> list[int]:
        return [process.pid for process in descendants() if process.identity != spared]

    family = descendants()
    procs.send((process.pid for process in family if process.pid not in terminated), signal.SIGTERM)
    procs.send((process.pid for process in family), signal.SIGCONT)
    deadline, pause = time.monotonic() + grace, 0.001
    while _has_children() and (spared is None or not procs.is_alive(spared) or others()):
        if time.monotonic() >= deadline:
            procs.send(others(), signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
