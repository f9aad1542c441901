"""Why a job waits. A round is taken up to the job's turn, with nothing started, and its own tests are asked."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, structs

from xce.model import conditions, host_settings
from xce.model.job import Job
from xce.model.outside_use import OutsideUse
from xce.model.resources import Amounts
from xce.model.spec import JobSpec
from xce.scheduler import choices, remedies
from xce.scheduler.core import Scheduler
from xce.scheduler.decisions import (
    FewHosts,
    HostsShort,
    LimitReached,
    NoOpenHost,
    NotBefore,
    Obstacle,
    Preempting,
    SharedShort,
    WindowClosed,
)
from xce.scheduler.forecast import forecast
from xce.scheduler.picker import Demand, Shape
from xce.scheduler.planner import Planner
from xce.scheduler.policies import fair_share, limits
from xce.scheduler.round import Round

SHOWN = 5  # holders of one resource, and hosts that take no jobs


class Holding(Struct, frozen=True):
    resource: str
    amount: int
    job: int | None = None  # None stands for all the other jobs
    jobs: int = 1
    name: str = ""
    user: str = ""


class Reason(Struct, frozen=True):
    obstacle: Obstacle
    holdings: list[Holding] = []
    hopeless: bool = False  # no job's end would remove it
    outside: dict[str, OutsideUse] = {}


class Standing(Struct, frozen=True):
    """A branch of the fair-share tree among its siblings, in thousandths."""

    kind: str
    name: str
    shares: int
    use: int


class Explanation(Struct, frozen=True):
    """Of the job's next element."""

    at: int
    spec: JobSpec
    reasons: list[Reason]
    awaits: str | None = None  # its dependency
    shut_hosts: dict[str, list[str]] = {}  # the first of those that take no jobs, with their flags
    more_shut_hosts: int = 0
    place: int | None = None  # among the jobs that may start, from 1
    waiting: int = 0
    standings: list[Standing] = []
    starts: int | None = None
    remedy: remedies.Remedy | None = None
    ruled_out: int = 0  # open hosts that its queue or its --select does not allow
    never: bool = False  # then `awaits` says why its dependency cannot be met


def explain(scheduler: Scheduler, job: Job, now: int) -> Explanation:
    """The job has an element that waits."""
    state = scheduler.state
    with scheduler.begin_round(now) as survey:
        scheduler.pending.changed |= scheduler.pending.refiled  # the next real round must still explain them
        planner, filed = scheduler.planner, scheduler.pending.demands.get(job.id, ())
        asked = structs.replace(scheduler.pending.demands_of(job)[0], count=1)
        spec, terms = asked.spec, planner.rules.terms(asked.spec)
        own = list(scheduler.pending.own_obstacles(job))
        for demand in filed:
            planner.picker.withdraw(demand)
        starts = None
        if all(isinstance(each, NotBefore) for each in own) and isinstance(
            survey.stoppage(spec.queue), WindowClosed | None
        ):
            starts = forecast(planner, state.shared_capacity, state.paused_queues, asked, now)
        planner.picker.offer(asked, alone=True)
        try:
            survey.survey(asked)
            ahead = sum(_ahead(shape, asked) for shape in survey.blocked)
            obstacles = [*own, *survey.obstacles_after_survey(asked)]
            plain = survey.stand_in(spec)
            reasons = [_reason(scheduler, survey, plain, obstacle) for obstacle in obstacles]
            if spec.placing and spec.placing.alternatives and len(obstacles) > len(own):
                reasons = _with_other_alternatives(scheduler, survey, asked, reasons)
            remedy = None
            if obstacles and not own and not choices.has_choices(spec):
                remedy = remedies.smallest(spec, lambda changed: survey.would_start(job.id, changed, terms))
        finally:
            planner.picker.withdraw(asked)
            for demand in filed:
                planner.picker.offer(demand)
    shut = {}
    if any(isinstance(obstacle, NoOpenHost | FewHosts | HostsShort) for obstacle in obstacles):
        flags = {name: host_settings.flags(state.config, host, now) for name, host in sorted(state.hosts.items())}
        shut = {name: its for name, its in flags.items() if its}
    return Explanation(
        now,
        spec,
        reasons,
        None if job.waiting_on is None else conditions.describe(job.waiting_on),
        dict(list(shut.items())[:SHOWN]),
        max(len(shut) - SHOWN, 0),
        ahead + 1 if filed else None,
        len(scheduler.pending.demands),
        list(_standings(planner, terms.path)),
        starts,
        remedy,
        len(survey.allocator.hosts.serving(spec)) - len(survey.allocator.hosts.allowed(spec)),
        isinstance(job.waiting_on, conditions.Known),
    )


