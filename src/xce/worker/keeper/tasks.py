"""The process that serves `xce launch` and a job's console on one host. It runs inside the job, as its owner."""

import signal
import socket
import time
from functools import partial
from select import POLLIN

from xce.net.polling import Interest, Poller, Wire
from xce.protocol import tasks
from xce.worker.keeper.sessions import Session, Variables

PROCESS_NAME = b"xce-tasks"  # by which a keeper tells launched tasks from the job's other processes
# Whatever is meant for the whole job reaches the tasks by itself, and must not end those who carry their output.
SURVIVED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)
_TICK = 1.0


def take_name() -> None:
    with open("/proc/self/comm", "wb") as file:
        file.write(PROCESS_NAME)


class TaskServer:
    def __init__(self, host: str, variables: Variables) -> None:
        self._new_session = partial(Session, host, variables)
        self._poller = Poller((*SURVIVED, signal.SIGCHLD))

    def serve_one(self, connection: socket.socket) -> None:
        """For an `xce launch` on this host, whose connection ends only when it does."""
        session = self._new_session()
        session.attach(Wire(connection), [], outside=False)
        while session.connected:
            self._poller.wait(list(session.interests()))
            session.settle(0)
        session.abandon()

    def serve(self, listener: socket.socket, sessions: dict[str, Session]) -> None:
        """Until SIGTERM has come, and the tasks have ended."""
        newcomers: list[Wire] = []
        shut_until = 0.0

        def accept() -> None:
            nonlocal shut_until
            try:
                newcomers.append(Wire(listener.accept()[0]))
            except OSError:  # out of descriptors, as a rule. The caller stays in the backlog until some are free.
                shut_until = time.monotonic() + _TICK

        def greet(wire: Wire) -> None:
            messages = wire.read()
            if messages or wire.closed:
                newcomers.remove(wire)
            match messages:
                case [tasks.Attach(name, resumed, outside), *more]:
                    if name not in sessions and not resumed and name != tasks.CONSOLE:
                        sessions[name] = self._new_session()
                    if name in sessions and not sessions[name].abandoned:
                        sessions[name].attach(wire, more, outside=outside)
                    else:
                        wire.write(bytearray(tasks.pack(tasks.Over("its tasks there are gone"))))
                        wire.close()
                case [_, *_]:
                    wire.close()

        door, stopping, before = Wire(listener), False, time.monotonic()
        while not stopping or any(each.running or each.connected for each in sessions.values()):
            shut = time.monotonic() < shut_until
            interests: list[Interest] = [] if shut else [(door, POLLIN, accept)]
            interests += ((wire, POLLIN, partial(greet, wire)) for wire in newcomers)
            interests += (interest for session in sessions.values() for interest in session.interests())
            stopping |= signal.SIGTERM in self._poller.wait(interests, _TICK if sessions or shut else None)
            # Time spent suspended is not held against a caller.
            elapsed, before = min((now := time.monotonic()) - before, 2 * _TICK), now
            for name, session in list(sessions.items()):
                session.settle(elapsed)
                if session.abandoned and not session.running:
                    del sessions[name]
