"""The order in which hosts are tried: packing or spreading. A job that needs no GPU tries hosts with GPUs last."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from itertools import islice

from xce.model.limits import AMOUNT
from xce.model.resources import GPUS, MEMORY, SLOTS, Amounts
from xce.model.spec import JobSpec

Entry = tuple[int, int, str]  # free slots and free memory, both negated for spreading; the host

_NOTHING: Amounts = {}


def need_on(spec: JobSpec, capacity: Amounts) -> Amounts:
    """An exclusive job takes every slot."""
    if spec.exclusive:
        return spec.needs | {SLOTS: max(capacity.get(SLOTS, 0), spec.needs.get(SLOTS, 0))}
    return spec.needs


class FreeSlots:
    """The open hosts that have a slot free, in order of how many, and then of their free memory."""

    def __init__(self, capacity: Mapping[str, Amounts], used: Mapping[str, Amounts], *, spread: bool) -> None:
        self.most = 0  # slots on one host
        self._capacity, self._used, self._sign = capacity, used, -1 if spread else 1
        self._plain: list[Entry] = []
        self._with_gpus: list[Entry] = []
        self._entries: dict[str, Entry] = {}
        self._watched: dict[str, _Spare] = {}
        for host in capacity:
            self.update(host)

    def review(self, host: str) -> None:
        """It may have opened, closed or changed its size."""
        if entry := self._entries.pop(host, None):
            for order in self._plain, self._with_gpus:
                if order[(place := bisect_left(order, entry)) : place + 1] == [entry]:
                    del order[place]
        self.update(host)

    def update(self, host: str) -> None:
        capacity = self._capacity.get(host, _NOTHING)
        plain, with_gpus, sign = self._plain, self._with_gpus, self._sign
        order = with_gpus if GPUS in capacity else plain
        if entry := self._entries.pop(host, None):
            del order[bisect_left(order, entry)]
        used = self._used.get(host, _NOTHING)
        free = capacity.get(SLOTS, 0) - used.get(SLOTS, 0)
        if free > 0 and capacity:
            self._entries[host] = entry = sign * free, sign * (capacity.get(MEMORY, 0) - used.get(MEMORY, 0)), host
            insort(order, entry)
        end = -1 if sign > 0 else 0
        most = plain[end][0] * sign if plain else 0
        self.most = max(most, with_gpus[end][0] * sign) if with_gpus else most
        if self._watched:
            for name, spare in self._watched.items():
                spare.set(host, self._spare(name, host))

    def most_of(self, resource: str) -> int:
        """On one host that has a slot free."""
        if resource not in self._watched:
            self._watched[resource] = _Spare({host: self._spare(resource, host) for host in self._capacity})
        return self._watched[resource].most()

    def _spare(self, resource: str, host: str) -> int:
        if host not in self._entries:
            return 0
        return self._capacity[host].get(resource, 0) - self._used.get(host, _NOTHING).get(resource, 0)

    def only_on(self, hosts: Mapping[str, object]) -> bool:
        return self._entries.keys() <= hosts.keys()

    def emptiest(self, count: int) -> Iterator[str]:
        """That many with GPUs, and that many without."""
        for order in (self._plain, self._with_gpus):
            yield from (host for _, _, host in islice(reversed(order) if self._sign > 0 else order, count))

    def hosts_with(self, spec: JobSpec) -> Iterator[str]:
        """Those with as many slots and as much memory free as it needs."""
        needs, packing = spec.needs, self._sign > 0
        slots, memory = needs.get(SLOTS, 0), needs.get(MEMORY, -AMOUNT)
        for order in (self._with_gpus,) if GPUS in needs else (self._plain, self._with_gpus):
            if not order:
                continue
            place, end = (
                (bisect_left(order, (slots,)), len(order)) if packing else (0, bisect_left(order, (1 - slots,)))
            )
            while place < end:
                free, spare, host = order[place]
                if (spare if packing else -spare) >= memory:
                    yield host
                    place += 1
                else:
                    place = bisect_left(order, (free, memory) if packing else (free + 1,), place)


class _Spare:
    """What each host has free of one resource."""

    def __init__(self, amounts: dict[str, int]) -> None:
        self._by_host, self._sorted = amounts, sorted(amounts.values())

    def set(self, host: str, amount: int) -> None:
        if amount != (before := self._by_host.get(host)):
            if before is not None:
                del self._sorted[bisect_left(self._sorted, before)]
            insort(self._sorted, amount)
            self._by_host[host] = amount

    def most(self) -> int:
        return self._sorted[-1] if self._sorted else 0
