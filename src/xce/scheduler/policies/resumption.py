"""A preempted job resumes ahead of pending work: what it freed goes only to the queues that may preempt it."""

from collections.abc import Iterable

from xce.model.config import Config, Queue
from xce.model.resources import Allocation, Amounts, charge, fits, part_of
from xce.scheduler.decisions import KeptForSuspended
from xce.scheduler.occupancy import Holder, Occupancy
from xce.scheduler.policies.run_windows import Closed


def freed_by(holder: Holder) -> Allocation:
    return part_of(holder.allocation, lambda name: holder.preemption is not None and holder.preemption.frees(name))


def in_order(occupancy: Occupancy, config: Config, closed: Closed) -> list[Holder]:
    """The suspended attempts that may resume once there is room: the higher queue first, then the older."""
    ranked = [
        (-config.queues.get(holder.spec.queue, Queue()).priority, holder.began, attempt)
        for attempt, holder in occupancy.yielded.items()
        if holder.spec and holder.spec.queue not in closed.queues and closed.hosts.isdisjoint(holder.allocation.hosts)
    ]
    return [occupancy.yielded[attempt] for *_, attempt in sorted(ranked)]


class Claims:
    def __init__(self, suspended: Iterable[Holder] = ()) -> None:
        self.by_place: dict[str | None, list[tuple[Holder, Amounts]]] = {}  # None stands for the shared resources
        for holder in suspended:
            freed = freed_by(holder)
            for place, amounts in [(None, freed.shared), *((share.host, share.amounts) for share in freed.shares)]:
                if amounts:
                    self.by_place.setdefault(place, []).append((holder, amounts))

    def refuse(
        self, queue: Queue, place: str | None, need: Amounts, capacity: Amounts, used: Amounts
    ) -> KeptForSuspended | None:
        used = dict(used)
        for holder, amounts in self.by_place.get(place, ()):
            if holder.spec and holder.spec.queue not in queue.preempts:
                charge(used, amounts)
                if not fits({name: need[name] for name in amounts if name in need}, capacity, used):
                    return KeptForSuspended(holder.attempt.job)
        return None
