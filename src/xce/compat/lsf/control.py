"""`bkill`, `bstop`, `bresume` and `brequeue`."""

import signal
from collections.abc import Callable
from typing import Any

from xce.cli.pending import hosts_out_of_contact
from xce.client.connection import Connection
from xce.client.jobs import ENDED, Ref, batches
from xce.compat.lsf.choosing import FILTERS, Choice, lately
from xce.compat.lsf.errors import FAILED, Rejected
from xce.compat.lsf.values import parse_signal
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, refused, works
from xce.model.ranges import format_ref

Result = dict[str, Any]

_USAGE = "[OPTIONS] [JOB... | 0]"
_REASON = ignored("-C", "REASON", "no reason is recorded")

BKILL = Table(
    _USAGE,
    "End jobs. One from bsub gets SIGINT, SIGTERM and SIGKILL, 10 s apart. 0 is every job that the options select; "
    "without it they select only the newest, but `-J` all of that name.",
    *FILTERS,
    works("-s", "SIGNAL", "send this instead; INT, TERM and KILL also end a pending job"),
    works("-r", "", "end it now, without waiting for its host"),
    works("-d", "", "a running job ends as DONE"),
    works("-b", "", "no line for each job"),
    works("-l", "", "list the signals"),
    _REASON,
)
BSTOP = Table(_USAGE, "Hold pending jobs, and suspend running ones.", *FILTERS, works("-a", "", "as 0"), _REASON)
BRESUME = Table(_USAGE, "Undo `bstop` or `bsub -H`.", *FILTERS, _REASON)
BREQUEUE = Table(
    _USAGE,
    "Stop running jobs, and queue them again. A job that was killed never runs again.",
    *FILTERS,
    works("-r", "", "those that run, which is the default"),
    works("-d", "", "those that are DONE"),
    works("-e", "", "those that have failed"),
    works("-a", "", "all three"),
    refused("-H", "", "follow it with `bstop`"),
    refused("-p", "", "`btop` moves a job to the front"),
)

_PROBLEMS = {
    "no_such_job": "No matching job found",
    "no_such_element": "No matching job found",
    "not_owner": "User permission denied",
    "ended": "Job has already finished",
    "not_pending": "Job has already started",
    "not_running": "Job has not started yet",
    "not_held": "Job is not suspended",
    "no_such_queue": "No such queue",
    "queue_closed": "Queue has been closed",
}
_WAITING, _RUNNING = ("PEND", "HELD"), ("RUN", "SUSP", "UNKNOWN")


def targets(given: Given, choice: Choice, *, everything: bool = False, since: int | None = None) -> list[Ref]:
    if choice.named:
        if choice.filtered:
            given.warn("options that select jobs are ignored when a job is named.")
        return choice.named
    if not (everything or choice.everything or choice.filtered):
        raise Rejected("Job ID or one of '-m', '-u', '-q', '-g' and '-J' must be specified.")
    refs = choice.on_host(choice.select(since=since))
    if not refs:
        raise Rejected("No matching job found" if choice.filtered else "No unfinished job found")
    return refs if everything or choice.everything or "-J" in given else refs[-1:]


def send(connection: Connection, op: str, refs: list[Ref], **fields: object) -> list[Result]:
    answers = [connection.write(op, jobs=batch, lenient=True, **fields) for batch in batches(refs)]
    results = [result for answer in answers for result in answer["results"]]
    if pending := hosts_out_of_contact(results):
        complain(f"Warning: {pending}")
    return results


def report(choice: Choice, refs: list[Ref], results: list[Result], done: Callable[[str], str | None]) -> int:
    """A selection may well catch jobs that the action does not apply to, and fails only if it applies to none."""
    worked = any(not result["problem"] for result in results)
    status = 0
    for ref, result in zip(refs, results, strict=True):
        if not result["problem"]:
            if line := done(format_ref(ref)):
                print(line, flush=True)
        elif choice.named or not worked:
            complain(f"Job <{format_ref(ref)}>: {_PROBLEMS.get(result['cause']) or 'Job ' + result['problem']}")
            status = FAILED
    return status


def _either(first: list[Result], second: list[Result]) -> list[Result]:
    """An array may have elements for both actions, and it is enough that one applied."""
    return [other if one["problem"] else one for one, other in zip(first, second, strict=True)]


def _act(connection: Connection, refs: list[Ref], *actions: str) -> list[Result]:
    first, second = (send(connection, "Control", refs, action=action) for action in actions)
    return _either(first, second)


def bkill(given: Given) -> int:
    if "-l" in given:
        print(" ".join(each.name.removeprefix("SIG") for each in signal.Signals))
        return 0
    number, choice = given.get("-s", parse_signal), Choice(given)
    if number and given.last("-r", "-d"):
        raise Rejected("bkill: -s cannot be used with -r or -d.")
    if number in (signal.SIGSTOP, signal.SIGCONT):
        return bstop(given) if number == signal.SIGSTOP else bresume(given)
    refs, connection = targets(given, choice), choice.connection
    if number is None or number == signal.SIGKILL:
        action = "force-cancel" if "-r" in given else "cancel"
        results = send(connection, "Control", refs, action=action, as_done="-d" in given)
        if number:
            send(connection, "Control", refs, action="signal", signal=number)
    elif number in (signal.SIGINT, signal.SIGTERM):
        # In this order, a job that starts meanwhile is not missed.
        cancelled = send(connection, "Control", refs, action="cancel", states=_WAITING)
        results = _either(cancelled, send(connection, "Control", refs, action="signal", signal=number))
    else:
        results = send(connection, "Control", refs, action="signal", signal=number)
    what = "terminated" if number in (None, signal.SIGKILL) else "signaled"
    return report(choice, refs, results, lambda job: None if "-b" in given else f"Job <{job}> is being {what}")


def bstop(given: Given) -> int:
    refs = targets(given, choice := Choice(given), everything="-a" in given)
    return report(choice, refs, _act(choice.connection, refs, "hold", "suspend"), "Job <{}> is being stopped".format)


def bresume(given: Given) -> int:
    refs = targets(given, choice := Choice(given))
    return report(choice, refs, _act(choice.connection, refs, "release", "resume"), "Job <{}> is being resumed".format)


def brequeue(given: Given) -> int:
    chosen = {"-r": _RUNNING, "-d": ("DONE",), "-e": ("EXIT",), "-a": _RUNNING + ENDED}
    states = sorted({state for flag, states in chosen.items() if flag in given for state in states} or _RUNNING)
    since = None if set(states).isdisjoint(ENDED) else lately()
    refs = targets(given, choice := Choice(given), since=since)
    results = send(choice.connection, "Control", refs, action="requeue", states=states)
    return report(choice, refs, results, "Job <{}> is being requeued".format)
