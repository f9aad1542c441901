"""Running prologs and epilogs. A child of the keeper watches each, so its timeout outlasts the keeper."""

import fcntl
import logging
import os
import select
import selectors
import socket
import zlib
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from xce.model.attempt import Attempt, Finding, Reason, Status
from xce.net import inherited
from xce.site_command import Failed, SiteCommand
from xce.worker.keeper.actions import RunEpilog, RunProlog, SiteAction, StopProlog
from xce.worker.keeper.core import Keeper
from xce.worker.keeper.environment import attempt_variables
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.observations import Now
from xce.worker.keeper.records import Task
from xce.worker.keeper.report import append_report

log = logging.getLogger(__name__)

_PASSED = b"\0"  # a child sends this, or else what went wrong


def _owes_report(task: Task) -> Finding | None:
    outcome = task.awaits_epilog
    return outcome if outcome and task.wants_report and not outcome.host_fault else None


class Prologs:
    def __init__(
        self, core: Keeper, folder: Folder, host: str, selector: selectors.BaseSelector, now: Callable[[], Now]
    ) -> None:
        self.in_epilog: set[Attempt] = set()
        self._core, self._folder, self._host, self._selector, self._now = core, folder, host, selector, now
        self._channels: dict[Attempt, socket.socket] = {}

    def carry_out(self, action: SiteAction) -> None:
        config = self._core.config
        match action:
            case RunProlog(task):
                self._start(SiteCommand("prolog", config.prolog, config.prolog_timeout), task)
            case RunEpilog(task):
                self.in_epilog.add(task.attempt)
                self._start(SiteCommand("epilog", config.epilog, config.epilog_timeout), task)
            case StopProlog(attempt) if attempt in self._channels and attempt not in self.in_epilog:
                self._channels[attempt].shutdown(socket.SHUT_WR)

    def _start(self, command: SiteCommand, task: Task) -> None:
        if not (command.line or _owes_report(task)):  # it has just been taken out of the configuration
            self._ended(task.attempt, None)
            return
        try:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                if os.fork() == 0:
                    self._run_in_child(command, task, theirs)
        except OSError as error:
            self._ended(
                task.attempt, f"the {command.name} could not be run: {error.strerror}" if command.line else None
            )
            return
        self._channels[task.attempt] = ours
        self._selector.register(ours, selectors.EVENT_READ, partial(self._hear, command, task.attempt))

    def _hear(self, command: SiteCommand, attempt: Attempt) -> None:
        with self._channels.pop(attempt) as channel:
            self._selector.unregister(channel)
            said = channel.recv(1 << 16)
        failure = said.decode() or f"the process that watched the {command.name} died"
        self._ended(attempt, None if said == _PASSED or not command.line else failure)

    def _ended(self, attempt: Attempt, failure: str | None) -> None:
        if failure is not None:
            log.warning("attempt %s: %s", attempt, failure)
        if attempt in self.in_epilog:
            self.in_epilog.remove(attempt)
            self._core.epilog_ended(attempt, failure)
        else:
            self._core.prolog_ended(attempt, failure and f"on {self._host}, {failure}", self._now())

    def _run_in_child(self, command: SiteCommand, task: Task, channel: socket.socket) -> NoReturn:
        def unwanted() -> bool:
            """The job was cancelled, or its keeper is gone. An epilog is always wanted."""
            return task.awaits_epilog is None and bool(hang_up.poll(0))

        try:
            inherited.close_all_but(channel.fileno())
            hang_up = select.poll()
            hang_up.register(channel, select.POLLIN)
            with open(self._folder.prolog_lock, "ab") as lock:
                # One byte stands for the attempt, so that we wait for whatever a killed keeper began for it.
                fcntl.lockf(lock, fcntl.LOCK_EX, 1, zlib.crc32(str(task.attempt).encode()))
                if outcome := _owes_report(task):
                    append_report(task, outcome)
                try:
                    if command.line:
                        command.run(self._variables(task), unwanted=unwanted)
                    channel.send(_PASSED)
                except Failed as failure:
                    channel.send(str(failure).encode())
            os._exit(0)
        except BrokenPipeError:
            log.info("the keeper is gone, so the next one sees to the epilog of attempt %s", task.attempt)
            os._exit(0)
        finally:
            log.exception("the %s of attempt %s could not be watched", command.name, task.attempt)
            os._exit(1)

    def _variables(self, task: Task) -> dict[bytes, bytes]:
        """None is of the owner's choosing, since these commands may run as root."""
        more = {"XCE_USER": task.spec.user, "XCE_QUEUE": task.spec.queue}
        if outcome := task.awaits_epilog:
            lost = outcome.status is Status.LOST
            more["XCE_REASON"] = Reason.LOST if lost else outcome.reason or ""
            more["XCE_EXIT_CODE"] = "" if outcome.exit_code is None else str(outcome.exit_code)
        encoded = {name.encode(): value.encode() for name, value in more.items()}
        return attempt_variables(task.attempt, task.spec, task.allocation, self._host) | encoded
