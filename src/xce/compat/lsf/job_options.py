"""The options that bsub and bmod share, and what they make of a request's `options`."""

import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from xce.cli.values import parse_nonempty, parse_text, parse_whole
from xce.client.connection import Connection
from xce.client.folder import from_here
from xce.compat.lsf import settings, values
from xce.compat.lsf.requirements import Requirement
from xce.compat.options import Given, Warn, ignored, works
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.units import now_ms

Options = dict[str, Any]

NO_PROJECT = "default"
_NO_MAIL = "no mail is sent"
_NOT_ENFORCED = "this limit is not enforced"
_MOMENT = "[[[YEAR:]MONTH:]DAY:]H:M"

SHARED = (
    works("-J", "NAME", "its name; `name[1-100:2,200]%10` is an array, with a cap on running elements"),
    works("-Jd", "TEXT", "a description"),
    works("-q", "'QUEUE...'", "the first of them that takes the job"),
    works("-P", "PROJECT", "its project"),
    works("-g", "/GROUP", "a label to select jobs by; it carries no limit or share"),
    works("-G", "GROUP", "a label to select jobs by; it carries no limit or share"),
    works("-app", "PROFILE", "a label for a submit filter to act on; XCE has no profiles itself, and warns of that"),
    works("-sp", "N", "its priority in its queue; the default is 0"),
    works("-n", "LEAST[,MOST]", "slots, on one host if one has room"),
    works("-nnodes", "N", "hosts, which share `-n` evenly; without `-n`, one slot on each"),
    works("-m", "'HOST...'", "the hosts and host groups that it may use"),
    works("-x", "", "takes every slot of its hosts"),
    works("-R", "STRING", "a resource string; repeatable"),
    works("-M", "SIZE", "the memory limit on each host, which is also reserved unless `rusage[mem]` says otherwise"),
    works("-gpu", "SPEC", "`num=N[/task]` and `gmodel=TYPE`; other parts get a warning"),
    works("-W", "[H:]M", "the run limit; `1:30` is 90 minutes"),
    works("-We", "[H:]M", "an estimate of the run time, for `xce why`"),
    works("-c", "[H:]M", "the limit on CPU time"),
    works("-wa", "SIGNAL", "together, a warning before the run limit"),
    works("-wt", "[H:]M", "together, a warning before the run limit"),
    works("-b", _MOMENT, "not before this time"),
    works("-t", _MOMENT, "it is ended at this time"),
    works("-w", "EXPR", "a dependency"),
    works("-ti", "", "it ends, and does not stay pending, once its dependency cannot be met"),
    works("-r", "", "rerun it if its host is lost"),
    works("-rn", "", "do not, whatever the queue's default"),
    works("-Q", "'CODE...'", "exit codes that requeue it, such as `all ~1`"),
    works("-cwd", "FOLDER", "where it runs"),
    works("-o", "FILE", "output, to append to; `%J` is the id and `%I` the index"),
    works("-e", "FILE", "the same for stderr, which otherwise joins the output"),
    ignored("-u", "ADDRESS", _NO_MAIL),
    ignored("-B", "", _NO_MAIL),
    ignored("-Ne", "", _NO_MAIL),
    ignored("-notify", "EVENTS", _NO_MAIL),
    ignored("-D", "SIZE", _NOT_ENFORCED),
    ignored("-F", "SIZE", _NOT_ENFORCED),
    ignored("-v", "SIZE", _NOT_ENFORCED),
    ignored("-p", "N", _NOT_ENFORCED),
    ignored("-T", "N", _NOT_ENFORCED),
    ignored("-eptl", "[H:]M", _NOT_ENFORCED),
    ignored("-ptl", "[H:]M", _NOT_ENFORCED),
    ignored("-sla", "CLASS", "there are no service classes"),
    ignored("-Lp", "PROJECT", "there are no licence projects"),
    ignored("-mig", "MINUTES", "jobs are not migrated"),
)
_LABELS = {"-Jd": "comment", "-g": "group", "-G": "user_group", "-app": "app"}


def host_names(connect: Callable[[], Connection]) -> Callable[[str], bool]:
    """Tells whether any host has a variable or resource of some name. Most jobs never need to ask."""

    @cache
    def names() -> set[str]:
        hosts = connect().call("Hosts")
        return {name for host in hosts for name in (*host["variables"], *(each["name"] for each in host["resources"]))}

    return lambda name: name in names()


def plain_options(given: Given) -> Options:
    """All that is given, other than amounts, handling and files."""
    moment = partial(values.parse_moment, now=now_ms())
    readers: dict[str, tuple[str, Callable[[str], object]]] = {
        "-P": ("project", parse_project),
        "-sp": ("priority", lambda text: parse_whole(text, -limits.PRIORITY, limits.PRIORITY)),
        "-m": ("on_hosts", partial(values.parse_hosts, warn=given.warn)),
        "-x": ("exclusive", lambda _: True),
        "-W": ("time_limit", lambda text: values.parse_minutes(text) or None),
        "-We": ("estimate", lambda text: values.parse_minutes(text) or None),
        "-b": ("begin", moment),
        "-t": ("deadline", moment),
        "-w": ("depends", partial(parse_depends, warn=given.warn)),
        "-Q": ("requeue_on", values.parse_exit_codes),
        "-cwd": ("cwd", parse_folder),
    }
    options: Options = {name: given.get(key, read) for key, (name, read) in readers.items() if key in given}
    if labels := {name: given.get(key, parse_text) for key, name in _LABELS.items() if key in given}:
        options["labels"] = labels
    if "-app" in given:
        given.warn("-app is only kept with the job, for a submit filter: there are no application profiles.")
    if queues := given.get("-q", parse_queues):
        options |= {"queues": queues} if queues[1:] else {"queue": queues[0]}
    if "-w" in given or "-ti" in given:
        options["stays_pending"] = "-ti" not in given
    if rerun := given.last("-r", "-rn"):
        options["rerun_lost"] = "yes" if rerun.key == "-r" else "no"
    return options


