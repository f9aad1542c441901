"""What a blocked shape may sleep on, and whether a round may pass it by.

It may if the shape's turn would change nothing: it could not start, be its queue's first to wait, or hold a place
under a limit. Each test that comes true stays so for the rest of the round.
"""

from collections.abc import Callable, Container, Iterable
from typing import Literal, NamedTuple

from xce.model.resources import SLOTS, Amounts
from xce.model.spec import JobSpec
from xce.scheduler.allocator import Allocator
from xce.scheduler.policies.limits import Cap, Tally


class Want(NamedTuple):
    """It goes with an amount."""

    kind: Literal["on a host", "shared", "queue", "limit", "hosts"]
    where: str | Tally  # a queue, or for a limit its tally
    resource: str = ""
    apart: int = 0  # keeps those that need far more from waking with the others


class Watch:
    def __init__(
        self, allocator: Allocator, firsts: Container[str], stopped: Callable[[str], object], *, wakes_all: bool
    ) -> None:
        """`firsts` are the queues whose first waiting job has been found so far."""
        self._allocator, self._firsts, self._stopped, self._wakes_all = allocator, firsts, stopped, wakes_all
        self._passed: set[tuple[Want, int]] = set()

    def passes_all(self, wants: frozenset[tuple[Want, int]]) -> bool:
        for each in wants - self._passed:
            if not self.passes(*each):
                return False
            self._passed.add(each)
        return True

    def passes(self, want: Want, amount: int) -> bool:
        (kind, where, resource, _), allocator = want, self._allocator
        if self._wakes_all:
            return False
        if isinstance(where, tuple):
            return allocator.occupancy.tallies.get(where, {}).get(resource, 0) >= amount
        if kind == "queue":
            return bool(self._stopped(where))
        if kind == "hosts":
            return amount == allocator.hosts.edition
        most = allocator.most_now if where in self._firsts else allocator.most_ever
        return amount > most(resource, shared=kind == "shared")


def for_room(allocator: Allocator, spec: JobSpec) -> tuple[Want, int] | None:
    """Of a shape that only needs room. Slots come free too often to be worth sleeping on at once."""
    for shared, needs in (True, spec.shared), (False, spec.needs):
        for name, amount in needs.items():
            hopeless = amount > allocator.most_ever(name, shared=shared)
            if hopeless or (name != SLOTS and amount > allocator.most_now(name, shared=shared)):
                return Want("shared" if shared else "on a host", spec.queue, name, hopeless), amount
    if spec.tasks is None and len(allocator.hosts.large_enough(spec)) < spec.hosts:
        return Want("hosts", "", apart=allocator.hosts.edition), allocator.hosts.edition
    return None


def for_slots(queue: str, slots: int) -> tuple[Want, int]:
    return Want("on a host", queue, SLOTS, 1 + slots.bit_length()), slots


def for_limit(allocator: Allocator, counted: Iterable[tuple[Cap, Tally, Amounts]]) -> tuple[Want, int] | None:
    """One that is used up. A job that counts more than one under any other could still hold a place there."""
    each = [(cap, tally, name, amount) for cap, tally, amounts in counted for name, amount in amounts.items()]
    large = [it for it in each if it[3] > 1]
    for cap, tally, name, amount in () if len(large) > 1 else large or each:
        if amount and allocator.occupancy.tallies.get(tally, {}).get(name, 0) >= cap.most[name]:
            return Want("limit", tally, name, cap.most[name]), cap.most[name]
    return None
