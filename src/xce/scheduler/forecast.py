"""When a job should start, if every job runs to its estimate or its limit and no new one comes."""

from collections.abc import Container
from copy import deepcopy

from msgspec.structs import replace

from xce.model.resources import Amounts
from xce.model.spec import JobSpec
from xce.scheduler.picker import Demand
from xce.scheduler.planner import Planner
from xce.scheduler.projection import Projection

# It runs between two rounds of the live scheduler, so its work is bounded. Past these there is no forecast.
MOST_JOBS = 5000
MOST_TURNS = 20_000


def _run_time(spec: JobSpec) -> int | None:
    return min(filter(None, (spec.time_limit, spec.extras.estimate)), default=None)


def forecast(live: Planner, shared_capacity: Amounts, paused: Container[str], asked: Demand, now: int) -> int | None:
    """`asked` is not in the picker."""
    shapes = [shape for shape in live.picker.shapes.values() if shape.spec.queue not in paused]
    if len(live.occupancy.holders) + sum(shape.size for shape in shapes) > MOST_JOBS:
        return None
    planner = Planner(live.config, live.known_hosts, deepcopy(live.accounts), live.unix_groups)
    future = Projection(planner, shared_capacity, lambda demand: _run_time(demand.spec))
    for _, holder in sorted(live.occupancy.holders.items()):
        ends = holder.ends
        if holder.yielded and holder.spec and holder.spec.time_limit:
            ends = now + holder.spec.time_limit  # at most all of it is left
        if holder.spec and holder.spec.extras.estimate and not holder.yielded:
            guess = (holder.began or now) + holder.spec.extras.estimate
            ends = min(guess, ends or guess) if guess > now else ends
        future.take_over(holder, now, None if ends is None else max(ends, now + 1))
    for shape in shapes:
        for _, demand in shape.places():
            planner.picker.offer(replace(demand, shape=None))
    own, due, turns = replace(asked, shape=None), max(asked.spec.begin or 0, now), 0
    while turns < MOST_TURNS:
        future.advance(now)
        if own.shape is None and now >= due:
            planner.picker.offer(own)
        started = future.round(now)
        if any(life.demand is own for life in started):
            return now
        turns += 10 + 5 * len(started) + len(planner.picker.shapes)
        times = [
            at for at in (future.next_alarm, planner.next_change(now), due if due > now else None) if at is not None
        ]
        if not times:
            break
        now = min(times)
    return None
