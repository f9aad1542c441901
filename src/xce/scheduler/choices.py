"""Jobs that leave the scheduler a choice: among alternatives, or of how their tasks are spread.

To start, such a job takes whatever fits. While it waits, one plain request stands for it: that is what is promised,
preempted for and explained.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from xce.model.resources import Allocation
from xce.model.spec import JobSpec
from xce.scheduler.allocator import Allocator
from xce.scheduler.policies import tasks
from xce.scheduler.policies.backfill import Promise
from xce.scheduler.terms import Terms


class Choice(NamedTuple):
    spec: JobSpec  # a plain one
    allocation: Allocation | None  # if it fits now


def has_choices(spec: JobSpec) -> bool:
    return spec.placing is not None and bool(spec.placing.tasks or spec.placing.alternatives)


def choose(
    allocator: Allocator,
    spec: JobSpec,
    terms: Terms,
    promises: Sequence[Promise],
    shuns: Sequence[str],
    within_limits: Callable[[JobSpec], bool],
) -> Choice:
    """The first alternative that fits. Failing that, the first that is nearest to lacking only room."""
    ranked = []
    for number, variant in enumerate(spec.variants(), 1):
        plain = stand_in(allocator, variant, terms)
        if allowed := within_limits(plain):
            if variant.tasks:
                allocation = tasks.Spreader(allocator, variant, terms, promises, shuns).place(variant.tasks)
            else:
                allocation = allocator.place(plain, terms, promises, shuns)
            if allocation:
                return Choice(plain, structs.replace(allocation, alternative=0 if variant is spec else number))
        possible = allocator.prospects(plain, terms if allowed else replace(terms, caps=())) is not None
        ranked.append((not possible, not allowed, number, plain))
    return Choice(min(ranked)[-1], None)


def stand_in(allocator: Allocator, variant: JobSpec, terms: Terms) -> JobSpec:
    if variant.placing is None:
        return variant
    plain = structs.replace(variant, placing=structs.replace(variant.placing, alternatives=()))
    if (its := plain.tasks) is None or not its.is_flexible:
        return plain
    hosts = allocator.hosts
    return hosts.layout(plain, lambda: tasks.layout(terms.queue, plain, its, hosts.allowed(plain)))(plain)
