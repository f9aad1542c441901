"""scancel."""

import signal

from xce.cli.values import parse_text
from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, Ref
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, refused, works
from xce.compat.slurm import changes, jobs
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.reading import CLUSTERS, names_cluster, value
from xce.compat.slurm.values import job_words
from xce.home import Home
from xce.model.errors import BadInput
from xce.model.option_values import parse_signal

SCANCEL = Table(
    "[OPTIONS] [JOB...]",
    "Cancel jobs, or signal them. It says nothing of one that has already ended.",
    works("-n --jobname --name", "NAME", "jobs with this name"),
    works("-u --user", "USERS", "these users' jobs"),
    works("--me", "", "your jobs"),
    works("-p --partition", "QUEUES", "in these queues"),
    works("-A --account", "PROJECTS", "of these projects"),
    works("-q --qos", "NAMES", "with this --qos"),
    works("--wckey", "KEYS", "with this --wckey"),
    works("-w --nodelist", "HOSTS", "on these hosts"),
    works("-t --state", "STATE", "PENDING, RUNNING or SUSPENDED"),
    works("-s --signal", "SIGNAL", "send this to srun's tasks instead; KILL cancels with no grace"),
    works("-b --batch", "", "the signal goes to the script's own process"),
    works("-f --full", "", "the signal goes to every process"),
    works("-Q --quiet", "", "no error for a job that has ended"),
    works("-v --verbose", "", "name each job, and those that have ended"),
    CLUSTERS,
    ignored("-H --hurry", "", "there are no burst buffers"),
    refused("-i --interactive", "", "it never asks"),
    refused("-R --reservation", "NAME", "jobs do not belong to reservations; use -w"),
)
_GONE = ("ended", "no_such_job", "no_such_element")


def scancel(given: Given) -> int:
    names_cluster(given)
    _refuse_blanks(given)
    ids = jobs.read_ids(given.operands, "Invalid job id {}")
    number = value(given, "--signal", parse_signal, f"Unknown job signal: {given.text('--signal')}", 1)
    if any(step not in ("", "batch") for _, step in ids):
        raise BadInput("A step cannot be named. Signal its srun, or all of the job's steps with --signal.")
    if (states := jobs.read_states(given, "--state")) and states - {"PENDING", "RUNNING", "SUSPENDED"}:
        raise Rejected("Valid job states are PENDING, RUNNING, and SUSPENDED", bare=True)
    connection = Connection(Home.find())
    refs, native = _choose(connection, given, jobs.merged(ids), states), jobs.native_states(states or ())
    cancels = number in (None, signal.SIGKILL)
    if "--verbose" in given:
        for ref in refs:
            complain(f"scancel: {'Terminating' if cancels else f'Signal {number} to'} job {changes.name_of(ref)}")
    if cancels:
        failures = list(changes.send(connection, "Control", refs, action="cancel", states=native))
        if number:  # what has not started, or has gone already, needs no more
            list(changes.send(connection, "Control", refs, action="signal", signal=number, states=native))
    else:
        to_script = "--batch" in given or any(step for _, step in ids)
        scope = "all" if "--full" in given else "command" if to_script else "tasks"
        signalled = changes.send(
            connection, "Control", refs, action="signal", signal=number, scope=scope, states=native
        )
        failures = list(signalled)
    status = 0
    for ref, cause, words in failures:
        harmless = cause in _GONE and (cancels or "--quiet" in given or not ids)
        harmless |= cause == "not_running" and not ids  # a selection may well catch jobs that wait
        if not harmless or "--verbose" in given:
            complain(f"scancel: error: Kill job error on job id {changes.name_of(ref)}: {words}")
        status = status or int(not harmless)
    return status


def _refuse_blanks(given: Given) -> None:
    """One is most likely a shell variable that was not set, and leaving it out would cancel more than was meant."""
    for use in given.uses:
        if SCANCEL.named[use.key].value and use.key != "--clusters" and not job_words(use.value):
            raise BadInput(f"{use.key} is empty.")
    if not all(map(job_words, given.operands)):
        raise Rejected("Invalid job id", "It is empty.")


def _choose(connection: Connection, given: Given, named: list[Ref], states: set[str] | None) -> list[Ref]:
    keys = {"queues": "--partition", "projects": "--account", "wckey": "--wckey"}
    wanted = jobs.Filter(given, users="--user", qos="--qos", hosts="--nodelist", **keys)
    wanted.wanted["names"] = set(given.every("--name", parse_text))  # a comma is part of the name
    if "--me" in given:
        wanted.wanted["users"].add(jobs.me())
    if not (wanted or states):
        if not named:
            raise Rejected("No job identification provided")
        return named
    native = jobs.native_states(states) if states else ACTIVE
    found = jobs.fetch(connection, named or wanted.select(connection, controllable=True), native)
    matching = [job for job in found if wanted.matches(job)]
    if wanted.wanted["hosts"] or any(spans for _, spans in named):
        return [job.ref for job in matching]
    return [(number, None) for number in dict.fromkeys(job["id"] for job in matching)]
