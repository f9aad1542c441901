"""salloc, and the job that srun gets when it is not in one."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xce.cli.submitter import connect_or_start
from xce.client.allocation import Allocation
from xce.client.connection import Connection
from xce.client.places import await_start
from xce.compat.interruption import take_termination_for_ctrl_c
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, refused, works
from xce.compat.slurm import job_options
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.environment import LEDGER
from xce.compat.slurm.reading import from_variables, number
from xce.compat.slurm.request import complete, read_folder, read_request, refusals_worded
from xce.compat.slurm.shape import check_one_memory_option
from xce.model.errors import XceError
from xce.model.templates import LISTING, inherited_names

SALLOC = Table(
    "[OPTIONS] [COMMAND...]",
    "Get nodes, and run a command or your shell here. Its sruns use them, and the job ends when it does.",
    *job_options.SHAPE,
    *job_options.JOB,
    job_options.IMMEDIATE,
    works("--no-shell", "", "return once the job has started; it lasts until its limit or scancel"),
    works("--no-bell", "", "there is no bell anyway"),
    *job_options.ALLOCATION,
    ignored("--bell", "", "there is no bell"),
    *job_options.OTHERS,
    refused("-K --kill-command", "[SIGNAL]", "the command is not signalled when the job ends"),
    job_options.X11,
    leading=True,
)
_OPENING = "Job submit/allocate failed"
_SECONDS_BEFORE_SAYING, _SECONDS_AT_ONCE = 1, 5


def salloc(given: Given) -> int:
    check_one_memory_option(given)
    given = given.over(from_variables(SALLOC, given, job_options.variables("SALLOC")))
    if "--no-shell" in given:
        _hold_without_a_command(given)
        return 0
    argv = given.operands or [os.environ.get("SHELL") or "/bin/sh"]
    with allocation(given, "salloc", "interactive", _OPENING) as held, tempfile.NamedTemporaryFile() as steps:
        notify(given, "salloc", f"Granted job allocation {held.job}")
        left_behind = {*inherited_names(os.environ), "XCE_HOST", "XCE_HOSTFILE"}  # of a job around this command
        variables = {name: text for name, text in os.environ.items() if name not in left_behind} | held.variables
        variables |= {LEDGER: steps.name, LISTING: f"{variables[LISTING]} {LEDGER}"}
        held.status = _run_here(argv, variables, read_folder(given))
        notify(given, "salloc", f"Relinquishing job allocation {held.job}")
    return held.status


def _run_here(argv: list[str], variables: dict[str, str], folder: bytes) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our caller ignores it, every command would seem to succeed
    try:
        child = subprocess.Popen(argv, env=variables, cwd=folder)
    except OSError as error:
        raise XceError(f'Unable to exec command "{argv[0]}": {error.strerror}.') from None
    for keystroke in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends them to the command too
        signal.signal(keystroke, signal.SIG_IGN)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: child.send_signal(number))
    status = child.wait()
    return status if status >= 0 else 128 - status


def _hold_without_a_command(given: Given) -> None:
    with refusals_worded(given, _OPENING):
        connection, request = _prepare(given, "salloc", "no-shell")
        request["options"] |= {"output": os.fsencode(os.devnull), "rerun": False}
        job = connection.write("Submit", **request, argv=[b"/bin/sleep", b"2147483647"])["results"][0]["job"]
    try:
        with _waiting(given, "salloc", job, _OPENING):
            if await_start(connection, job) is None:
                raise XceError(f"Job {job} ended before it started.")
    except (KeyboardInterrupt, Rejected):
        connection.close()
        connection.write("Control", action="cancel", jobs=[(job, None)])
        raise
    notify(given, "salloc", f"Granted job allocation {job}")


def notify(given: Given, command: str, text: str) -> None:
    if "--quiet" not in given:
        complain(f"{command}: {text}")


def _prepare(given: Given, command: str, name: str) -> tuple[Connection, dict[str, Any]]:
    request, connection = read_request(given, command, name), connect_or_start()
    complete(request, given, connection)
    return connection, request


@contextmanager
def allocation(given: Given, command: str, name: str, opening: str) -> Iterator[Allocation]:
    """A job that has started. `opening` is how the command words a refusal."""
    with ExitStack() as stack:
        with refusals_worded(given, opening):
            connection, request = _prepare(given, command, name)
            held = stack.enter_context(Allocation(connection, request, lambda text: complain(f"{command}: {text}")))
        if held.warning:
            given.warn(held.warning)
        with _waiting(given, command, held.job, opening):
            held.wait()
        yield held


@contextmanager
def _waiting(given: Given, command: str, job: int, opening: str) -> Iterator[None]:
    """Says so if it takes long, and raises if it takes too long or is interrupted."""

    def give_up(*_: object) -> None:
        raise Rejected(f"{opening}: Requested nodes are busy")

    def mention() -> None:
        mentioned.set()
        notify(given, command, f"job {job} queued and waiting for resources")

    take_termination_for_ctrl_c()
    if "--immediate" in given:
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm((given.text("--immediate") and number(given, "--immediate")) or _SECONDS_AT_ONCE)
    mentioned, timer = threading.Event(), threading.Timer(_SECONDS_BEFORE_SAYING, mention)
    timer.start()
    try:
        yield
    finally:
        signal.alarm(0)
        timer.cancel()
        timer.join()
    if mentioned.is_set():
        notify(given, command, f"job {job} has been allocated resources")
