"""Holding a job's hosts for a command that runs here, and starts its own tasks on them."""

import os
import signal
import threading
from typing import Any, Self

from xce.client.connection import Connection
from xce.client.conversation import Conversation, Party, Say
from xce.client.jobs import await_end, rows
from xce.client.places import Place, await_start
from xce.model.errors import XceError
from xce.model.templates import LISTING
from xce.protocol.tasks import CONSOLE

# It is an interactive job like any other, so it ends if this process is killed.
_HOLD = (b"/bin/sh", b"-c", b"trap '' USR1 USR2; read code; exit ${code:-1}")
_TRUE_EVERYWHERE = ("XCE_JOB_ID", "XCE_ATTEMPT", "XCE_HOSTS", LISTING)


class Allocation:
    """Entering it submits the job. Leaving it ends the job with `status`, or after an exception cancels it."""

    job: int
    warning: str | None
    answer: dict[str, Any]
    place: Place
    variables: dict[str, str]  # for a command that runs here

    def __init__(self, connection: Connection, request: dict[str, Any], say: Say) -> None:
        self.status = 0
        self._connection, self._say = connection, say
        execution = request.get("execution", {}) | {"console": "pipes"}
        self._request = request | {"argv": _HOLD, "attached": True, "execution": execution}
        self._holder: threading.Thread | None = None
        self._released = False

    def __enter__(self) -> Self:
        self.answer = self._connection.write("Submit", **self._request)
        self.job, self.warning = self.answer["results"][0]["job"], self.answer["warning"]
        return self

    def wait(self) -> None:
        attempt = 0
        while place := await_start(self._connection, self.job, attempt):
            if self._take(place):
                return
            attempt = place.attempt
        (row,) = rows(self._connection, [(self.job, None)], each=True)
        raise XceError(f"Job {self.job} ended as {row['reason']} before it could be used: {row['detail']}.")

    def _take(self, place: Place) -> bool:
        console = Party(place, next(iter(place.slots)), CONSOLE, self._say)
        reading, self._release = os.pipe()
        conversation = Conversation([console], source=reading)
        conversation.run(until=lambda: console.variables is not None)
        if console.variables is None:
            os.close(self._release)
            return False
        names = (*_TRUE_EVERYWHERE, *console.variables.get(LISTING, "").split())
        self.place, self.variables = (
            place,
            {name: console.variables[name] for name in names if name in console.variables},
        )
        self._conversation = conversation
        self._holder = threading.Thread(target=self._hold, daemon=True)
        self._holder.start()
        return True

    def _hold(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._conversation.run()
        except XceError as error:
            self._say(str(error))
        if not self._released:
            self._say(f"Job {self.job} has ended, so its hosts are no longer held.")

    def __exit__(self, kind: object, *details: object) -> None:
        self._released, connection, ref = True, self._connection, (self.job, None)
        connection.close()
        if kind is None and self._holder is not None and self._holder.is_alive():
            os.write(self._release, b"%d\n" % self.status)
            self._holder.join(connection.patience)
            counts = await_end(connection, [ref], connection.patience)
            if counts.keys() <= {"DONE", "EXIT"}:
                return
        connection.write("Control", action="cancel", jobs=[ref])
