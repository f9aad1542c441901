"""Starting the process that takes launches into a job on this host. The tasks are its descendants.

On each host but the first it is the placeholder, which is all that the job has there. On the first, it is started for
an interactive job, and for any other once somebody asks.
"""

import logging
import os
import signal
import socket
from typing import NamedTuple, NoReturn

from xce.home import remove_files, short_path
from xce.net import inherited
from xce.protocol.daemons import Launch
from xce.protocol.tasks import CONSOLE
from xce.worker.keeper import account, cgroups, procs
from xce.worker.keeper.account import Account
from xce.worker.keeper.environment import default_variables, imposed_variables
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.program import find_owner, step, unpack_command, write_host_files
from xce.worker.keeper.sessions import Console, Session, Streams, Variables
from xce.worker.keeper.tasks import TaskServer, take_name

log = logging.getLogger(__name__)


class Interactive(NamedTuple):
    command: procs.Identity | None
    streams: Streams

    def kill(self, number: int) -> None:
        if self.command and procs.is_alive(self.command):
            procs.send([self.command[0]], number)


def spawn_placeholder(launch: Launch, folder: Folder, host: str) -> int:
    write_host_files(launch, unpack_command(launch.command), folder, find_owner(launch.spec))
    return spawn_server(launch, folder, host)


def spawn_server(
    launch: Launch, folder: Folder, host: str, groups: tuple[str, ...] = (), interactive: Interactive | None = None
) -> int:
    """A mere fork, so the owner need not be able to run our Python. It joins the cgroups `groups`."""
    owner, path = find_owner(launch.spec), folder.task_socket(launch.attempt)
    with step("listen on", path, ours=True), socket.socket(socket.AF_UNIX) as listener:
        remove_files(path)
        with short_path(path) as name:
            listener.bind(name)
        listener.listen(socket.SOMAXCONN)
        # Held back until it has a handler: the launcher ignores it, and so would its child.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            if (pid := os.fork()) == 0:
                _serve(launch, owner, listener, folder, host, groups, interactive)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return pid


def _serve(
    launch: Launch,
    owner: Account | None,
    listener: socket.socket,
    folder: Folder,
    host: str,
    groups: tuple[str, ...],
    interactive: Interactive | None,
) -> NoReturn:
    try:
        os.setsid()
        take_name()
        cgroups.join(groups)
        streams = {each for each in interactive.streams[:3] if each is not None} if interactive else ()
        inherited.close_all_but(listener.fileno(), *streams)
        os.umask(launch.spec.umask)
        if owner is not None:
            account.become(owner)
            procs.hide_memory()  # it is a copy of the keeper's, with other users' jobs in it
        command = unpack_command(launch.command)
        variables = Variables(
            _decoded(default_variables(launch)), _decoded(imposed_variables(launch, command, folder, host))
        )
        server, sessions = TaskServer(host, variables), dict[str, Session]()
        if interactive:
            sessions[CONSOLE] = Console(host, variables, interactive.streams, interactive.kill)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with account.limited_by(command.limits):
            server.serve(listener, sessions)
        os._exit(0)
    finally:
        log.exception("the process that takes launches into attempt %s failed", launch.attempt)
        os._exit(1)


def _decoded(variables: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
