"""Who holds what, indexed for the policies."""

from bisect import bisect_left, insort

from msgspec import Struct

from xce.model.accounts import cost
from xce.model.attempt import Attempt, Preemption
from xce.model.resources import GPUS, Allocation, Amounts, charge
from xce.model.spec import JobSpec
from xce.scheduler.books import Books
from xce.scheduler.open_hosts import Hosts
from xce.scheduler.policies import fair_share, limits, run_windows
from xce.scheduler.policies.placement import FreeSlots
from xce.scheduler.terms import Rules


class Holder(Struct, gc=False):
    """An attempt that holds resources. To change one, set another in its place."""

    attempt: Attempt
    spec: JobSpec | None
    allocation: Allocation
    ends: int | None  # as expected
    began: int = 0
    steerable: bool = False  # its dispatch is committed, and its hosts can be told to stop it or to go on
    preemption: Preemption | None = None  # one that is being stopped for another cause is as if preempted
    yielded: bool = False
    preemptions: int = 0
    holdings: Allocation | None = None  # where that is not its whole allocation
    used: Amounts | None = None


class Occupancy:
    def __init__(self, rules: Rules) -> None:
        config = rules.config
        self.books = Books()
        self.holders: dict[Attempt, Holder] = {}
        self.ends: list[tuple[int, int, int, Attempt]] = []  # sorted; the job and the index make that quick
        self.free = FreeSlots({}, {}, spread=False)
        self.devices: dict[str, Amounts] = {}
        self.tallies: dict[limits.Tally, Amounts] = {}
        self.rates: dict[fair_share.Path, int] = {}
        self.preemptable: dict[str, dict[Attempt, Holder]] = {}  # by queue; kept only if anything could preempt
        self.preemptable_on: dict[str, dict[Attempt, Holder]] = {}  # by host, likewise
        self.leaving: dict[Attempt, Holder] = {}
        self.yielded: dict[Attempt, Holder] = {}
        self._rules = rules
        self._has_terms = bool(config.limits or config.reservations or config.fair_share)
        self._preempts = any(queue.preempts for queue in config.queues.values()) or run_windows.any_in(config)

    def open(self, hosts: Hosts) -> None:
        self.free = FreeSlots(hosts, self.books.hosts, spread=self._rules.config.placement == "spread")

    def set(self, holder: Holder) -> None:
        if holder.attempt in self.holders:
            self.remove(holder.attempt)
        self.holders[attempt := holder.attempt] = holder
        self.books.set(attempt, holder.holdings or holder.allocation, holder.used)
        if holder.ends is not None:
            insort(self.ends, (holder.ends, attempt.job, attempt.index, attempt))
        self._index(holder, 1)

    def remove(self, attempt: Attempt) -> None:
        if holder := self.holders.pop(attempt, None):
            self.books.set(attempt, None)
            if holder.ends is not None:
                del self.ends[bisect_left(self.ends, (holder.ends, attempt.job, attempt.index, attempt))]
            self._index(holder, -1)

    def _index(self, holder: Holder, sign: int) -> None:
        for share in (holder.holdings or holder.allocation).shares:
            self.free.update(share.host)
            if share.devices:
                charge(self.devices.setdefault(share.host, {}), dict.fromkeys(share.devices.get(GPUS, ()), 1), sign)
        if holder.spec is None:
            return
        if self._has_terms:
            self._count(holder, holder.spec, sign)
        if holder.steerable and holder.preemption:
            _file(self.yielded if holder.yielded else self.leaving, holder, sign)
        elif holder.steerable and self._preempts:
            _file(self.preemptable.setdefault(holder.spec.queue, {}), holder, sign)
            for share in holder.allocation.shares:
                _file(self.preemptable_on.setdefault(share.host, {}), holder, sign)

    def _count(self, holder: Holder, spec: JobSpec, sign: int) -> None:
        terms, held = self._rules.terms(spec), holder.holdings or holder.allocation
        for _, tally, amounts in limits.counted(terms.caps, holder.allocation if holder.yielded else held):
            charge(self.tallies.setdefault(tally, {}), amounts, sign)
            if not self.tallies[tally]:
                del self.tallies[tally]
        for booking in terms.kept_from:
            if holder.ends is None or holder.ends > booking.start:
                charge(self.tallies.setdefault(booking.tally, {}), holder.allocation.shared, sign)
        if tree := self._rules.config.fair_share:
            rate = sign * cost(tree, held)
            for branch in fair_share.branches(terms.path):
                self.rates[branch] = self.rates.get(branch, 0) + rate


def _file(index: dict[Attempt, Holder], holder: Holder, sign: int) -> None:
    if sign > 0:
        index[holder.attempt] = holder
    else:
        del index[holder.attempt]
