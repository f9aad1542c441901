"""What the configuration makes of a host."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from xce.model import windows
from xce.model.config import Config, Queue
from xce.model.host import Host, HostInfo
from xce.model.host_names import HostSet, host_set
from xce.model.policies import HostSettings, Limit, Reservation
from xce.model.resources import GPUS, MEMORY, SLOTS, fits, gpu_resource, is_gpu
from xce.model.selection import Variables, compile_selection
from xce.model.spec import JobSpec

_NOTHING = HostSettings()


def settings_of(config: Config, host: str) -> HostSettings:
    """Where several patterns match, the more particular wins: a name, then ranges, then the longest pattern."""
    matching = [pattern for pattern in config.hosts if host in host_set((pattern,))]
    merged: dict[str, Any] = {}
    for pattern in sorted(matching, key=lambda each: (each == host, host in host_set((each,)).names, len(each), each)):
        for name, value in structs.asdict(config.hosts[pattern]).items():
            if name in ("variables", "resources"):
                merged[name] = merged.get(name, {}) | value
            elif value != getattr(_NOTHING, name):
                merged[name] = value
    return HostSettings(**merged) if merged else _NOTHING


def configured_info(config: Config, host: str, found: HostInfo) -> HostInfo:
    settings = settings_of(config, host)
    gpus = found.gpus if settings.gpus is None else settings.gpus
    if settings is _NOTHING and not gpus:
        return found
    gpus = {device: gpus[device].lower() for device in sorted(gpus, key=lambda device: (len(device), device))}
    counts = Counter(name for kind in gpus.values() for name in (GPUS, gpu_resource(kind)))
    capacity = found.capacity | dict(sorted(settings.resources.items())) | counts
    kind, model = settings.type or found.type, settings.model or found.model
    return structs.replace(found, capacity=capacity, type=kind, model=model, gpus=gpus)


def hosts_of(config: Config, section: Queue | Limit | Reservation) -> HostSet | None:
    """None if the section names no hosts."""
    if not section.hosts and not section.host_groups:
        return None
    return host_set((*section.hosts, *(each for name in section.host_groups for each in config.host_groups[name])))


def groups_of(config: Config, host: str) -> list[str]:
    return sorted(name for name, patterns in config.host_groups.items() if host in host_set(patterns))


def own_variables(config: Config, host: Host) -> dict[str, str]:
    return dict(sorted((settings_of(config, host.name).variables | host.variables).items()))


def variables_of(config: Config, host: Host) -> Variables:
    """All that --select can ask about."""
    info = host.info
    amounts = {GPUS: 0, SLOTS: 0, MEMORY: 0} | {name: n for name, n in info.capacity.items() if not is_gpu(name)}
    single = own_variables(config, host) | amounts | {GPUS: len(info.gpus)}
    single |= {"name": host.name, "type": info.type, "model": info.model}
    several = {"group": tuple(groups_of(config, host.name)), "gpu_type": tuple(info.gpus.values())}
    return {name: (str(value),) for name, value in single.items()} | several


def suited_to(config: Config, spec: JobSpec, hosts: Iterable[Host]) -> Iterator[Host]:
    """Those that are large enough for the job, and that its queue and its --select allow, open or not."""
    of_queue = hosts_of(config, config.queues.get(spec.queue, Queue()))
    for host in hosts:
        fitting = fits(spec.needs, host.info.capacity, {}) and (of_queue is None or host.name in of_queue)
        fitting = fitting and (spec.placing is None or spec.placing.allows(host.name))
        if fitting and (not spec.select or compile_selection(spec.select)(variables_of(config, host))):
            yield host


def flags(config: Config, host: Host, now: int) -> list[str]:
    is_open, _ = windows.status(settings_of(config, host.name).run_window, config.time_zone, now)
    return host.flags + ["LOCKEDW"] * (not is_open)
