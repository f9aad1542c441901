"""Seeing an attached job through: showing its output, cancelling it on Ctrl-C, and passing on its status."""

import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from xce.client.connection import Connection, NoPrimary
from xce.client.conversation import Conversation, Party, Say, terminal_size
from xce.client.jobs import OutputReader, Row, await_end, copy_output, rows
from xce.client.places import await_start
from xce.model.errors import XceError
from xce.protocol.tasks import CONSOLE

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COULD_NOT_LAUNCH = 127
_SECONDS_TO_CANCEL = 2
_SECONDS_BEFORE_EXPLAINING = 2


class Attendant:
    """With a console, the job's streams are ours. Without one, it has no input, and its host keeps its output."""

    def __init__(
        self,
        connection: Connection,
        say: Say,
        console: Literal["pipes", "terminal"] | None = None,
        on_start: Callable[[str], object] | None = None,
    ) -> None:
        self.row: Row = {}  # the job's, once it has ended
        self._connection, self._say, self._console, self._on_start = connection, say, console, on_start
        self._deaf_until = 0.0
        self._attempt = 0
        self._conversation: Conversation | None = None
        self._heeded = [number for number in _INTERRUPTIONS if signal.getsignal(number) != signal.SIG_IGN]  # nohup

    def submit(self, request: dict[str, Any]) -> Any:
        """Until `attend` knows the id, an interruption has to wait. So the wait for a primary comes first."""
        if self._console:
            console = {"console": self._console, "terminal_size": terminal_size()}
            request = request | {"execution": request.get("execution", {}) | console}
        self._connection.call("Status")
        signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
        for number in self._heeded:
            signal.signal(number, self._interrupt)
        return self._connection.write("Submit", **request | {"attached": True})

    def _interrupt(self, number: int, _frame: object = None) -> None:
        # `timeout` and a closing terminal send their signal twice. The second must not cut the cancel short.
        if time.monotonic() >= self._deaf_until:
            self._deaf_until = time.monotonic() + _SECONDS_TO_CANCEL
            raise KeyboardInterrupt(number)

    def attend(self, job: int) -> int:
        timer = threading.Timer(_SECONDS_BEFORE_EXPLAINING, self._explain_waiting, [job])
        timer.daemon = True
        if sys.stderr.isatty():
            timer.start()
        try:
            return self._see_through(job)
        except (NoPrimary, OSError) as error:
            cause = error if isinstance(error, NoPrimary) else f"Cannot pass the output on: {error.strerror}."
            fate = "will end without its streams" if self._console else f"goes on; `xce logs -f {job}` follows it"
            raise XceError(f"{cause} Job {job} {fate}.") from None
        finally:
            timer.cancel()

    def _see_through(self, job: int) -> int:
        output = OutputReader(self._connection, job, None, follow=True)
        follow = partial(self._converse, job) if self._console else partial(self._follow, job, output)
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTIONS)
            follow()
        except BrokenPipeError:
            self._cancel(job)
            return 128 + signal.SIGPIPE
        except KeyboardInterrupt as interruption:
            self._cancel(job)
            self._say(f"Cancelled job {job}, and waiting for it to stop. Ctrl-C again leaves at once.")
            with suppress(BrokenPipeError):  # Ctrl-C has ended the rest of the pipeline too
                follow()
            return 128 + int(interruption.args[0])
        (row,) = rows(self._connection, [(job, None)], each=True)
        self.row = row
        if row["reason"] not in (None, "failed") or row["signal"]:
            self._say(f"Job {job} ended as {row['reason']}: {row['detail']}.")
        return _status(row)

    def _converse(self, job: int) -> None:
        """With each attempt in turn. After an interruption it goes on where it was."""
        while True:
            if self._conversation is not None:
                self._conversation.run(self._heeded, self._interrupt)
            if (place := await_start(self._connection, job, self._attempt)) is None:
                return
            party = Party(place, host := next(iter(place.slots)), CONSOLE, self._say)
            self._conversation, self._attempt = (
                Conversation([party], terminal=self._console == "terminal"),
                place.attempt,
            )
            self._announce(host)

    def _announce(self, host: str) -> None:
        if self._on_start:
            self._on_start(host)

    def _follow(self, job: int, output: OutputReader) -> None:
        if self._on_start and not self._attempt and (place := await_start(self._connection, job)):
            self._attempt = place.attempt
            self._announce(next(iter(place.slots)))
        try:
            copy_output(output)
        except NoPrimary:
            raise
        except XceError as error:
            self._say(str(error))  # the output is out of reach, but the job's status is not
            await_end(self._connection, [(job, None)])

    def _cancel(self, job: int) -> None:
        try:
            self._connection.close()
            self._connection.write("Control", action="cancel", jobs=[(job, None)])
        except KeyboardInterrupt:
            self._say(f"No controller has confirmed the cancel, so job {job} may go on. `xce cancel {job}` ends it.")
            raise
        self._deaf_until = 0

    def _explain_waiting(self, job: int) -> None:
        with suppress(XceError, OSError):  # the main thread meets the same trouble, and reports it
            (row,) = rows(Connection(self._connection.home), [(job, None)], each=True)
            if row["state"] in ("PEND", "HELD") and not row["attempt"]:
                why = f"`xce release {job}` lets it start" if row["state"] == "HELD" else row["detail"]
                why = why or f"`xce why {job}` says what it waits for"
                self._say(f"Job {job} is queued and has not started yet{why and ': '}{why}.")


def _status(row: Row) -> int:
    if row["state"] == "DONE":
        return 0
    if row["reason"] == "launch":
        return _COULD_NOT_LAUNCH
    return 128 + int(row["signal"]) if row["signal"] else row["exit_code"] or 1
