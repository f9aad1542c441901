"""The order in which hosts are tried: packing or spreading. A job that needs no GPU tries hosts with GPUs last."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping

from xce.model.resources import GPUS, SLOTS, Amounts
from xce.model.spec import JobSpec


def need_on(spec: JobSpec, capacity: Amounts) -> Amounts:
    """An exclusive job takes every slot."""
    if spec.exclusive:
        return spec.needs | {SLOTS: max(capacity.get(SLOTS, 0), spec.needs.get(SLOTS, 0))}
    return spec.needs


class FreeSlots:
    """The open hosts that have a slot free, in order of how many."""

    def __init__(self, capacity: Mapping[str, Amounts], used: Mapping[str, Amounts], *, spread: bool) -> None:
        self._capacity, self._used, self._sign = capacity, used, -1 if spread else 1
        self._plain: list[tuple[int, str]] = []
        self._with_gpus: list[tuple[int, str]] = []
        self._entries: dict[str, tuple[int, str]] = {}
        for host in capacity:
            self.update(host)

    def update(self, host: str) -> None:
        capacity = self._capacity.get(host)
        if capacity is None:
            return
        order = self._with_gpus if GPUS in capacity else self._plain
        if entry := self._entries.pop(host, None):
            del order[bisect_left(order, entry)]
        used = self._used.get(host)
        free = capacity.get(SLOTS, 0) - (used.get(SLOTS, 0) if used else 0)
        if free > 0:
            self._entries[host] = entry = self._sign * free, host
            insort(order, entry)

    def most(self) -> int:
        end = -1 if self._sign > 0 else 0
        plain = self._plain[end][0] * self._sign if self._plain else 0
        return max(plain, self._with_gpus[end][0] * self._sign) if self._with_gpus else plain

    def only_on(self, hosts: Mapping[str, object]) -> bool:
        return self._entries.keys() <= hosts.keys()

    def hosts_with(self, spec: JobSpec) -> Iterator[str]:
        """Those with as many slots free as it needs."""
        slots = spec.needs.get(SLOTS, 0)
        for order in (self._with_gpus,) if GPUS in spec.needs else (self._plain, self._with_gpus):
            if self._sign > 0:
                places = range(bisect_left(order, (slots,)), len(order))
            else:
                places = range(bisect_left(order, (1 - slots,)))
            for place in places:
                yield order[place][1]
