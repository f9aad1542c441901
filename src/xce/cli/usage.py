"""`xce usage`."""

import csv
import sys
from collections.abc import Sequence
from typing import Any

from xce.cli import past
from xce.cli.parsing import Parser, checked
from xce.cli.terminal import print_json_list, print_table, say
from xce.cli.values import parse_nonempty
from xce.client.connection import Connection
from xce.home import Home
from xce.model.errors import BadInput, suggest
from xce.model.text import printable
from xce.sim.figures import duration, percent
from xce.sim.usage import PERIODS, WHOSE, Sums, report

Row = dict[str, Any]


def usage(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Report use, waits and efficiency. Every attempt counts, and a running one with its use so far.",
        f"{prog} --by project,month --since 2030-01-01 --csv\n{prog} --by day --user ada",
    )
    parser.add_argument(
        "--by",
        type=checked(_groupings),
        action="extend",
        metavar="WHAT",
        help=f"any of {', '.join(WHOSE)}, and one of {', '.join(PERIODS)}; by default user",
    )
    past.add_period(parser, "by default a week before --until")
    for name in WHOSE:
        parser.add_argument(f"--{name}", type=checked(parse_nonempty), help=f"count only this {name}")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON")
    forms.add_argument("--csv", action="store_true", help="print CSV")
    arguments = parser.parse_args(argv)
    by = list(dict.fromkeys(arguments.by or ["user"]))
    if len(periods := [name for name in by if name in PERIODS]) > 1:
        raise BadInput(f"--by takes one period, not both {periods[0]} and {periods[1]}.")
    since, until = past.period_of(arguments)

    stints = past.stints(Connection(Home.find()), since, until)
    whose = {name: getattr(arguments, name) for name in WHOSE}
    rows = report(stints, whose, by, since, until)
    period = f"from {past.local_time(since)} to {past.local_time(until)}"
    if arguments.json:
        print_json_list(rows)
    elif arguments.csv:
        _print_csv(by, rows)
    elif rows:
        say(f"Use {period}.")
        _print_table(by, rows)
    else:
        say(f"No {'such ' * any(whose.values())}job ran {period}. --since chooses the period.")


def _groupings(text: str) -> list[str]:
    names = [word.strip().lower() for word in text.split(",")]
    for name in names:
        if name not in (*WHOSE, *PERIODS):
            raise BadInput(f"'{name}' is nothing to group by. {suggest(name, (*WHOSE, *PERIODS))}")
    return names


def _resources(rows: list[Row]) -> list[str]:
    return sorted({name for row in rows for name in row["resource_seconds"]})


def _print_csv(by: Sequence[str], rows: list[Row]) -> None:
    fields, resources = [name for name in Sums().fields() if name != "resource_seconds"], _resources(rows)
    writer = csv.writer(sys.stdout)
    writer.writerow([*by, *fields, *(f"resource_seconds.{name}" for name in resources)])
    for row in rows:
        held = (row["resource_seconds"].get(name, 0) for name in resources)
        writer.writerow([*(_inert(row[name]) for name in by), *(row[name] for name in fields), *held])


def _inert(text: str) -> str:
    """A spreadsheet would take it for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _print_table(by: Sequence[str], rows: list[Row]) -> None:
    def hours(seconds: float) -> str:
        return f"{seconds / 3600:,.{1 if seconds >= 3600 or not seconds else 4}f}"

    def cells(row: Row) -> dict[str, object]:
        return {
            **{name.upper(): row[name] for name in by},
            **{name.upper(): f"{row[name]:,}" for name in ("jobs", "attempts", "failed", "preempted")},
            "MEAN WAIT": duration(row["mean_wait_seconds"]),
            "MAX WAIT": duration(row["max_wait_seconds"]),
            "SLOT HOURS": hours(row["slot_seconds"]),
            "CPU USED": percent(row["cpu_efficiency"]),
            "MEM USED": percent(row["memory_efficiency"]),
            **({"GPU HOURS": hours(row["gpu_seconds"])} if gpus else {}),
            **{f"{name} hours": hours(row["resource_seconds"].get(name, 0)) for name in resources},
        }

    gpus, resources = any(row["gpu_seconds"] for row in rows), _resources(rows)
    lines = [cells(row) for row in rows]
    spare = "PREEMPTED", "MAX WAIT", "ATTEMPTS", "FAILED"
    print_table([*lines[0]], [[*line.values()] for line in lines], shrink=[name.upper() for name in by], spare=spare)
