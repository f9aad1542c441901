"""A what-if in words and rows, for the terminal and for the report alike."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from xce.model.ranges import format_job
from xce.model.resources import MEMORY, SLOTS, format_amount
from xce.model.units import format_size
from xce.sim.figures import duration, percent, points, relative, signed_duration
from xce.sim.whatif.simulation import Result
from xce.sim.whatif.summary import Change, Comparison, Group, Summary
from xce.sim.whatif.workload import Workload

Row = list[str]

NO_NAME = "(none)"
_REFUSALS_SHOWN = 3


def description(workload: Workload) -> str:
    dues = [task.due for task in workload.tasks if not task.carried_over]
    text = f"{len(dues):,} job{'s' * (len(dues) != 1)} from {workload.name}"
    if workload.dated:
        first, last = (datetime.fromtimestamp(at // 1000, UTC).astimezone() for at in (min(dues), max(dues)))
        text += f", from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S %Z}"
    return text + "."


def skipped(workload: Workload) -> str:
    causes = ", ".join(f"{cause}: {count:,}" for cause, count in workload.skipped.most_common())
    return f"Skipped {workload.skipped.total():,} ({causes})." if causes else ""


def notes(workload: Workload, results: Sequence[Result]) -> list[str]:
    lines = [*filter(None, [skipped(workload)]), *workload.notes]
    if workload.real_mean_wait is not None:
        lines.append(f"The mean wait really was {duration(workload.real_mean_wait / 1000)}.")
    for result in results:
        under = f"Under {result.scenario.name}, "
        for reason, count in result.refused.most_common(_REFUSALS_SHOWN):
            lines.append(f"{under}{count:,} would be refused: {reason}")
        if result.stuck:
            first = result.stuck[0]
            asked = " ".join(format_amount(*each) for each in (first.spec.needs | first.spec.shared).items())
            example = f"job {format_job(first.task.id, first.task.index)}, which asks for {asked}"
            lines.append(f"{under}{len(result.stuck):,} would wait for ever, such as {example}.")
    if len({tuple(course.place for course in result.finished) for result in results}) > 1:
        lines.append("A and B do not run the same jobs, so a shorter wait may only mean that some were left out.")
    return lines


def overview(summaries: Sequence[Summary]) -> list[Row]:
    """A label, a value for each, and with two the change."""
    rows = [["policy", *(each.policy for each in summaries), *[""] * (len(summaries) == 2)]]

    def add(
        label: str,
        values: Sequence[float | None],
        show: Callable[[float], str] = "{:,}".format,
        change: Callable[..., str] = relative,
    ) -> None:
        shown = ["-" if value is None else show(value) for value in values]
        rows.append([label, *shown, *([change(*values)] if len(values) == 2 else [])])

    resources = list(dict.fromkeys([SLOTS, *(name for each in summaries for name in each.utilisation)]))
    for name in resources:
        totals = [each.capacity.get(name, 0) for each in summaries]
        add(name, totals, (lambda size: format_size(int(size))) if name == MEMORY else "{:,}".format)
    add("jobs run", [each.jobs for each in summaries])
    for label, field in (("jobs refused", "refused"), ("jobs stuck", "stuck"), ("preemptions", "preemptions")):
        if any(counts := [getattr(each, field) for each in summaries]):
            add(label, counts)
    add("mean wait", [each.mean_wait_seconds for each in summaries], duration)
    add("median wait", [each.median_wait_seconds for each in summaries], duration)
    add("95th percentile wait", [each.p95_wait_seconds for each in summaries], duration)
    add("longest wait", [each.max_wait_seconds for each in summaries], duration)
    add("mean slowdown", [each.mean_slowdown for each in summaries], "{:,.2f}".format)
    add("makespan", [each.makespan_seconds for each in summaries], duration)
    for name in resources:
        add(f"utilisation of {name}", [each.utilisation.get(name, 0) for each in summaries], percent, points)
    return rows


def verdict(comparison: Comparison) -> str:
    less, longer = comparison.jobs_waiting_less, comparison.jobs_waiting_longer
    if not (total := sum(change.jobs for change in comparison.by["queue"])):
        return "No job runs under both."
    if not less and not longer:
        return "Every job that runs under both waits just as long."
    return f"Under B, {less:,} of {total:,} jobs wait less and {longer:,} wait longer."


def group_row(group: Group) -> Row:
    return [group.name or NO_NAME, f"{group.jobs:,}", f"{group.mean_slowdown:,.2f}", duration(group.mean_wait_seconds)]


def change_row(change: Change) -> Row:
    waits = duration(change.a_mean_wait_seconds), duration(change.b_mean_wait_seconds)
    return [change.name or NO_NAME, f"{change.jobs:,}", *waits, signed_duration(change.difference)]


def extremes(changes: list[Change], most: int) -> list[Change]:
    """Those that gain and lose the most waiting time in all, so that a group of one job does not crowd out the rest."""
    by_weight = sorted(changes, key=lambda change: change.difference * change.jobs)
    chosen = by_weight if len(changes) <= most else by_weight[: most // 2] + by_weight[-(most // 2) :]
    return sorted(chosen, key=lambda change: change.difference)
