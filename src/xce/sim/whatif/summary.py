"""The figures of a what-if. These structs are its JSON."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from msgspec import Struct

from xce.model.resources import Allocation, Amounts, charge
from xce.sim.whatif.simulation import Course, Result
from xce.sim.whatif.workload import Workload

SHORTEST_RUN = 10_000  # bounds the slowdown of a job that runs for less

GROUPINGS: dict[str, Callable[[Course], str]] = {
    "user": lambda course: course.spec.user,
    "project": lambda course: course.spec.project,
    "queue": lambda course: course.spec.queue,
}


class Group(Struct):
    name: str
    jobs: int
    mean_wait_seconds: float
    mean_slowdown: float


class Summary(Struct):
    settings: str
    policy: str
    capacity: Amounts
    jobs: int  # that ran to their end; the figures are of these
    skipped: dict[str, int]
    refused: int
    stuck: int
    preemptions: int
    mean_wait_seconds: float | None
    median_wait_seconds: float | None
    p95_wait_seconds: float | None
    max_wait_seconds: float | None
    real_mean_wait_seconds: float | None
    mean_slowdown: float | None
    makespan_seconds: float
    utilisation: dict[str, float]
    by: dict[str, list[Group]]


class Change(Struct):
    name: str
    jobs: int
    a_mean_wait_seconds: float
    b_mean_wait_seconds: float

    @property
    def difference(self) -> float:
        return self.b_mean_wait_seconds - self.a_mean_wait_seconds


class Comparison(Struct):
    """Beside `a` and `b`, it is of the jobs that ran to their end in both."""

    a: Summary
    b: Summary
    jobs_waiting_less: int
    jobs_waiting_longer: int
    by: dict[str, list[Change]]  # from the greatest gain to the greatest loss


def slowdown(course: Course) -> float:
    return max(1, (course.waited + course.ran) / max(course.ran, SHORTEST_RUN))


def mean_wait(courses: Iterable[Course]) -> float:
    return round(fmean(course.waited for course in courses) / 1000, 3)


def span(result: Result) -> tuple[int, int]:
    """From the first job's being ready to the last one's end."""
    spells = result.spells
    return min((each.ready for each in spells), default=0), max((each.ended for each in spells), default=0)


def holdings(result: Result) -> Iterator[tuple[int, int, Amounts]]:
    for spell in result.spells:
        yield spell.began, spell.ended, _amounts_of(spell.allocation)
        if spell.kept:
            yield spell.ready, spell.began, _amounts_of(spell.kept)


def _amounts_of(allocation: Allocation) -> Amounts:
    if len(allocation.shares) == 1 and not allocation.shared:
        return allocation.shares[0].amounts
    total = dict(allocation.shared)
    for share in allocation.shares:
        charge(total, share.amounts)
    return total


def summarise(workload: Workload, result: Result) -> Summary:
    courses, capacity, (began, ended) = result.finished, result.scenario.capacity, span(result)
    waits = sorted(course.waited for course in courses)
    used: Counter[str] = Counter()
    for start, stop, amounts in holdings(result):
        for name, amount in amounts.items():
            used[name] += amount * (stop - start)

    def percentile(percent: int) -> float | None:
        return waits[-(-len(waits) * percent // 100) - 1] / 1000 if waits else None

    def groups(key: Callable[[Course], str]) -> list[Group]:
        found = (Group(name, len(its), mean_wait(its), _mean_slowdown(its)) for name, its in _grouped(courses, key))
        return sorted(found, key=lambda group: (-group.jobs, group.name))

    return Summary(
        settings=result.scenario.name,
        policy=result.scenario.config.policy,
        capacity=capacity,
        jobs=len(courses),
        skipped=dict(workload.skipped.most_common()),
        refused=result.refused.total(),
        stuck=len(result.stuck),
        preemptions=result.preemptions,
        mean_wait_seconds=mean_wait(courses) if courses else None,
        median_wait_seconds=percentile(50),
        p95_wait_seconds=percentile(95),
        max_wait_seconds=percentile(100),
        real_mean_wait_seconds=workload.real_mean_wait and round(workload.real_mean_wait / 1000, 3),
        mean_slowdown=_mean_slowdown(courses) if courses else None,
        makespan_seconds=(ended - began) / 1000,
        utilisation={
            name: round(used[name] / total / (ended - began), 4) for name, total in capacity.items() if used[name]
        },
        by={name: groups(key) for name, key in GROUPINGS.items()},
    )


def compare(workload: Workload, a: Result, b: Result) -> Comparison:
    in_b = {course.place: course for course in b.finished}
    common = [course for course in a.finished if course.place in in_b]

    def changes(key: Callable[[Course], str]) -> list[Change]:
        found = (
            Change(name, len(its), mean_wait(its), mean_wait(in_b[course.place] for course in its))
            for name, its in _grouped(common, key)
        )
        return sorted(found, key=lambda change: (change.difference, change.name))

    return Comparison(
        summarise(workload, a),
        summarise(workload, b),
        sum(in_b[course.place].waited < course.waited for course in common),
        sum(in_b[course.place].waited > course.waited for course in common),
        {name: changes(key) for name, key in GROUPINGS.items()},
    )


def _mean_slowdown(courses: Sequence[Course]) -> float:
    return round(fmean(map(slowdown, courses)), 3)


def _grouped(courses: Iterable[Course], key: Callable[[Course], str]) -> Iterator[tuple[str, list[Course]]]:
    groups = defaultdict(list)
    for course in courses:
        groups[key(course)].append(course)
    return iter(groups.items())
