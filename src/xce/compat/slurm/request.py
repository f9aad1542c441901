"""A new job's request, from the options that sbatch, srun and salloc share."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xce.cli.submitter import own_settings
from xce.cli.values import parse_text
from xce.client.connection import Connection, NoPrimary
from xce.client.folder import from_here
from xce.compat.options import Given
from xce.compat.slurm import environment, features
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.reading import names_cluster, number, value
from xce.compat.slurm.shape import BAD_GRES, UNAVAILABLE, read_shape
from xce.compat.slurm.times import parse_limit, parse_moment
from xce.compat.slurm.values import parse_dependency, parse_gres, parse_warning, words
from xce.model import limits
from xce.model.errors import XceError
from xce.model.option_values import parse_literal_path

KILL_WAIT = 30  # seconds from SIGTERM to SIGKILL, which scripts' traps count on
BAD_DEPENDENCY, BAD_LICENCE = "Job dependency problem", "Invalid license specification"
_SIGTERM = 15
# Or mpirun would bind the ranks of every job on a host to its first cores. The submitter's own setting comes later.
_MPI_UNBOUND = b"OMPI_MCA_hwloc_base_binding_policy=none", b"PRTE_MCA_hwloc_default_binding_policy=none"
_REFUSALS = {
    "no_such_queue": "Invalid partition name specified",
    "no_default_queue": "No partition specified or system default partition",
    "queue_closed": "Required partition not available (inactive or drain)",
    "no_such_job": BAD_DEPENDENCY,
    "no_such_element": BAD_DEPENDENCY,
    "bad_dependency": BAD_DEPENDENCY,
    "no_such_host": "Invalid node name specified",
    "no_such_project": "Invalid account or account/partition combination specified",
    "no_such_resource": BAD_GRES,
    "no_such_reservation": "Requested reservation is invalid",
    "bad_select": "Invalid feature specification",
    "not_allowed": "Access/permission denied",
    "not_owner": "Access/permission denied",
    "not_operator": "Access/permission denied",
    "over_maximum": UNAVAILABLE,
    "bad_time": "Requested time limit is invalid (missing or exceeds some limit)",
}
_LABELS = {name: f"--{name}" for name in ("comment", "wckey", "qos", "reservation")} | {"features": "--constraint"}


def slurm_words(error: XceError) -> str:
    if isinstance(error, NoPrimary):
        return "Unable to contact slurm controller (connect failure)"
    if (error.cause, error.subject) == ("over_maximum", "time"):
        return _REFUSALS["bad_time"]
    return _REFUSALS.get(error.cause or "", "Unspecified error")


@contextmanager
def refusals_worded(given: Given, opening: str) -> Iterator[None]:
    """For what Slurm's controller, and not its command, would refuse."""
    try:
        yield
    except Rejected as error:
        if error.status != 1 or str(error).startswith(("--", "Invalid numeric", "No cluster", BAD_GRES)):
            raise
        raise Rejected(f"{opening}: {error}", error.because) from None
    except XceError as error:
        is_licence = error.cause == "no_such_resource" and error.subject in parse_gres(given.text("--licenses"))
        raise Rejected(f"{opening}: {BAD_LICENCE if is_licence else slurm_words(error)}", error) from None


def read_folder(given: Given) -> bytes:
    return from_here(value(given, "--chdir", parse_literal_path) or b"")


def read_request(given: Given, command: str, default_name: str) -> dict[str, Any]:
    """Without what is to be run, and without what `complete` adds."""
    names_cluster(given)
    shape, now = read_shape(given), time.time()
    stop = [(_SIGTERM, KILL_WAIT * 1000)]
    options: dict[str, Any] = shape.options | {
        "name": value(given, "--job-name", parse_text) or parse_text(os.path.basename(default_name)[:255]),
        "cwd": read_folder(given),
        "environment": [b"=".join(variable) for variable in environment.exported(given).items()],
        "hold": "--hold" in given,
        "handling": {"on_cancel": stop, "on_limit": stop, "warning": value(given, "--signal", parse_warning)},
        "labels": {"command": command} | _labels(given),
    }
    options["resources"] |= value(given, "--licenses", parse_gres, BAD_LICENCE, 1) or {}
    if queues := words(value(given, "--partition", parse_text) or ""):
        options |= {"queues": queues} if queues[1:] else {"queue": queues[0]}
    if project := value(given, "--account", parse_text):
        options["project"] = project
    if "--time" in given:
        options["time_limit"] = (value(given, "--time", parse_limit) or 0) * 1000 or None
    for name in ("begin", "deadline"):
        if (moment := value(given, f"--{name}", lambda text: parse_moment(text, now))) is not None:
            options[name] = moment * 1000
    if "--exclusive" in given:
        options["exclusive"] = True
    if (priority := _priority(given)) is not None:
        options["priority"] = priority
    if (depends := value(given, "--dependency", parse_dependency, BAD_DEPENDENCY, 1)) and depends["of"]:
        options["depends"] = depends
    if shape.tasks:
        options["labels"] |= {"tasks": str(shape.tasks)}
    if (shape.tasks or 1) > 1 and "--exclusive" not in given:
        options["environment"][:0] = _MPI_UNBOUND
    if shape.cpus_per_task > 1:
        options["labels"] |= {"cpus_per_task": str(shape.cpus_per_task)}
    execution = {"variables": environment.job_variables(given, shape)}
    return {"options": options, "execution": execution, "host": os.uname().nodename, **own_settings()}


def complete(request: dict[str, Any], given: Given, connection: Connection) -> None:
    """Adds what depends on the cluster's hosts and configuration."""
    if constraint := given.text("--constraint"):
        request["options"]["select"] = features.selection_for(connection, constraint)
    if name := given.text("--reservation"):
        from xce.compat.reservations import reserved_hosts  # few jobs pay for the import

        if hosts := reserved_hosts(connection, name):
            request["options"].setdefault("on_hosts", hosts)


def _labels(given: Given) -> dict[str, str]:
    if given.text("--qos", "normal") != "normal":
        given.warn("--qos is only kept with the job: XCE's priorities and limits go by queue, project and user.")
    return {label: text for label, key in _LABELS.items() if (text := value(given, key, parse_text))}


def _priority(given: Given) -> int | None:
    if (use := given.last("--nice", "--priority")) is None:
        return None
    if use.key == "--nice" and not use.value:
        return -100
    amount = number(given, use.key, -(2**32), 2**32) or 0
    return max(-limits.PRIORITY, min(amount if use.key == "--priority" else -amount, limits.PRIORITY))
