"""Settings that are each well formed, but cannot be used, or not together."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from zoneinfo import ZoneInfo, available_timezones

from xce.model import selection, windows
from xce.model.config import Config, Queue
from xce.model.errors import BadInput, suggest
from xce.model.host_names import host_set
from xce.model.host_settings import hosts_of
from xce.model.policies import Branch, FairShare, HostSettings, Limit, Reservation
from xce.model.resources import BUILT_IN, GPUS, JOBS
from xce.model.units import parse_duration, parse_size

Path = tuple[str, ...]

_SITE_COMMANDS = ("submit_filter", "prolog", "epilog", "host_probe", "resource_probe")


class Contradiction(BadInput):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{'.'.join(path)}: {problem}")
        self.path = path


def check(config: Config) -> None:
    timeouts = (f"{name}_timeout" for name in _SITE_COMMANDS)
    for key in (
        "heartbeat_interval",
        "worker_resync_timeout",
        "host_probe_interval",
        "resource_probe_interval",
        *timeouts,
    ):
        if parse_duration(getattr(config, key)) < 10:
            raise Contradiction((key,), "must be at least 10ms.")
    for key in _SITE_COMMANDS:
        _check_command((key,), getattr(config, key))
    if 0 < parse_size(config.recording_limit) < 64 * 1024:
        raise Contradiction(("recording_limit",), "must be at least 64K, or 0 to record nothing.")
    if parse_duration(config.certificate_lifetime) < 5000:
        raise Contradiction(("certificate_lifetime",), "must be at least 5s.")
    for name in config.shared_resources:
        if name in (*BUILT_IN, JOBS):
            raise Contradiction(("shared_resources", name), "every host has a resource of this name; choose another.")
    _check_names(("probed_resources",), config.probed_resources, config.shared_resources, "shared resource")
    if config.resource_probe and not config.shared_resources:
        raise Contradiction(("resource_probe",), "has nothing to report on: name the licences under shared_resources.")
    if not config.queues:
        raise Contradiction(("queues",), "name at least one queue, or leave this key out.")
    defaults = [name for name, queue in config.queues.items() if queue.default]
    if len(defaults) > 1:
        raise Contradiction(("queues", defaults[1], "default"), f"'{defaults[0]}' is the default already.")
    _check_policies(config)


def _check_policies(config: Config) -> None:
    try:
        ZoneInfo(config.time_zone)
    except (KeyError, ValueError, OSError):
        hint = suggest(config.time_zone, available_timezones(), "Write it like Europe/Oslo.")
        raise Contradiction(("time_zone",), f"there is no zone '{config.time_zone}'. {hint}") from None
    for name, patterns in config.host_groups.items():
        with _blaming("host_groups", name):
            host_set(patterns)
    for name, queue in config.queues.items():
        _check_queue(config, ("queues", name), queue)
    _check_preemption(config.queues)
    if GPUS in config.releasable:
        raise Contradiction(("releasable",), "a suspended job keeps its GPUs, because its memory stays on them.")
    for name, project in config.projects.items():
        _check_names(("projects", name, "groups"), project.groups, config.groups, "group")
    if config.fair_share:
        if parse_duration(config.fair_share.half_life) < 1000:
            raise Contradiction(("fair_share", "half_life"), "must be at least 1s.")
        _check_branch(config, ("fair_share",), config.fair_share)
    for name, limit in config.limits.items():
        _check_limit(config, ("limits", name), limit)
    for pattern, settings in config.hosts.items():
        _check_host_settings(config, pattern, settings)
    _check_reservations(config)


def _check_command(path: Path, line: str) -> None:
    if not line:
        return
    try:
        words = shlex.split(line)
    except ValueError:
        raise Contradiction(path, "has a quote that is not closed, or ends in a backslash.") from None
    if not words or not words[0].startswith("/") or "\0" in line:
        raise Contradiction(path, "must begin with the absolute path of a program.")
    # Passed on as words, these would silently do something else than their author meant.
    if syntax := re.search(r"[|&;<>$`\n]", re.sub(r"'[^']*'|\\.", "", line.strip())):
        problem = f"no shell reads this line, so {syntax[0]!r} would do nothing. Use a script, or /bin/sh -c '...'."
        raise Contradiction(path, problem)


def _check_queue(config: Config, path: Path, queue: Queue) -> None:
    _check_command((*path, "starter"), queue.starter)
    _check_names((*path, "groups"), queue.groups, config.groups, "group")
    _check_hosts(config, path, queue)
    with _blaming(*path, "run_window"):
        windows.edges_of(queue.run_window)
    _check_resource_names((*path, "maximums", "resources"), queue.maximums.resources)
    for key, parse in (("time", parse_duration), ("mem", parse_size)):
        default, most = getattr(queue.defaults, key), getattr(queue.maximums, key)
        if most is not None and not parse(most):
            raise Contradiction((*path, "maximums", key), "must be above 0. For no maximum, leave it out.")
        if default is not None and most is not None and not 0 < parse(default) <= parse(most):
            raise Contradiction((*path, "defaults", key), f"is above the queue's maximum of {most}.")


def _check_preemption(queues: dict[str, Queue]) -> None:
    for name, queue in queues.items():
        if queue.preempts:
            _check_names(("queues", name, "preempts"), queue.preempts, queues.keys() - {name}, "other queue")
    try:
        TopologicalSorter({name: queue.preempts for name, queue in queues.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise Contradiction(("queues", cycle[0], "preempts"), f"this is a cycle: {' preempts '.join(cycle)}.") from None
    for name, queue in queues.items():
        for victim in queue.preempts:
            if queues[victim].priority >= queue.priority:
                problem = f"'{victim}' would take back what it frees, unless this queue has the higher priority."
                raise Contradiction(("queues", name, "preempts"), problem)


def _check_branch(config: Config, path: Path, branch: Branch | FairShare) -> None:
    _check_names((*path, "groups"), branch.groups, config.groups, "group")
    if config.projects:
        _check_names((*path, "projects"), branch.projects, config.projects, "project")
    for kind in ("users", "projects", "groups"):
        for name, below in getattr(branch, kind).items():
            _check_branch(config, (*path, kind, name), below)


def _check_limit(config: Config, path: Path, limit: Limit) -> None:
    _check_names((*path, "groups"), limit.groups, config.groups, "group")
    _check_names((*path, "queues"), limit.queues, config.queues, "queue")
    if config.projects:
        _check_names((*path, "projects"), limit.projects, config.projects, "project")
    _check_hosts(config, path, limit)
    _check_resource_names((*path, "resources"), limit.resources)
    if not limit.most:
        raise Contradiction(path, "limits nothing: give it jobs, slots, mem, gpus or resources.")


def _check_host_settings(config: Config, pattern: str, settings: HostSettings) -> None:
    path = ("hosts", pattern)
    with _blaming(*path):
        host_set((pattern,))
    with _blaming(*path, "run_window"):
        windows.edges_of(settings.run_window)
    _check_resource_names((*path, "resources"), settings.resources)
    for name in settings.resources.keys() & config.shared_resources.keys():
        raise Contradiction((*path, "resources", name), "a shared resource has this name.")
    for name in settings.variables.keys() & {*selection.BUILT_IN, *settings.resources}:
        raise Contradiction((*path, "variables", name), "--select knows this name already; choose another.")


def _span_of(config: Config, name: str, reservation: Reservation) -> tuple[int, int]:
    path, times = ("reservations", name), []
    for key in ("start", "end"):
        if not getattr(reservation, key):
            raise Contradiction(path, f"has no {key}.")
        with _blaming(*path, key):
            times.append(windows.parse_date(getattr(reservation, key), config.time_zone))
    if times[1] <= times[0]:
        raise Contradiction((*path, "end"), "is not after its start.")
    return times[0], times[1]


def _check_reservations(config: Config) -> None:
    spans = {name: _span_of(config, name, each) for name, each in config.reservations.items()}
    for name, reservation in config.reservations.items():
        path = ("reservations", name)
        _check_hosts(config, path, reservation)
        _check_names((*path, "groups"), reservation.groups, config.groups, "group")
        _check_names((*path, "resources"), reservation.resources, config.shared_resources, "shared resource")
        if not (reservation.hosts or reservation.host_groups or reservation.resources):
            raise Contradiction(path, "reserves nothing: give it hosts, host_groups or resources. All hosts are '*'.")
        at_once = [other for other, (start, end) in spans.items() if start <= spans[name][0] < end]
        for resource in reservation.resources:
            total = sum(config.reservations[other].resources.get(resource, 0) for other in at_once)
            if total > config.shared_resources[resource]:
                problem = f"{total} would be reserved at once, by {' and '.join(at_once)}"
                raise Contradiction((*path, "resources", resource), f"{problem}, which is more than there are.")
    hosts = {name: found for name, each in config.reservations.items() if (found := hosts_of(config, each))}
    for one, other in combinations(hosts, 2):
        overlap = spans[one][0] < spans[other][1] and spans[other][0] < spans[one][1]
        if overlap and (host := hosts[one].shares_with(hosts[other])):
            raise Contradiction(("reservations", other), f"overlaps '{one}' on {host}.")


def _check_hosts(config: Config, path: Path, section: Queue | Limit | Reservation) -> None:
    with _blaming(*path, "hosts"):
        host_set(section.hosts)
    _check_names((*path, "host_groups"), section.host_groups, config.host_groups, "host group")
    for name in set(section.hosts) & config.host_groups.keys():
        raise Contradiction((*path, "hosts"), f"'{name}' is a host group, so it belongs under host_groups.")


def _check_resource_names(path: Path, names: Iterable[str]) -> None:
    for name in names:
        if name in (*BUILT_IN, JOBS):
            raise Contradiction((*path, name), "this name is built in, and does not belong among the others.")


def _check_names(path: Path, names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise Contradiction((*path, name) if isinstance(names, dict) else path, _unknown(what, name, known))


def _unknown(what: str, name: str, known: Collection[str]) -> str:
    return f"there is no {what} '{name}'. {suggest(name, known)}"


@contextmanager
def _blaming(*path: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise Contradiction(path, str(error)) from None
