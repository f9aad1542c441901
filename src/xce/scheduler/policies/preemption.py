"""Choosing victims. None is taken that the job could do without."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xce.model.attempt import Attempt, How, Preemption
from xce.model.config import Config
from xce.model.resources import Allocation, Share, part_of
from xce.model.spec import JobSpec
from xce.scheduler.allocator import Allocator
from xce.scheduler.occupancy import Holder, Occupancy
from xce.scheduler.policies.backfill import Promise
from xce.scheduler.policies.placement import need_on
from xce.scheduler.terms import Terms

Parts = Counter[tuple[str | None, str]]  # amounts by host and resource; None stands for the shared ones


@dataclass(slots=True)
class Victim:
    holder: Holder
    preemption: Preemption
    gives: Parts
    rank: tuple[int, int, Attempt]  # the least loses least: the lower queue, then the younger


def order_for(config: Config, holder: Holder, for_job: int | None) -> Preemption:
    """A job that must not run twice is suspended, whatever its queue says. So is one whose window has closed."""
    spec = holder.spec
    queue = config.queues[spec.queue] if spec and spec.queue in config.queues else next(iter(config.queues.values()))
    how: How = queue.when_preempted if for_job is not None and spec and spec.can_be_requeued else "suspend"
    return queue.preemption(holder.preemptions + 1, how, for_job, config.releasable)


def within_reach(config: Config, occupancy: Occupancy, terms: Terms) -> dict[Attempt, Allocation]:
    """What a job on these terms could have others free."""
    holders = (holder for queue in terms.queue.preempts for holder in occupancy.preemptable.get(queue, {}).values())
    charges = occupancy.books.charges
    return {each.attempt: part_of(charges[each.attempt], order_for(config, each, 0).frees) for each in holders}


class Search:
    """Serves one round. It counts on what earlier victims are about to free."""

    def __init__(self, config: Config, allocator: Allocator) -> None:
        self._config, self._allocator, self._occupancy = config, allocator, allocator.occupancy
        self._coming: Parts = Counter()
        self._victims: dict[Attempt, Victim] = {}
        for holder in self._occupancy.leaving.values():
            if holder.preemption:
                self._coming.update(self._gives(holder, holder.preemption))

    def take(self, victim: Victim) -> None:
        self._coming.update(victim.gives)

    def make_room(
        self, spec: JobSpec, terms: Terms, promises: Sequence[Promise], *, new_victims: bool
    ) -> tuple[Allocation, list[Victim]] | None:
        """Where the job will fit, and who must go for that."""
        allocator, occupancy = self._allocator, self._occupancy
        prey = [queue for queue in terms.queue.preempts if new_victims and occupancy.preemptable.get(queue)]
        if not (prey or self._coming) or (spec.shared and allocator.shared_veto(spec, terms, promises)):
            return None
        shared_lack = self._lack(None, spec.shared, allocator.shared_capacity, occupancy.books.shared)
        options = []
        for host, capacity in allocator.hosts.large_enough(spec).items():
            share = Share(host, need_on(spec, capacity))
            lack = self._lack(host, share.amounts, capacity, occupancy.books.hosts.get(host, {}))
            here = self._among(occupancy.preemptable_on.get(host, {}).values(), prey) if lack or shared_lack else []
            victims, more = _fewest(lack + shared_lack, here), 0
            if victims is None and shared_lack:
                victims, more = _fewest(lack, here), 1
            if victims is not None and not allocator.veto(spec, terms, share, promises):
                worst = max((victim.rank[:2] for victim in victims), default=(0, 0))
                options.append(((len(victims) + more, worst, host), share, lack, victims))
                if not victims and not more and spec.hosts == 1:
                    break
        chosen = sorted(options, key=lambda option: option[0])[: spec.hosts]
        allocation = Allocation(tuple(share for _, share, _, _ in chosen), spec.shared)
        if len(chosen) < spec.hosts or allocator.breach(terms, allocation):
            return None
        holders = {victim.holder.attempt: victim.holder for *_, victims in chosen for victim in victims}
        for queue in prey if shared_lack else ():
            holders |= {
                attempt: each for attempt, each in occupancy.preemptable[queue].items() if each.allocation.shared
            }
        victims = _fewest(sum((lack for _, _, lack, _ in chosen), shared_lack), self._among(holders.values(), prey))
        return None if victims is None else (allocation, victims)

    def _lack(self, place: str | None, need: dict[str, int], capacity: dict[str, int], used: dict[str, int]) -> Parts:
        over = {(place, name): used.get(name, 0) + amount - capacity.get(name, 0) for name, amount in need.items()}
        return +Counter({part: amount - self._coming[part] for part, amount in over.items()})

    def _among(self, holders: Iterable[Holder], prey: list[str]) -> list[Victim]:
        return [self._victim(holder, holder.spec) for holder in holders if holder.spec and holder.spec.queue in prey]

    def _victim(self, holder: Holder, spec: JobSpec) -> Victim:
        if holder.attempt not in self._victims:
            preemption = order_for(self._config, holder, 0)
            rank = self._config.queues[spec.queue].priority, -holder.began, holder.attempt
            self._victims[holder.attempt] = Victim(holder, preemption, self._gives(holder, preemption), rank)
        return self._victims[holder.attempt]

    def _gives(self, holder: Holder, preemption: Preemption) -> Parts:
        freed = part_of(self._occupancy.books.charges[holder.attempt], preemption.frees)
        places = [(None, freed.shared), *((share.host, share.amounts) for share in freed.shares)]
        return Counter({(place, name): amount for place, amounts in places for name, amount in amounts.items()})


def _fewest(lack: Parts, candidates: list[Victim]) -> list[Victim] | None:
    """From the lowest queue first, each time the one that frees most of what is still lacking, and least else."""
    if any(sum(victim.gives[part] for victim in candidates) < amount for part, amount in lack.items()):
        return None
    left, chosen = lack.copy(), []

    def merit(victim: Victim) -> tuple[object, ...]:
        helps = sum(min(victim.gives[part], amount) * 1000 // amount for part, amount in left.items())
        waste = sum(victim.gives[part] * 1000 // amount for part, amount in left.items())
        return victim.rank[0], -helps, waste, victim.rank

    while left:
        candidates = [victim for victim in candidates if any(victim.gives[part] for part in left)]
        chosen.append(best := min(candidates, key=merit))
        candidates.remove(best)
        left -= best.gives
    spare = sum((victim.gives for victim in chosen), Counter[tuple[str | None, str]]())
    spare.subtract(lack)
    for victim in sorted(chosen, key=lambda victim: victim.rank, reverse=True):
        if all(spare[part] >= victim.gives[part] for part in lack):
            chosen.remove(victim)
            spare.subtract(victim.gives)
    return chosen