def _with_other_alternatives(scheduler: Scheduler, survey: Round, asked: Demand, first: list[Reason]) -> list[Reason]:
    """The job is hopeless only if they all are."""
    if isinstance(first[-1].obstacle, Preempting):
        return first
    found, terms = list(first), scheduler.planner.rules.terms(asked.spec)
    for variant in asked.spec.variants():
        plain = choices.stand_in(survey.allocator, variant, terms)
        alone = structs.replace(variant, placing=variant.placing and structs.replace(variant.placing, alternatives=()))
        for obstacle in survey.obstacles_to(asked.job, alone):
            if all(obstacle != each.obstacle for each in found):
                found.append(_reason(scheduler, survey, plain, obstacle))
    hopeless = any(each.hopeless for each in first)  # those are the most hopeful alternative's
    return found if hopeless else [structs.replace(each, hopeless=False) for each in found]


def _ahead(shape: Shape, asked: Demand) -> int:
    """Under fair share, a branch whose turn came first may keep it, so all of its jobs are counted."""
    own = asked.shape
    if own is None or shape.line is not own.line:
        return shape.size
    return sum(place < own.waiting[0][:3] for place, _ in shape.places())


def _reason(scheduler: Scheduler, survey: Round, spec: JobSpec, obstacle: Obstacle) -> Reason:
    if not isinstance(obstacle, SharedShort | HostsShort | LimitReached):
        return Reason(obstacle, hopeless=isinstance(obstacle, FewHosts))
    holdings, held = [], list(_held(scheduler, obstacle))
    for name in (shortage.resource for shortage in obstacle.shortages):
        by_job: Counter[int] = Counter()
        for number, amounts in held:
            by_job[number] += amounts.get(name, 0)
        holders = sorted((+by_job).items(), key=lambda holder: (-holder[1], holder[0]))
        for number, amount in holders[:SHOWN]:
            job = scheduler.state.jobs.get(number)
            holdings.append(
                Holding(name, amount, number, 1, job.spec.name if job else "", job.spec.user if job else "")
            )
        if rest := holders[SHOWN:]:
            holdings.append(Holding(name, sum(amount for _, amount in rest), None, len(rest)))
    if isinstance(obstacle, HostsShort):
        return Reason(obstacle, holdings, len(survey.allocator.hosts.large_enough(spec)) < spec.hosts)
    probed = scheduler.state.probed_resources if isinstance(obstacle, SharedShort) else {}
    outside = {each.resource: probed[each.resource] for each in obstacle.shortages if each.resource in probed}
    return Reason(obstacle, holdings, any(each.need > each.total for each in obstacle.shortages), outside)


def _held(scheduler: Scheduler, obstacle: SharedShort | HostsShort | LimitReached) -> Iterator[tuple[int, Amounts]]:
    planner = scheduler.planner
    for attempt, charge in planner.occupancy.books.charges.items():
        holder = planner.occupancy.holders[attempt]
        if isinstance(obstacle, SharedShort):
            yield attempt.job, charge.shared
        elif isinstance(obstacle, HostsShort):
            yield from ((attempt.job, share.amounts) for share in charge.shares if share.host == obstacle.nearest)
        elif holder.spec:
            counted = limits.counted(planner.rules.terms(holder.spec).caps, holder.allocation)
            yield from ((attempt.job, its) for _, tally, its in counted if tally == (obstacle.limit, obstacle.whose))


def _standings(planner: Planner, path: fair_share.Path) -> Iterator[Standing]:
    if (standings := planner.standings) is None:
        return
    waiting = [each for lines in planner.picker.tiers.values() for each in lines]
    for branch in fair_share.branches(path):
        siblings, (kind, name, shares) = standings.siblings(branch, waiting), branch[-1]
        if len(siblings) > 1:
            all_shares, all_use = sum(each[-1][2] for each in siblings), sum(map(standings.use, siblings))
            yield Standing(kind, name, shares * 1000 // all_shares, standings.use(branch) * 1000 // max(all_use, 1))
