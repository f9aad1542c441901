"""Where a job goes: the first host, by name, on which it fits."""

from xce.model.job import Job
from xce.model.resources import SLOTS, Allocation, Share, fits
from xce.scheduler.books import Books
from xce.state.cluster import State


class Allocator:
    """Serves one round. Within a round the books only fill, so a host that was too full for a need stays so."""

    def __init__(self, state: State, books: Books, hosts: list[str]) -> None:
        self._state, self._books = state, books
        self._hosts = [name for name in hosts if self._fits({SLOTS: 1}, name)]
        self._too_full: dict[tuple[tuple[str, int], ...], int] = {}

    def place(self, job: Job) -> Allocation | None:
        spec = job.spec
        if not fits(spec.shared, self._state.config.shared_resources, self._books.shared):
            return None
        need = tuple(spec.needs.items())
        first = self._too_full.get(need, 0)
        while first < len(self._hosts) and not self._fits(spec.needs, self._hosts[first]):
            first += 1
        self._too_full[need] = first
        if first == len(self._hosts):
            return None
        host = self._hosts[first]
        if host in job.faulty_hosts:
            others = (name for name in self._hosts[first:] if name not in job.faulty_hosts)
            host = next((name for name in others if self._fits(spec.needs, name)), host)
        return Allocation((Share(host, spec.needs),), spec.shared)

    def _fits(self, need: dict[str, int], host: str) -> bool:
        return fits(need, self._state.hosts[host].info.capacity, self._books.hosts.get(host, {}))
