"""`bhist` and `bacct`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from statistics import fmean

from xce.cli.values import parse_whole
from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, ENDED, Ref, Row, ref_of, story_of
from xce.compat.lsf import details, fields
from xce.compat.lsf.choosing import FILTERS, Choice
from xce.compat.lsf.errors import FAILED
from xce.compat.lsf.periods import parse_period
from xce.compat.lsf.tables import aligned, print_lines
from xce.compat.main import complain
from xce.compat.options import Given, Table, refused, works
from xce.model.ranges import format_ref
from xce.model.units import now_ms

_PERIODS = (
    works("-C", "FROM,TO", "that ended in this period, such as `2030/1/31,2030/2/7/18:30`, or `.-7,` for 7 days"),
    works("-D", "FROM,TO", "that started in it"),
    works("-S", "FROM,TO", "that were submitted in it"),
    refused("-f", "FILE", "there are no LSF log files"),
)

BHIST = Table(
    "[OPTIONS] [JOB...]",
    "Show how long your unfinished jobs have spent in each state.",
    works("-a", "", "also those that ended in the last day"),
    works("-n", "DAYS", "in this many days instead; 0 is all"),
    works("-d", "", "only those that have ended"),
    works("-e", "", "only those that have failed"),
    works("-p", "", "pending jobs"),
    works("-r", "", "running jobs"),
    works("-s", "", "suspended jobs"),
    *FILTERS,
    works("-UF -b -l", "", "every event of each job"),
    works("-w", "", "cut nothing short"),
    *_PERIODS,
    refused("-t", "", "`xce story` shows one job's events in order"),
)
BACCT = Table(
    "[OPTIONS] [JOB...]",
    "Sum up the use of all your jobs that have ended.",
    works("-d", "", "only those that are DONE"),
    works("-e", "", "only those that have failed"),
    *FILTERS,
    works("-UF -w -b -l", "", "also show each job"),
    *_PERIODS,
)

_STATES = {"-d": ENDED, "-e": ("EXIT",), "-p": ("PEND", "HELD"), "-r": ("RUN", "UNKNOWN"), "-s": ("SUSP", "HELD")}
_SPENT = "PEND", "PSUSP", "RUN", "USUSP", "SSUSP", "UNKWN", "TOTAL"
_DAY_MS = 86_400_000
_MOMENTS = {"-C": "finished_at", "-D": "started_at", "-S": "submitted_at"}


def bhist(given: Given) -> int:
    choice, days = Choice(given), given.get("-n", lambda text: parse_whole(text, 0, 100_000))
    states = [] if "-a" in given else [state for flag in _STATES if flag in given for state in _STATES[flag]]
    if not (states or choice.named or "-a" in given):
        states = list(ENDED if "-C" in given else ACTIVE)
    missing: list[Ref] = []
    unbounded = days == 0 or (days is None and given.last(*_MOMENTS))
    found = _in_periods(given, choice, states, 0 if unbounded else max(now_ms() - (days or 1) * _DAY_MS, 0), missing)
    if "-l" in given:
        lines = [line for row in found for line in (details.RULE, *_life(choice.connection, row))][1:]
    elif lines := [_summary(row, wide="-w" in given) for row in found]:
        header = aligned(("JOBID", "USER", "JOB_NAME", *_SPENT), (-7, -7, -9, *[-7] * 7))
        lines = ["Summary of time in seconds spent in various states:", header, *lines]
    print_lines(lines)
    return _complain_of(missing, bool(lines))


def _in_periods(given: Given, choice: Choice, states: Sequence[str], since: int, missing: list[Ref]) -> Iterator[Row]:
    read = partial(parse_period, now=datetime.now())
    periods = {field: period for key, field in _MOMENTS.items() if (period := given.get(key, read))}
    starts = (round(start.timestamp() * 1000) for start, _ in periods.values() if 1970 < start.year < 9999)
    for row in choice.rows(states, max([since, *starts]), missing):
        if all(
            row[field] and start <= datetime.fromtimestamp(fields.epoch(row[field])) < end
            for field, (start, end) in periods.items()
        ):
            yield row


def _complain_of(missing: list[Ref], found_any: bool) -> int:
    for ref in missing:
        complain(f"Job <{format_ref(ref)}>: No matching job found")
    if not (found_any or missing):
        complain("No matching job found")
    return 0 if found_any and not missing else FAILED


def _spent(row: Row) -> list[int]:
    seconds = [round(row[f"{name}_seconds"]) for name in ("pending", "held", "run", "suspended", "preempted")]
    return [*seconds, 0, sum(seconds)]


def _summary(row: Row, *, wide: bool) -> str:
    user, name = row["user"], fields.job_name(row)
    if not wide:
        user, name = user[:7], name if len(name) <= 9 else f"*{name[-8:]}"
    return aligned((fields.job_id(row), user, name, *_spent(row)), (-7, -7, -9, *[-7] * 7))


def _life(connection: Connection, row: Row) -> Iterator[str]:
    yield from ("", details.heading(row), details.submission(row))
    for each in story_of(connection, ref_of(row["id"], row["index"])):
        if each["event"] not in ("submitted", "ended"):
            yield details.event(each["time"], f"{each['event'].capitalize()}: {each['detail']};")
    yield from details.ending(row)
    yield from details.usage(row)
    yield from ("", "Summary of time in seconds spent in various states:")
    yield from ("  " + aligned(cells, [-8] * 7) for cells in (_SPENT, _spent(row)))


def bacct(given: Given) -> int:
    choice, missing = Choice(given), list[Ref]()
    states = [state for flag, state in (("-d", "DONE"), ("-e", "EXIT")) if flag in given] or ENDED
    lines: list[str] = []
    figures: list[tuple[bool, float, float, float]] = []
    for row in _in_periods(given, choice, states, 0, missing):
        figures.append((row["state"] == "DONE", *_figures(row)))
        if "-l" in given:
            lines += _account(row)
    if figures:
        print_lines(
            ["", "Accounting information about the jobs that are selected:", details.RULE, *lines, *_totals(figures)]
        )
    return _complain_of(missing, bool(figures))


def _figures(row: Row) -> tuple[float, float, float]:
    """CPU time, wait and turnaround."""
    wait = row["pending_seconds"] + row["held_seconds"]
    ran = row["run_seconds"] + row["suspended_seconds"] + row["preempted_seconds"]
    return row["cpu_seconds"] or 0, wait, wait + ran


def _account(row: Row) -> Iterator[str]:
    cpu, wait, turnaround = _figures(row)
    status, reason, widths = row["state"].lower(), fields.exit_reason(row), (10, 8, 14, 8, 14, 6, 7)
    yield from ("", details.heading(row), details.submission(row))
    if row["started_at"]:
        yield details.event(row["started_at"], f"Dispatched to {details.hosts(row)};")
    yield details.event(row["finished_at"] or row["submitted_at"], f"Completed <{status}>{reason and '; '}{reason}.")
    yield from ("", "Accounting information about this job:")
    yield aligned(("CPU_T", "WAIT", "TURNAROUND", "STATUS", "HOG_FACTOR", "MEM", "SWAP"), widths)
    hog, memory = (
        cpu / max(turnaround, 1),
        "-" if row["peak_memory_bytes"] is None else f"{row['peak_memory_bytes'] >> 20}M",
    )
    yield aligned((f"{cpu:.2f}", round(wait), round(turnaround), status, f"{hog:.4f}", memory, "-"), widths)
    yield details.RULE


def _totals(figures: Sequence[tuple[bool, float, float, float]]) -> list[str]:
    done, cpu, wait, turnaround = zip(*figures, strict=True)
    return [
        "",
        "SUMMARY:      ( time unit: second )",
        f" Total number of done jobs: {sum(done):7}      Total number of exited jobs: {len(done) - sum(done):5}",
        f" Total CPU time consumed: {sum(cpu):9.1f}      Average CPU time consumed: {fmean(cpu):7.1f}",
        f" Maximum CPU time of a job: {max(cpu):7.1f}      Minimum CPU time of a job: {min(cpu):7.1f}",
        f" Total wait time in queues: {sum(wait):7.1f}",
        f" Average wait time in queue: {fmean(wait):6.1f}",
        f" Maximum wait time in queue: {max(wait):6.1f}      Minimum wait time in queue: {min(wait):6.1f}",
        f" Average turnaround time: {fmean(turnaround):9.0f} (seconds/job)",
        f" Maximum turnaround time: {max(turnaround):9.0f}      Minimum turnaround time: {min(turnaround):9.0f}",
    ]
