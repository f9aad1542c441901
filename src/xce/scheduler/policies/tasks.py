"""A total of tasks, spread over hosts."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice

from msgspec import structs

from xce.model import spreading
from xce.model.config import Queue
from xce.model.placing import Tasks
from xce.model.resources import Allocation, Share, fits
from xce.model.spec import JobSpec
from xce.scheduler.allocator import Allocator
from xce.scheduler.open_hosts import Hosts
from xce.scheduler.policies.backfill import Promise
from xce.scheduler.terms import Terms


class Spreader:
    """Serves one try at placing one job."""

    def __init__(
        self, allocator: Allocator, spec: JobSpec, terms: Terms, promises: Sequence[Promise], shuns: Sequence[str]
    ) -> None:
        self._allocator, self._spec, self._terms, self._promises, self._shuns = allocator, spec, terms, promises, shuns
        self._allowed = allocator.hosts.allowed(spec)
        self._sized: dict[int, JobSpec] = {}

    def place(self, tasks: Tasks) -> Allocation | None:
        allocator, spec, terms = self._allocator, self._spec, self._terms
        has_shared = fits(spec.shared, allocator.shared_capacity, allocator.occupancy.books.shared)
        if spec.shared and (not has_shared or allocator.shared_veto(spec, terms, self._promises)):
            return None
        # Under a limit it takes no more than it must, which is what was checked and what others are left room beside.
        wanted = tasks.count if terms.caps else tasks.most
        shares = self._as_given([wanted] if tasks.is_flexible else tasks.on_each(spec.hosts))
        if tasks.is_flexible and (not shares or shares[0].host in self._shuns):
            shares = self._wherever(tasks, wanted) or shares
        if not shares:
            return None
        allocation = Allocation(tuple(shares), spec.shared)
        return None if terms.caps and allocator.breach(terms, allocation) else allocation

    def _as_given(self, counts: list[int]) -> list[Share]:
        """The largest go first, so none takes a host that only a larger one could use."""
        shares: dict[str, Share] = {}
        for count, hosts in sorted(Counter(counts).items(), reverse=True):
            roomy = self._in_order(self._allocator.occupancy.free.hosts_with(self._with(count)))
            found = list(
                islice(filter(None, (self._share(host, count) for host in roomy if host not in shares)), hosts)
            )
            if len(found) < hosts:
                return []
            shares |= {share.host: share for share in found}
        return list(shares.values())

    def _wherever(self, tasks: Tasks, wanted: int) -> list[Share]:
        """The emptiest hosts first, so that it takes few."""
        most_hosts = spreading.most_hosts(self._terms.queue, tasks)
        emptiest = self._in_order(self._allocator.occupancy.free.emptiest(len(self._allocator.hosts.capacity)))
        rooms: Iterable[tuple[str, int]] = ((host, room) for host in emptiest if (room := self._room(host, wanted)))
        if most_hosts < wanted:  # the emptiest by slots may lack something else
            rooms = sorted(rooms, key=lambda each: -each[1])[:most_hosts]
        shares, left = [], wanted
        for host, room in rooms:
            if share := self._share(host, min(room, left)):
                shares.append(share)
                left -= share.tasks
            if not left:
                break
        return sorted(shares, key=lambda share: -share.tasks) if wanted - left >= tasks.count else []

    def _in_order(self, hosts: Iterable[str]) -> Iterator[str]:
        shunned = []
        for host in filter(self._allowed.__contains__, hosts):
            if host in self._shuns:
                shunned.append(host)
            else:
                yield host
        yield from shunned

    def _room(self, host: str, wanted: int) -> int:
        used = self._allocator.occupancy.books.hosts.get(host, {})
        most = min(spreading.room(self._terms.queue, self._spec, self._allowed[host], used), wanted)
        if not most or self._share(host, most):
            return most
        return bisect_left(range(1, most), True, key=lambda count: self._share(host, count) is None)

    def _share(self, host: str, count: int) -> Share | None:
        spec, allocator, maximums = self._with(count), self._allocator, self._terms.queue.maximums.most
        if spec.tasks and spec.tasks.is_flexible and any(spec.needs.get(name, 0) > n for name, n in maximums.items()):
            return None
        share = allocator.share(spec, host)
        if share is None or allocator.veto(spec, self._terms, share, self._promises):
            return None
        return structs.replace(share, tasks=count)

    def _with(self, count: int) -> JobSpec:
        if count not in self._sized:
            self._sized[count] = self._spec.with_tasks(count)
        return self._sized[count]


def layout(queue: Queue, spec: JobSpec, tasks: Tasks, hosts: Hosts) -> Callable[[JobSpec], JobSpec]:
    """What makes a flexible job into one with the same need on each host, such that if that fits so does the job.

    It is the even spread over the fewest hosts. If hosts are too unlike for any, it is the whole of the largest ones.
    """
    most_hosts = spreading.most_hosts(queue, tasks)
    largest = sorted((-spreading.room(queue, spec, capacity, {}), name) for name, capacity in hosts.items())
    rooms = [-room for room, _ in largest[:most_hosts]]
    even = next((count for count, room in enumerate(rooms, 1) if count * room >= tasks.count), None)
    whole = next((count for count, total in enumerate(accumulate(rooms), 1) if total >= tasks.count), None)
    if even is None and whole is not None:
        names = tuple(name for _, name in largest[:whole])
        return lambda job: structs.replace(
            job, hosts=len(names), exclusive=True, placing=job.placing and structs.replace(job.placing, on_hosts=names)
        )
    # Failing both, it is one that shows what is missing.
    count = even or max(min(-(-tasks.count // max([*rooms[:1], 1])), most_hosts), 1)
    return lambda job: structs.replace(job.with_tasks(-(-tasks.count // count)), hosts=count)
