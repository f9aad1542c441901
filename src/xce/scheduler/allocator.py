"""Where a job goes: the first host, by name, on which it fits. And, by the same test, why it goes nowhere."""

from collections.abc import Iterator

from xce.model.job import Job
from xce.model.resources import SLOTS, Allocation, Amounts, Share, fits
from xce.scheduler.books import Books
from xce.scheduler.decisions import HostsShort, NoOpenHost, SharedShort, Shortage
from xce.state.cluster import State

Lack = SharedShort | HostsShort | NoOpenHost


class OpenHosts:
    """The hosts that take jobs, by name. A worker without root takes only its own user's."""

    def __init__(self, state: State) -> None:
        hosts = sorted((name, host.info) for name, host in state.hosts.items() if host.takes_jobs)
        owners = {None, *(info.only_uid for _, info in hosts)}
        self.by_owner = {uid: [name for name, info in hosts if info.only_uid in (None, uid)] for uid in owners}

    def owner(self, job: Job) -> int | None:
        """None stands for every user who has no worker of their own."""
        return job.spec.uid if job.spec.uid in self.by_owner else None


class Allocator:
    """Serves one round, with the open hosts that will run its callers' jobs.

    Within a round the books only fill, so a host that was too full for a need stays so.
    """

    def __init__(self, state: State, books: Books, hosts: list[str]) -> None:
        self._state, self._books = state, books
        self._open_hosts = hosts
        self._hosts = [name for name in hosts if self._fits({SLOTS: 1}, name)]
        self._too_full: dict[tuple[tuple[str, int], ...], int] = {}

    def place(self, job: Job) -> Allocation | None:
        spec = job.spec
        if not fits(spec.shared, self._state.config.shared_resources, self._books.shared):
            return None
        first = self._first_fit(spec.needs)
        if first == len(self._hosts):
            return None
        host = self._hosts[first]
        if host in job.faulty_hosts:
            others = (name for name in self._hosts[first:] if name not in job.faulty_hosts)
            host = next((name for name in others if self._fits(spec.needs, name)), host)
        return Allocation((Share(host, spec.needs),), spec.shared)

    def obstacles(self, job: Job) -> Iterator[Lack]:
        """All that `place` would refuse the job for."""
        spec = job.spec
        if shortages := self._shared_shortages(spec.shared):
            yield SharedShort(shortages)
        if not self._open_hosts:
            yield NoOpenHost(len(self._state.hosts))
        elif self._first_fit(spec.needs) == len(self._hosts):
            nearest = min(self._open_hosts, key=lambda name: _distance(self._host_shortages(spec.needs, name)))
            yield HostsShort(len(self._open_hosts), nearest, self._host_shortages(spec.needs, nearest))

    def stands(self, job: Job, said: Lack) -> bool:
        """Whether what was said of a job that cannot be placed is still so. Unlike `obstacles`, it ranks no hosts."""
        if isinstance(said, NoOpenHost):
            return not self._open_hosts
        if isinstance(said, SharedShort):
            capacity, used = self._state.config.shared_resources, self._books.shared
        else:
            host = self._state.hosts.get(said.nearest)
            if host is None or not host.takes_jobs or self._first_fit(job.spec.needs) < len(self._hosts):
                return False
            capacity, used = host.info.capacity, self._books.hosts.get(host.name, {})
        return not any(fits({each.resource: each.need}, capacity, used) for each in said.shortages)

    def restate(self, job: Job, standing: Lack) -> Lack:
        """The same obstacle, in the numbers of this round."""
        if isinstance(standing, NoOpenHost):
            return NoOpenHost(len(self._state.hosts))
        if isinstance(standing, SharedShort):
            return SharedShort(self._shared_shortages(job.spec.shared))
        shortages = self._host_shortages(job.spec.needs, standing.nearest)
        return HostsShort(len(self._open_hosts), standing.nearest, shortages)

    def _first_fit(self, need: Amounts) -> int:
        key = tuple(need.items())
        first = self._too_full.get(key, 0)
        while first < len(self._hosts) and not self._fits(need, self._hosts[first]):
            first += 1
        self._too_full[key] = first
        return first

    def _fits(self, need: Amounts, host: str) -> bool:
        return fits(need, self._state.hosts[host].info.capacity, self._books.hosts.get(host, {}))

    def _host_shortages(self, need: Amounts, host: str) -> tuple[Shortage, ...]:
        return _shortages(need, self._state.hosts[host].info.capacity, self._books.hosts.get(host, {}))

    def _shared_shortages(self, need: Amounts) -> tuple[Shortage, ...]:
        return _shortages(need, self._state.config.shared_resources, self._books.shared)


def _shortages(need: Amounts, capacity: Amounts, used: Amounts) -> tuple[Shortage, ...]:
    return tuple(
        Shortage(name, amount, used.get(name, 0), capacity.get(name, 0))
        for name, amount in sorted(need.items())
        if not fits({name: amount}, capacity, used)
    )


def _distance(shortages: tuple[Shortage, ...]) -> tuple[bool, int]:
    """A host that could never fit the job is the farthest. Otherwise: the thousandths of each need that are missing."""
    missing = sum((each.used + each.need - each.total) * 1000 // max(each.need, 1) for each in shortages)
    return any(each.need > each.total for each in shortages), missing
