"""The process that holds a job's place on each host but its first. The job's tasks there are its descendants."""

import logging
import os
import signal
import socket
from typing import NoReturn

from msgspec import msgpack

from xce.home import short_path
from xce.model.spec import Command
from xce.protocol.daemons import Launch
from xce.worker.keeper import account, procs
from xce.worker.keeper.account import Account
from xce.worker.keeper.environment import host_variables
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.program import find_owner, step, write_host_file
from xce.worker.keeper.tasks import TaskServer

log = logging.getLogger(__name__)


def spawn_placeholder(launch: Launch, folder: Folder, host: str) -> int:
    """A mere fork, so the owner need not be able to run our Python. It opens none of the job's paths."""
    owner, path = find_owner(launch.spec), folder.task_socket(launch.attempt)
    write_host_file(launch, folder, owner)
    with step("listen on", path, ours=True), socket.socket(socket.AF_UNIX) as listener:
        with short_path(path) as name:
            listener.bind(name)
        listener.listen(socket.SOMAXCONN)
        # Held back until it has a handler: the launcher ignores it, and so would its child.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            if (pid := os.fork()) == 0:
                _hold_place(launch, owner, listener, folder, host)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return pid


def _hold_place(launch: Launch, owner: Account | None, listener: socket.socket, folder: Folder, host: str) -> NoReturn:
    try:
        os.setsid()
        procs.close_all_but(listener.fileno())
        os.umask(launch.spec.umask)
        if owner is not None:
            account.become(owner)
            procs.hide_memory()  # it is a copy of the keeper's, with other users' jobs in it
        server = TaskServer(host, host_variables(launch, folder, host))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with account.limited_by(msgpack.decode(launch.command, type=Command).limits if launch.command else {}):
            server.serve(listener)
        os._exit(0)
    finally:
        log.exception("the placeholder of attempt %s failed", launch.attempt)
        os._exit(1)
