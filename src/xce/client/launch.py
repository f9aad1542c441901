"""Starting tasks on a running job's hosts, from inside the job or from outside."""

import os
import signal
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from xce.client.conversation import Conversation, Party, Say, terminal_size
from xce.client.places import Place, enclosing_job, find_job
from xce.model.errors import XceError
from xce.model.templates import inherited_names
from xce.net.polling import Wire
from xce.protocol import tasks
from xce.worker.keeper import stop_notice
from xce.worker.keeper.sessions import Variables, open_output
from xce.worker.keeper.tasks import SURVIVED, TaskServer, take_name

__all__ = ["Place", "Task", "enclosing_job", "find_job", "launch", "shell_status"]

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Task(NamedTuple):
    host: str
    environment: dict[str, str] = {}  # on top of the caller's and the job's
    input: str | None = None  # a path, or "-" for the caller's
    output: str | None = None  # a path, or else the caller's
    error: str | None = None
    append: bool = False
    label: str = ""  # before each line of its output


def shell_status(codes: Iterable[int]) -> int:
    return max(code if code >= 0 else 128 - code for code in codes)


def launch(
    place: Place,
    argv: Sequence[str],
    wanted: Sequence[Task],
    *,
    environment: Mapping[str, str] | None = None,
    cwd: str | None = None,
    terminal: bool = False,
    kill_on_failure: bool = False,
    say: Say = lambda text: print(text, file=sys.stderr),
) -> list[int]:
    """Each task's exit code, or -N after signal N. With `terminal`, the first task has one, and all of our input."""
    if stranger := next((task.host for task in wanted if task.host not in place.slots), None):
        raise XceError(f"Job {place.job} has no host '{stranger}'.")
    variables, cwd = dict(os.environ if environment is None else environment), os.path.abspath(cwd or ".")
    if place.host is None:
        for name in inherited_names(variables):
            variables.pop(name, None)
    if terminal:
        wanted = [wanted[0]._replace(input=tasks.FORWARDED), *(task._replace(input=None) for task in wanted[1:])]
    hosts = dict.fromkeys(task.host for task in wanted)
    parties = {host: Party(place, host, os.urandom(16).hex(), say) for host in hosts}
    with ExitStack() as cleanup:
        if place.host in parties:  # first, so that it holds none of our files and connections
            cleanup.callback(os.waitpid, _serve_here(parties[place.host]), 0)  # so that the job is charged for them
        for party in parties.values():
            cleanup.callback(party.hang_up)
        streams, orders = _plan(wanted, cwd, cleanup)
        size = terminal_size() if terminal else None
        for host, party in parties.items():
            party.streams |= streams
            party.reads = any(order.input == tasks.FORWARDED for order in orders[host])
            party.channel.send(tasks.Start(list(argv), variables, cwd, orders[host], len(wanted), size))

        def send(number: int) -> None:
            for host, party in parties.items():
                if not (number == signal.SIGTERM and host == place.host and _was_terminated_with_the_job(place)):
                    party.channel.send(tasks.Interrupt(number))

        def pass_on(number: int) -> None:
            if number in PASSED_ON:
                if place.host is None and any(party.out_of_reach for party in parties.values()):
                    raise KeyboardInterrupt
                send(number)

        def must_kill() -> bool:
            return kill_on_failure and any(any(party.codes.values()) for party in parties.values())

        conversation = Conversation(list(parties.values()), terminal=terminal)
        conversation.run(SURVIVED, pass_on, must_kill)
        if must_kill():
            send(signal.SIGKILL)
            conversation.run(SURVIVED, pass_on)
    return [parties[task.host].codes[rank] for rank, task in enumerate(wanted)]


def _was_terminated_with_the_job(place: Place) -> bool:
    """Then so were the tasks on this host."""
    scripts = os.path.dirname(os.environ["XCE_HOSTFILE"])
    terminated = stop_notice.read(stop_notice.path_in(scripts, place.job, place.index or 0, place.attempt))
    return os.getpid() in (terminated or ())


def _plan(wanted: Sequence[Task], cwd: str, cleanup: ExitStack) -> tuple[dict[int, int], dict[str, list[tasks.Order]]]:
    """We write the files that several hosts share, or each would empty it of the others' lines, and labelled ones."""
    writers: dict[str, str] = {}
    ours: dict[str, int] = {}
    streams: dict[int, int] = {}
    for task in wanted:
        for path in filter(None, (task.output, task.error)):
            if path not in ours and (task.label or writers.setdefault(path, task.host) != task.host):
                ours[path] = stream = 3 + len(ours)
                streams[stream] = open_output(cwd, path, append=task.append)
                cleanup.callback(os.close, streams[stream])
    orders: dict[str, list[tasks.Order]] = {}
    for rank, task in enumerate(wanted):
        output, error = (ours.get(path, path) if path else own for own, path in enumerate((task.output, task.error), 1))
        order = tasks.Order(rank, task.environment, task.input, output, error, task.append, task.label)
        orders.setdefault(task.host, []).append(order)
    return streams, orders


def _serve_here(party: Party) -> int:
    """These tasks are our descendants, so they need no daemon, and stay inside whatever a starter has put us in."""
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            ours.close()
            take_name()
            TaskServer(party.host, Variables({}, {})).serve_one(theirs)
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    theirs.close()
    party.hold(Wire(ours))
    return pid
