"""The hosts that take jobs, and which of them each job may use."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from operator import itemgetter

from xce.model.config import Config
from xce.model.host import Host
from xce.model.host_settings import hosts_of, variables_of
from xce.model.placing import Pairs
from xce.model.resources import Amounts, fits
from xce.model.selection import Variables, compile_selection
from xce.model.spec import JobSpec

Hosts = dict[str, Amounts]  # the capacity of each, in order of name

COMPARED = 24  # hosts that a round looks at to find the nearest, so that its cost does not grow with the cluster

_REMEMBERED = 10_000


class OpenHosts:
    def __init__(self, config: Config, known: Mapping[str, Host]) -> None:
        self.known, self._config = known, config
        self.capacity: Hosts = {}
        self.largest: Amounts = {}  # of each resource, on one host
        self.edition = 0  # it rises whenever any answer may have changed
        self._sorts: dict[str, tuple[Pairs, int | None]] = {}  # of each open host: its capacity, and its only user
        self._census: Counter[tuple[Pairs, int | None]] = Counter()
        self._owners: set[int | None] = set()
        self._kinds: list[Amounts] = []
        self._variables: dict[str, Variables] = {}
        self._found: dict[Hashable, Hosts] = {}
        self._layouts: dict[Hashable, Callable[[JobSpec], JobSpec]] = {}

    def review(self, names: Iterable[str], locked: Container[str]) -> None:
        """Something about these hosts may have changed."""
        touched = added = False
        for name in names:
            host = self.known.get(name)
            self._variables.pop(name, None)
            if was_open := name in self._sorts:
                self._census[self._sorts.pop(name)] -= 1
            if host and host.takes_jobs and name not in locked:
                self.capacity[name] = host.info.capacity
                self._sorts[name] = sort = tuple(host.info.capacity.items()), host.info.only_uid
                self._census[sort] += 1
                touched, added = True, added or not was_open
            elif was_open:
                del self.capacity[name]
                touched = True
        if added:
            in_order = sorted(self.capacity.items(), key=itemgetter(0))
            self.capacity.clear()
            self.capacity.update(in_order)
        if touched:
            self._sum_up()

    def _sum_up(self) -> None:
        self.edition += 1
        self._census, self._found, self._layouts, self.largest = +self._census, {}, {}, {}
        self._owners = {owner for _, owner in self._census}
        self._kinds = [dict(kind) for kind in {kind for kind, _ in self._census}]
        for name, amount in (each for its in self._kinds for each in its.items()):
            self.largest[name] = max(amount, self.largest.get(name, 0))

    def serving(self, spec: JobSpec) -> Hosts:
        """A worker without root takes only its own user's jobs."""
        key = self._owner(spec)
        if key not in self._found:
            hosts = self.capacity
            if self._owners - {None, key}:
                hosts = {name: its for name, its in hosts.items() if self.known[name].info.serves(spec.uid)}
            self._keep(key, hosts)
        return self._found[key]

    def _variables_of(self, name: str) -> Variables:
        if name not in self._variables:
            self._variables[name] = variables_of(self._config, self.known[name])
        return self._variables[name]

    def allowed(self, spec: JobSpec) -> Hosts:
        """Those that its queue and its --select leave it, among those that it names."""
        key = self._owner(spec), spec.queue, spec.select, spec.placing and spec.placing.named
        if key not in self._found:
            hosts = self.serving(spec)
            if (of_queue := hosts_of(self._config, self._config.queues[spec.queue])) is not None:
                hosts = {name: its for name, its in hosts.items() if name in of_queue}
            if spec.placing and any(spec.placing.named):
                hosts = {name: its for name, its in hosts.items() if spec.placing.allows(name)}
            if spec.select:
                test = compile_selection(spec.select)
                hosts = {name: its for name, its in hosts.items() if test(self._variables_of(name))}
            self._keep(key, hosts)
        return self._found[key]

    def large_enough(self, spec: JobSpec) -> Hosts:
        """Those of `allowed` that would fit it if they were empty."""
        key = self._owner(spec), spec.queue, spec.select, spec.placing and spec.placing.named, *spec.needs.items()
        if key not in self._found:
            self._keep(key, self._of_fitting_kinds(spec))
        return self._found[key]

    def _of_fitting_kinds(self, spec: JobSpec) -> Hosts:
        """A farm has few kinds of host and many sizes of job, so most sizes share an answer."""
        kinds = tuple(fits(spec.needs, its, {}) for its in self._kinds)
        key = kinds, self._owner(spec), spec.queue, spec.select, spec.placing and spec.placing.named
        if all(kinds):
            return self.allowed(spec)
        if key not in self._found:
            self._keep(key, {name: its for name, its in self.allowed(spec).items() if fits(spec.needs, its, {})})
        return self._found[key]

    def layout(self, spec: JobSpec, find: Callable[[], Callable[[JobSpec], JobSpec]]) -> Callable[[JobSpec], JobSpec]:
        """Remembers what `find` says of how such a job's tasks lie on these hosts."""
        key = self._owner(spec), spec.queue, spec.select, spec.placing, *spec.needs.items()
        if key not in self._layouts:
            if len(self._layouts) >= _REMEMBERED:
                self._layouts.clear()
            self._layouts[key] = find()
        return self._layouts[key]

    def _owner(self, spec: JobSpec) -> int | None:
        """None stands for every user who has no worker of their own."""
        return spec.uid if spec.uid in self._owners else None

    def _keep(self, key: Hashable, hosts: Hosts) -> None:
        if len(self._found) >= _REMEMBERED:
            self._found.clear()
        self._found[key] = hosts
