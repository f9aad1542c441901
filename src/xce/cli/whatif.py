"""`xce sim run` and `xce sim compare`."""

import csv
import json
import os
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

import msgspec

from xce.cli import past
from xce.cli.parsing import Parser, checked, whole
from xce.cli.progress import progress
from xce.cli.terminal import print_line, print_table, say
from xce.cli.values import parse_text
from xce.client.connection import Connection
from xce.home import Home
from xce.model.config import Config
from xce.model.errors import BadInput, XceError
from xce.model.ranges import format_job
from xce.sim.source import is_recording, open_recording
from xce.sim.whatif import recorded, report, swf, tables
from xce.sim.whatif.scenario import scenario
from xce.sim.whatif.simulation import Result, simulate
from xce.sim.whatif.summary import Comparison, Summary, compare, summarise
from xce.sim.whatif.workload import Workload

ROWS_SHOWN = 10


def add_actions(parser: Parser, prog: str) -> None:
    run = parser.add_action(
        "run",
        "simulate a workload",
        description="Run a workload through the scheduler, and report waits, slowdown and utilisation.",
        example=f"{prog} run --since 2d --config new.yaml\n{prog} run KTH.swf.gz --policy fcfs --report kth.html",
    )
    both = parser.add_action(
        "compare",
        "simulate it under two configurations",
        description="Run a workload under two configurations, and report who gains and who loses.",
        example=f"{prog} compare --config more-licences.yaml\n{prog} compare log.swf --config a.yaml --config b.yaml",
    )
    helps = "in place of the workload's own settings", "give it for A and for B; given once, A is the workload's own"
    for action, config_help in zip((run, both), helps, strict=True):
        action.add_argument(
            "workload",
            nargs="?",
            metavar="WORKLOAD",
            help="an SWF file, gzipped or not, or a recording; - is standard input; by default this cluster's history",
        )
        action.add_argument("--config", action="append", default=[], metavar="FILE", help=config_help)
        action.add_argument("--policy", choices=("easy", "fcfs"), help="whatever the settings say")
        action.add_argument("--slots", type=whole(1), metavar="N", help="on each host; an SWF file has one host")
        past.add_period(action, "by default all of a file, and a week of history")
        action.add_argument("--report", type=checked(_output), metavar="OUT.html", help="write a page with plots")
        action.add_json()
    run.add_argument("--starts", type=checked(_output), metavar="OUT.csv", help="write when each job starts and ends")


def _output(path: str) -> str:
    """A long run must not end in finding that it has nowhere to write."""
    folder = os.path.dirname(path) or "."
    if path == "-":
        raise BadInput("standard output is for the figures. Give the name of a file.")
    if not path or os.path.isdir(path):
        raise BadInput(f"'{path}' is not the name of a file.")
    if not os.path.isdir(folder):
        raise BadInput(f"there is no folder {folder}.")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise BadInput(f"you may not write {path}.")
    return path


def answer(arguments: Namespace) -> int:
    comparing, paths = arguments.action == "compare", arguments.config
    if comparing and len(paths) not in (1, 2):
        raise BadInput("Give --config twice, or once to compare it with the workload's own settings.")
    if not comparing and len(paths) > 1:
        raise BadInput("`run` takes one --config. `xce sim compare` takes two.")
    _protect([arguments.workload, *paths], [arguments.report, getattr(arguments, "starts", None)])
    settings: list[tuple[str, Config | None]] = [(parse_text(path), _load(path)) for path in paths]
    workload = _workload(arguments)
    if all(task.carried_over for task in workload.tasks):
        raise BadInput(f"There is no job to simulate in {workload.name}. {tables.skipped(workload)}".strip())
    if len(settings) < 1 + comparing:
        own = "the default" if workload.tasks[0].swf_queue else "the recorded" if arguments.workload else "today's"
        settings.insert(0, (f"{own} settings", None))

    results = []
    for name, config in settings:
        with progress(f"Simulating {name}", sum(1 + len(task.reruns) for task in workload.tasks)) as tell:
            results.append(
                simulate(workload, scenario(workload, name, config, arguments.policy, arguments.slots), tell)
            )
    figures = compare(workload, *results) if comparing else summarise(workload, results[0])
    if getattr(arguments, "starts", None):
        _write_starts(arguments.starts, workload, results[0])
    if arguments.report:
        Path(arguments.report).write_text(report.page(workload, results, figures), "utf-8")
    if arguments.json:
        for note in workload.notes:
            say(note)
        print(json.dumps(msgspec.to_builtins(figures), indent=2))
    else:
        for line in (tables.description(workload), *tables.notes(workload, results), ""):
            print_line(line)
        _print_comparison(figures) if isinstance(figures, Comparison) else _print_summary(figures)
    return 0


