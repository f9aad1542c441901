"""`scontrol update`."""

import time
from collections.abc import Callable
from typing import Any

from xce.cli.values import parse_text, parse_whole
from xce.client.connection import Connection
from xce.client.jobs import Ref
from xce.compat.slurm import features, hostlists, jobs
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.times import parse_limit, parse_moment
from xce.compat.slurm.values import abbreviated, one_of, parse_dependency, parse_gres, parse_memory
from xce.model import limits
from xce.model.errors import BadInput, suggest

Options = dict[str, Any]

_PRIORITIES = -limits.PRIORITY, limits.PRIORITY
_OF_A_JOB: dict[str, Callable[[str], Options]] = {
    "JobName": lambda text: {"name": parse_text(text)},
    "Name": lambda text: {"name": parse_text(text)},
    "Partition": lambda text: {"queue": parse_text(text)},
    "Account": lambda text: {"project": parse_text(text)},
    "TimeLimit": lambda text: {"time_limit": (parse_limit(text) or 0) * 1000 or None},
    "StartTime": lambda text: {"begin": parse_moment(text, time.time()) * 1000},
    "EligibleTime": lambda text: {"begin": parse_moment(text, time.time()) * 1000},
    "Deadline": lambda text: {"deadline": parse_moment(text, time.time()) * 1000},
    "Dependency": lambda text: {"depends": parse_dependency(text)},
    "Priority": lambda text: {"priority": parse_whole(text, *_PRIORITIES)},
    "Nice": lambda text: {"priority": -parse_whole(text or "100", *_PRIORITIES)},
    "ArrayTaskThrottle": lambda text: {"max_running": parse_whole(text, 0) or limits.ARRAY_ELEMENTS},
    "MinMemoryNode": lambda text: {"resources": {"mem": parse_memory(text)}},
    "MinCPUsNode": lambda text: {"resources": {"slots": parse_whole(text, 1)}},
    "Gres": lambda text: {"resources": parse_gres(text)},
    "Licenses": lambda text: {"resources": parse_gres(text)},
    "ExcNodeList": lambda text: {"not_on_hosts": hostlists.read(text)},
    "Features": lambda text: {"labels": {"features": parse_text(text)}},
    "Comment": lambda text: {"labels": {"comment": parse_text(text)}},
    "WCKey": lambda text: {"labels": {"wckey": parse_text(text)}},
}
_NODE_ACTIONS = {"DRAIN": "close", "RESUME": "open", "UNDRAIN": "open", "IDLE": "open"}
_PARTITION_ACTIONS = {
    "UP": ("open", "resume"),
    "DOWN": ("open", "pause"),
    "DRAIN": ("close", "resume"),
    "INACTIVE": ("close", "pause"),
}


def _unsupported(name: str, text: str, known: list[str]) -> Rejected:
    words = f"Update of this parameter is not supported: {name}={text}"
    return Rejected(words, suggest(name, known), bare=True, then="Request aborted")


def job_changes(connection: Connection, refs: list[Ref], settings: dict[str, str]) -> list[tuple[list[Ref], Options]]:
    """The options for the jobs. They differ from job to job if a time limit is changed by an amount."""
    options: Options = {"resources": {}, "labels": {}}
    shift = None
    for name, text in settings.items():
        if name.endswith(("+", "-")):
            name, text = name[:-1], name[-1] + text
        if (key := abbreviated(name, _OF_A_JOB)) is None:
            raise _unsupported(name, text, list(_OF_A_JOB))
        try:
            if key == "TimeLimit" and text.startswith(("+", "-")):
                shift = (parse_limit(text[1:]) or 0) * int(f"{text[0]}1")
                continue
            for option, setting in _OF_A_JOB[key](text).items():
                options[option] = options[option] | setting if option in ("resources", "labels") else setting
        except BadInput as error:
            raise Rejected(f"Invalid {key} value", error) from None
        if key == "Features":
            options["select"] = features.selection_for(connection, text)
    if shift is None:
        return [(refs, options)]
    present = {job["id"]: job["time_limit_seconds"] for job in jobs.fetch(connection, refs)}
    if any(limit is None or limit + shift <= 0 for limit in present.values()):
        raise Rejected("Invalid TimeLimit value", "The job has no limit to change, or none would be left.")
    return [([ref], options | {"time_limit": int(max(present.get(ref[0], 0) + shift, 1) * 1000)}) for ref in refs]


def _only(settings: dict[str, str], *names: str) -> dict[str, str]:
    for name, text in settings.items():
        if not abbreviated(name, names):
            raise _unsupported(name, text, list(names))
    return {abbreviated(name, names) or name: text for name, text in settings.items()}


def update_nodes(connection: Connection, names: str, settings: dict[str, str]) -> None:
    known = _only(settings, "State", "Reason")
    action = _NODE_ACTIONS[one_of(*_NODE_ACTIONS)(known.get("State", ""))]
    for host in hostlists.read_some(names):
        connection.write("ControlHost", action=action, host=host, reason=parse_text(known.get("Reason", "")))


def update_partition(connection: Connection, name: str, settings: dict[str, str]) -> None:
    for action in _PARTITION_ACTIONS[one_of(*_PARTITION_ACTIONS)(_only(settings, "State").get("State", ""))]:
        connection.write("ControlQueue", action=action, queue=parse_text(name))
