"""The hosts that take jobs, and which of them each job may use. It holds until a host or a window changes."""

from collections.abc import Container, Hashable, Mapping

from xce.model.config import Config
from xce.model.host import Host
from xce.model.host_settings import hosts_of, variables_of
from xce.model.resources import Amounts, fits
from xce.model.selection import compile_selection
from xce.model.spec import JobSpec

Hosts = dict[str, Amounts]  # the capacity of each, in order of name

_REMEMBERED = 10_000


class OpenHosts:
    def __init__(self, config: Config, known: Mapping[str, Host], locked: Container[str]) -> None:
        self.known, self._config = known, config
        self.capacity: Hosts = {
            name: known[name].info.capacity for name in sorted(known) if known[name].takes_jobs and name not in locked
        }
        self._owners = {known[name].info.only_uid for name in self.capacity}
        self._found: dict[Hashable, Hosts] = {}

    def serving(self, spec: JobSpec) -> Hosts:
        """A worker without root takes only its own user's jobs."""
        key = self._owner(spec)
        if key not in self._found:
            self._keep(
                key, {name: its for name, its in self.capacity.items() if self.known[name].info.serves(spec.uid)}
            )
        return self._found[key]

    def allowed(self, spec: JobSpec) -> Hosts:
        """Those that its queue and its --select leave it."""
        key = self._owner(spec), spec.queue, spec.select
        if key not in self._found:
            hosts = self.serving(spec)
            if (of_queue := hosts_of(self._config, self._config.queues[spec.queue])) is not None:
                hosts = {name: its for name, its in hosts.items() if name in of_queue}
            if spec.select:
                test = compile_selection(spec.select)
                hosts = {name: its for name, its in hosts.items() if test(variables_of(self._config, self.known[name]))}
            self._keep(key, hosts)
        return self._found[key]

    def large_enough(self, spec: JobSpec) -> Hosts:
        """Those of `allowed` that would fit it if they were empty."""
        key = self._owner(spec), spec.queue, spec.select, *spec.needs.items()
        if key not in self._found:
            allowed = self.allowed(spec)
            hosts = {name: its for name, its in allowed.items() if fits(spec.needs, its, {})}
            self._keep(key, allowed if len(hosts) == len(allowed) else hosts)
        return self._found[key]

    def _owner(self, spec: JobSpec) -> int | None:
        """None stands for every user who has no worker of their own."""
        return spec.uid if spec.uid in self._owners else None

    def _keep(self, key: Hashable, hosts: Hosts) -> None:
        if len(self._found) >= _REMEMBERED:
            self._found.clear()
        self._found[key] = hosts