def _protect(inputs: list[str | None], outputs: list[str | None]) -> None:
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise BadInput(f"That would write over {path}, which this command also uses. Give another name.")
        taken.add(os.path.realpath(path))


def _load(path: str) -> Config:
    from xce.cli import config  # a YAML reader is slow to import

    return config.load(path)


def _workload(arguments: Namespace) -> Workload:
    path, since, until = arguments.workload, arguments.since, arguments.until
    if path is None:
        return _from_history(*past.period_of(arguments))
    past.check_period(since, until)
    name = "standard input" if path == "-" else parse_text(path)
    if os.path.isdir(path):
        return _from_recording(path, name, since, until)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            if not is_recording(file.peek(64)[:64]):
                with progress("Lines read") as tell:
                    return swf.read(file, name, arguments.slots, since, until, tell)
            if os.path.isfile(path):
                return _from_recording(path, name, since, until)
            with tempfile.NamedTemporaryFile() as copy:  # a pipe cannot be opened again
                shutil.copyfileobj(file, copy)
                copy.flush()
                return _from_recording(copy.name, name, since, until)
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}.") from None


def _from_recording(path: str, name: str, since: int | None, until: int | None) -> Workload:
    with open_recording(Path(path)) as recording, progress("Rounds read") as tell:
        recording.name = name
        return recorded.from_recording(recording, since or 0, past.FOR_EVER if until is None else until, tell)


def _from_history(since: int, until: int) -> Workload:
    connection = Connection(Home.find())
    period = past.describe(connection, since, until)
    # A job of the period may have run long after it.
    newest = period.submitted.bounds[-1] if period.submitted else 0
    stints = [
        each
        for each in past.stints(connection, since, past.FOR_EVER)
        if each.attempt.job < newest or each.ready < until
    ]
    jobs = past.submissions(connection, sorted({*period.submitted, *(each.attempt.job for each in stints)}))
    workload = recorded.assemble("this cluster's history", period.site, jobs, stints, since, until)
    if all(task.carried_over for task in workload.tasks):
        times = f"from {past.local_time(since)} to {past.local_time(until)}"
        raise XceError(f"No job that has run was waiting or submitted {times}. --since chooses the period.")
    return workload


def _write_starts(path: str, workload: Workload, result: Result) -> None:
    def seconds(at: int | None) -> str:
        whole_seconds, rest = divmod((at or 0) - workload.origin, 1000)
        return f"{whole_seconds}.{rest:03}" if rest else str(whole_seconds)

    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("job_id", "submit", "start", "end", "procs"))
        for course in result.finished:
            times = map(seconds, (course.first_ready, course.start, course.end))
            slots = course.spec.total_slots
            writer.writerow((format_job(course.task.id, course.task.index), *times, slots))


def _print_summary(summary: Summary) -> None:
    print_table(("FIGURE", "VALUE"), tables.overview([summary]))
    for name, groups in summary.by.items():
        if len(groups) > 1:
            print()
            headers = name.upper(), "JOBS", "MEAN SLOWDOWN", "MEAN WAIT"
            print_table(headers, map(tables.group_row, groups[:ROWS_SHOWN]), shrink=headers[:1])
            _print_rest(len(groups))


def _print_comparison(comparison: Comparison) -> None:
    print_line(f"A is {comparison.a.settings}, and B is {comparison.b.settings}.")
    print_table(("FIGURE", "A", "B", "CHANGE"), tables.overview([comparison.a, comparison.b]))
    print(f"\n{tables.verdict(comparison)}")
    for name, changes in comparison.by.items():
        if len(changes) > 1:
            print()
            headers = name.upper(), "JOBS", "MEAN WAIT A", "MEAN WAIT B", "CHANGE"
            print_table(headers, map(tables.change_row, tables.extremes(changes, ROWS_SHOWN)), shrink=headers[:1])
            _print_rest(len(changes))


def _print_rest(count: int) -> None:
    if count > ROWS_SHOWN:
        print(f"and {count - ROWS_SHOWN:,} more, which --json and --report show")