def parse_depends(text: str, warn: Warn) -> dict[str, Any]:
    from xce.compat.lsf.dependencies import negates, parse_dependency  # most jobs do not pay for the import

    depends = parse_dependency(text, last_only=settings.setting("JOB_DEP_LAST_SUB") == "1")
    if negates(depends):
        warn("-w: unlike in LSF, ! waits for a verdict: !done(a) holds once a has failed, and not while it runs.")
    return depends


def parse_project(text: str) -> str:
    """Clients pass back the name that a job without a project is shown with."""
    return "" if text == NO_PROJECT else parse_nonempty(text)


def parse_queues(text: str) -> list[str]:
    return [parse_nonempty(name) for name in text.split() or [""]]


def parse_folder(text: str) -> bytes:
    if pattern := re.search("%(J|I|E[JI]|[PUGH])", text):
        raise BadInput(f"the pattern {pattern[0]} is not supported in a job's folder.")
    return from_here(os.fsencode(os.path.expanduser(parse_nonempty(text) and text)))


def output_path(given: Given, keys: tuple[str, ...], extension: str, folder: bytes) -> bytes | None:
    """Where a folder is named, the file in it is named for the job. `folder` is where the job runs."""
    if not (use := given.last(*keys)):
        return None
    path = use.read(values.parse_path)
    if path.endswith(b"/") or os.path.isdir(os.path.join(folder, path)):
        return os.path.join(path, f"%j.{extension}".encode())
    return path


def handling_options(given: Given) -> Options:
    handling: Options = {}
    if "-c" in given:
        handling["cpu_limit"] = given.get("-c", values.parse_minutes) or None
    if ("-wa" in given) != ("-wt" in given):
        raise BadInput("-wa and -wt must be given together.")
    if "-wa" in given:
        handling["warning"] = given.get("-wa", values.parse_signal), given.get("-wt", values.parse_minutes) or 1, "all"
    return handling


def amount_options(given: Given, on_hosts: Callable[[str], bool], slots: int = 1) -> tuple[Options, int | None]:
    """Slots, hosts and resources, and the handling's `memory_limit`. `slots` is the default for -n."""
    unit = settings.memory_unit() if given.last("-R", "-M") else "MB"
    asked = Requirement(given.every("-R", str), unit, on_hosts, given.warn)
    resources, each = dict(asked.amounts), dict(asked.per_task)
    if gpus := given.get("-gpu", partial(values.parse_gpus, warn=given.warn)):
        name, count, per_task = gpus
        resources.pop("gpus", None)
        (each if per_task else resources)[name] = count

    # In LSF, rusage[mem] only reserves and -M only limits. But jobs that reserve nothing could overload a host.
    limit = given.get("-M", partial(values.parse_memory, unit=unit)) or 0
    reserves = any("mem" in amounts for amounts in (resources, each, *asked.alternatives))
    if limit and not reserves:
        resources["mem"] = limit

    options = _layout(given, asked, each, slots)
    options["resources"] = resources | options.get("resources", {})
    options |= {"select": asked.select, "alternatives": asked.alternatives, "durations": asked.durations}
    return options, limit if reserves else None


def _layout(given: Given, asked: Requirement, each: dict[str, int], slots: int) -> Options:
    """How the slots lie on hosts. `each` is what goes with every slot."""
    nodes, tile = given.get("-nnodes", lambda text: parse_whole(text, 1, limits.HOSTS_PER_JOB)), asked.per_host
    default = nodes * (tile or 1) if nodes else slots
    least, most = given.get("-n", values.parse_slots) or (default, default)
    least, most = max(least, nodes or 1), max(most, nodes or 1)
    hosts = -(-least // tile) if tile else nodes or min(asked.hosts or 0, least) or int(most == 1)
    if nodes and hosts != nodes:
        raise BadInput(f"-n {least} with span[ptile={tile}] does not come to -nnodes {nodes}.")
    if most > least and (tile or hosts > 1):
        given.warn("-n: with span[ptile] or several hosts, the job gets its least number of slots.")
        most = least
    each = {"slots": 1} | each
    if hosts and least == most and (hosts == 1 or least == hosts * (tile or least // hosts)):
        return {"hosts": hosts, "resources": {name: amount * least // hosts for name, amount in each.items()}}
    tasks = {"count": least, "most": most, "each": each}
    return {"tasks": tasks | {"per_host": tile}} if tile else {"tasks": tasks} | ({"hosts": hosts} if hosts else {})
