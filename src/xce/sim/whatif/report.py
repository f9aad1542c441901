"""A what-if as one HTML file, with no script and nothing to fetch."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import accumulate

from xce.model.resources import SLOTS
from xce.sim.whatif import plots, tables
from xce.sim.whatif.markup import escape
from xce.sim.whatif.simulation import Course, Result
from xce.sim.whatif.summary import Change, Comparison, Group, Summary, holdings, mean_wait, span
from xce.sim.whatif.workload import Workload

STEPS = 120  # of a plot over time
ROWS_SHOWN = 16

_HEADLINES = "mean wait", "95th percentile wait", "mean slowdown", f"utilisation of {SLOTS}"
_TERMS = (
    "A job waits while it is ready or suspended. Each array element is a job. Slowdown is its wait plus its run time, "
    "over its run time or 10 s if that is more, and at least 1. Makespan runs from the first job to the last end, "
    "and utilisation is over that time."
)


def page(workload: Workload, results: list[Result], figures: Summary | Comparison) -> str:
    if isinstance(figures, Comparison):
        return _of_comparison(workload, results, figures)
    return _of_run(workload, results, figures)


def _of_run(workload: Workload, results: list[Result], summary: Summary) -> str:
    sections = []
    for name, groups in summary.by.items():
        if len(groups) > 1:
            headers = name.capitalize(), "Jobs", "Mean slowdown", "Mean wait", ""
            shown, everyone = (_table(headers, _group_rows(some), "bars") for some in (groups[:ROWS_SHOWN], groups))
            sections.append(f"<h2>By {name}</h2>{shown}" + _folded(name, len(groups), "have the most jobs", everyone))
    return _page(f"What if: {summary.settings}", "", workload, results, [summary], sections)


def _of_comparison(workload: Workload, results: list[Result], comparison: Comparison) -> str:
    sections = [f"<h2>Who gains and who loses</h2><p>{escape(tables.verdict(comparison))}</p>"]
    for name, changes in comparison.by.items():
        if len(changes) > 1:
            headers = name.capitalize(), "Jobs", "Mean wait A", "Mean wait B", "Change", ""
            chosen = tables.extremes(changes, ROWS_SHOWN)
            shown, everyone = (_table(headers, _change_rows(some), "bars") for some in (chosen, changes))
            sections.append(shown + _folded(name, len(changes), "gain or lose most time in all", everyone))
    names = comparison.a.settings, comparison.b.settings
    key = "".join(f'<span class="key s{n}">{"AB"[n]}: {escape(name)}</span> ' for n, name in enumerate(names))
    title = f"What if: {names[1]} in place of {names[0]}"
    return _page(title, f"<p>{key}</p>", workload, results, [comparison.a, comparison.b], sections)


def _page(
    title: str, key: str, workload: Workload, results: list[Result], summaries: list[Summary], sections: list[str]
) -> str:
    rows = tables.overview(summaries)
    values = {row[0]: " \N{RIGHTWARDS ARROW} ".join(row[1 : 1 + len(results)]) for row in rows}
    cards = "".join(f"<div>{label.capitalize()}<b>{escape(values[label])}</b></div>" for label in _HEADLINES)
    notes = "".join(
        f"<p>{escape(line)}</p>" for line in (tables.description(workload), *tables.notes(workload, results))
    )
    headers = ("", "A", "B", "Change") if len(results) == 2 else ()
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{files(__package__).joinpath("report.css").read_text()}</style></head>
<body><h1>{escape(title)}</h1>{key}{notes}
<div class="cards">{cards}</div>
<h2>Load and waits</h2><div class="plots">{"".join(_figures(workload, results, summaries))}</div>
{"".join(sections)}
<h2>All figures</h2>{_table(headers, ([*map(escape, row)] for row in rows))}
<footer><p>{escape(_TERMS)}</p></footer></body></html>
"""


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    """The cells are HTML already."""
    head = "".join(f"<th>{header}</th>" for header in headers)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f'<div class="wide"><table class="{kind}">{head and f"<tr>{head}</tr>"}{body}</table></div>'


def _folded(name: str, count: int, why_shown: str, table: str) -> str:
    label = f"These {ROWS_SHOWN} {why_shown}. Show all {count:,} {name}s"
    return f"<details><summary>{label}</summary>{table}</details>" if count > ROWS_SHOWN else ""


def _bar(kind: str, left: float, width: float) -> str:
    return f'<i class="{kind}" style="margin-left:{left:.1%};width:{width:.1%}"></i>'


