"""What `xce run` does once its job is queued: it shows the output, cancels on Ctrl-C, and passes on the status."""

import signal
import sys
import threading
import time
from contextlib import suppress

from xce.cli.terminal import say
from xce.cli.watch import copy_output
from xce.client.connection import Connection, NoPrimary
from xce.client.jobs import OutputReader, Row, progress, rows
from xce.model.errors import XceError

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COULD_NOT_LAUNCH = 127
_SECONDS_TO_CANCEL = 2
_SECONDS_BEFORE_EXPLAINING = 2


class Attendant:
    """Made before the submission: until `attend` knows the id, an interruption has to wait."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._deaf_until = 0.0
        signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
        for number in _INTERRUPTIONS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._interrupt)

    def _interrupt(self, number: int, _frame: object) -> None:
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
            raise XceError(f"{cause} Job {job} goes on; `xce logs -f {job}` follows it.") from None
        finally:
            timer.cancel()

    def _see_through(self, job: int) -> int:
        output = OutputReader(self._connection, job, None, follow=True)
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTIONS)
            self._follow(job, output)
        except BrokenPipeError:
            self._cancel(job)
            return 128 + signal.SIGPIPE
        except KeyboardInterrupt as interruption:
            self._cancel(job)
            say(f"Cancelled job {job}, and waiting for it to stop. Ctrl-C again leaves at once.")
            with suppress(BrokenPipeError):  # Ctrl-C has ended the rest of the pipeline too
                self._follow(job, output)
            return 128 + int(interruption.args[0])
        (row,) = rows(self._connection, [(job, None)], each=True)
        if row["reason"] not in (None, "failed") or row["signal"]:
            say(f"Job {job} ended as {row['reason']}: {row['detail']}.")
        return _status(row)

    def _follow(self, job: int, output: OutputReader) -> None:
        try:
            copy_output(output)
        except NoPrimary:
            raise
        except XceError as error:
            say(str(error))  # the output is out of reach, but the job's status is not
            list(progress(self._connection, [(job, None)], None, 30))

    def _cancel(self, job: int) -> None:
        try:
            self._connection.close()
            self._connection.write("Control", action="cancel", jobs=[(job, None)])
        except KeyboardInterrupt:
            say(f"No controller has confirmed the cancel, so job {job} may go on. `xce cancel {job}` ends it.")
            raise
        self._deaf_until = 0

    def _explain_waiting(self, job: int) -> None:
        with suppress(XceError, OSError):  # the main thread meets the same trouble, and reports it
            (row,) = rows(Connection(self._connection.home), [(job, None)], each=True)
            if row["state"] in ("PEND", "HELD") and not row["attempt"]:
                why = f"`xce release {job}` lets it start" if row["state"] == "HELD" else row["detail"]
                why = why or f"`xce why {job}` says what it waits for"
                say(f"Job {job} is queued and has not started yet{why and ': '}{why}.")


def _status(row: Row) -> int:
    if row["state"] == "DONE":
        return 0
    if row["reason"] == "launch":
        return _COULD_NOT_LAUNCH
    return 128 + int(row["signal"]) if row["signal"] else row["exit_code"] or 1
