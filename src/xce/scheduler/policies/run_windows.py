"""Run windows. Outside its queue's or its host's, a job does not start, and one that runs is suspended."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xce.model import windows
from xce.model.config import Config
from xce.model.host_settings import settings_of


@dataclass(frozen=True, slots=True)
class Closed:
    since: int
    until: int | None = None  # when any window next opens or closes
    queues: dict[str, int | None] = field(default_factory=dict)  # with the time at which each opens
    hosts: frozenset[str] = frozenset()

    def holds_at(self, now: int) -> bool:
        return self.since <= now and (self.until is None or now < self.until)


def any_in(config: Config) -> bool:
    return any(each.run_window for section in (config.queues, config.hosts) for each in section.values())


def closed_at(config: Config, hosts: Iterable[str], now: int) -> Closed:
    if not any_in(config):
        return Closed(0)
    of_hosts = {host: settings_of(config, host).run_window for host in hosts}
    of_queues = {name: queue.run_window for name, queue in config.queues.items()}
    status = {each: windows.status(each, config.time_zone, now) for each in {*of_hosts.values(), *of_queues.values()}}
    return Closed(
        now,
        min((change for _, change in status.values() if change is not None), default=None),
        {name: status[window][1] for name, window in sorted(of_queues.items()) if not status[window][0]},
        frozenset(name for name, window in of_hosts.items() if not status[window][0]),
    )