def _group_rows(groups: list[Group]) -> Iterator[list[str]]:
    longest = max(group.mean_wait_seconds for group in groups) or 1
    for group in groups:
        yield [*map(escape, tables.group_row(group)), _bar("s0", 0, group.mean_wait_seconds / longest)]


def _change_rows(changes: list[Change]) -> Iterator[list[str]]:
    differences = [0, *(change.difference for change in changes)]
    low, reach = min(differences), max(differences) - min(differences) or 1
    for change in changes:
        left, width = (min(change.difference, 0) - low) / reach, abs(change.difference) / reach
        yield [*map(escape, tables.change_row(change)), _bar("gain" if change.difference < 0 else "loss", left, width)]


def _figures(workload: Workload, results: list[Result], summaries: list[Summary]) -> Iterator[str]:
    key = '<small><span class="key s0">A</span><span class="key s1">B</span></small>' * (len(results) == 2)

    def figure(title: str, draw: Callable[..., str], *arguments: object) -> str:
        return f"<figure><figcaption>{escape(title)}{key}</figcaption>{draw(title, *arguments)}</figure>"

    spans = [span(result) for result in results if result.spells]
    if not spans or not any(result.finished for result in results):
        return
    began = min(first for first, _ in spans)
    ended = max(began + 1000, *(last for _, last in spans))
    clock = plots.time_axis(began / 1000, ended / 1000, dated=workload.dated)
    for name in dict.fromkeys(name for summary in summaries for name in summary.utilisation):
        series = [_over_time(_shares(result, name), began, ended) for result in results]
        yield figure(f"Utilisation of {name}", plots.lines, clock, plots.percent_axis(), series)
    series = [_over_time(((each.ready, each.began, 1) for each in result.spells), began, ended) for result in results]
    most = max(value for points in series for _, value in points)
    yield figure("Jobs waiting", plots.lines, clock, plots.count_axis(most), series)

    waits = plots.log_duration_axis(max(summary.max_wait_seconds or 0 for summary in summaries))
    series = [_distribution(result.finished, waits) for result in results]
    yield figure("Share of jobs that wait no longer than", plots.lines, waits, plots.percent_axis(), series)
    sizes = [_by_size(result.finished) for result in results]
    if len(classes := sorted({size for each in sizes for size in each})) > 1:
        labels = [f"{size:,}" if size == 1 else f"\N{LESS-THAN OR EQUAL TO}{size:,}" for size in classes]
        means = [[each.get(size, 0) for size in classes] for each in sizes]
        yield figure("Mean wait by the slots that a job asks for", plots.columns, labels, means)


def _shares(result: Result, name: str) -> Iterator[tuple[int, int, float]]:
    total = result.scenario.capacity.get(name, 0)
    return ((start, stop, held[name] / total) for start, stop, held in holdings(result) if held.get(name))


def _over_time(intervals: Iterable[tuple[int, int, float]], began: int, ended: int) -> plots.Points:
    """The mean of their sum in each step."""
    step, changes = (ended - began) / STEPS, [0.0] * (STEPS + 2)
    for start, stop, amount in intervals:
        for at, change in ((start, amount), (stop, -amount)):
            place, late = divmod((at - began) / step, 1)
            changes[int(place)] += change * (1 - late)
            changes[int(place) + 1] += change * late
    levels = enumerate(accumulate(changes[:STEPS]))
    return [((began + (place + 0.5) * step) / 1000, max(level, 0)) for place, level in levels]


def _distribution(courses: list[Course], axis: plots.Axis) -> plots.Points:
    waits = sorted(course.waited / 1000 for course in courses)
    places = (axis.low + (axis.high - axis.low) * step / STEPS for step in range(STEPS + 1))
    return [(place, bisect_right(waits, 10**place) / len(waits)) for place in places] if waits else []


def _by_size(courses: list[Course]) -> dict[int, float]:
    """The mean wait in each class, which is known by its largest size."""
    sizes = [max(course.spec.total_slots, 1) for course in courses]
    bits = max(math.ceil(math.log2(max(sizes, default=1)) / 9), 1)  # so that there are ten classes at most
    classes = defaultdict(list)
    for size, course in zip(sizes, courses, strict=True):
        classes[1 << bits * -(-(size - 1).bit_length() // bits)].append(course)
    return {size: mean_wait(its) for size, its in classes.items()}
