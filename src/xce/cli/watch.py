"""`xce wait` and `xce logs`."""

import sys
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from xce.cli.parsing import Parser, checked
from xce.cli.selection import Selection, add_selection
from xce.cli.terminal import say
from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, ENDED, OutputReader, Ref, Row, progress, rows
from xce.home import Home
from xce.model.errors import XceError
from xce.model.ranges import format_bounds, format_job, parse_job
from xce.model.units import seconds

_FAILURES_SHOWN = 5


def wait(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Wait until jobs have ended. The status is 0 if all ended DONE, and otherwise 1.\n"
        "A selection includes the jobs that have ended already.",
        "xce wait 12 13 --timeout 1h",
    )
    add_selection(parser)
    parser.add_argument("--timeout", type=checked(seconds), metavar="DURATION", help="give up after this long")
    arguments = parser.parse_intermixed_args(argv)
    selection = Selection.of(arguments).require()
    connection = Connection(Home.find())
    refs = selection.resolve_some(connection, ended=True)
    if sys.stderr.isatty():
        counts = _show_bar(progress(connection, refs, arguments.timeout, 0.2))
    else:
        for counts in progress(connection, refs, arguments.timeout, 5):  # noqa: B007
            pass
    if counts.keys() <= {"DONE"}:
        return 0
    _explain_failures(connection, refs, counts["EXIT"])
    say(f"{'Ended' if counts.keys() <= set(ENDED) else 'Timed out'} with {_summary(counts)}.")
    return 1


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in ENDED + ACTIVE[::-1] if counts[state])


def _show_bar(updates: Iterable[Counter[str]]) -> Counter[str]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("", total=None)
        for counts in updates:
            bar.update(
                task, total=counts.total(), completed=counts["DONE"] + counts["EXIT"], description=_summary(counts)
            )
    return counts


def _explain_failures(connection: Connection, refs: list[Ref], failed: int) -> None:
    for row in islice(rows(connection, refs, ["EXIT"], each=False), min(failed, _FAILURES_SHOWN)):
        name = format_job(row["id"], format_bounds(row["indices"]) if "indices" in row else row["index"])
        say(f"Job {name} ended as {row['reason']}: {row['detail']}.")


def logs(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Show a job's output, fetched from its host. For an array, each element's in turn.",
        "xce logs -f 12\nxce logs 12_3",
    )
    parser.add_argument("job", type=checked(parse_job), metavar="JOB")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job has ended")
    arguments = parser.parse_args(argv)
    connection = Connection(Home.find())
    (counts,) = connection.call("Wait", jobs=[arguments.job])
    several, shown = sum(counts.values()) > 1, set[tuple[str, str | None]]()
    cursors: dict[str, list[Row]] = {}
    for row in rows(connection, [arguments.job], each=arguments.follow):
        if "indices" in row or ((row["output"], row["error"]) in shown and not arguments.follow):
            continue  # they have never run, or share files that were shown
        name = format_job(row["id"], row["index"])
        if several:
            print(f"==> {name} <==", file=sys.stderr, flush=True)
        place = cursors.setdefault(row["output"] or name, [{}, {}])
        output = OutputReader(connection, row["id"], row["index"], follow=arguments.follow, cursors=place)
        try:
            copy_output(output)
        except XceError as error:
            if not several:
                raise
            say(str(error))
        if output.found_an_attempt:
            shown.add((row["output"] or name, row["error"]))
    if not shown:
        detail = f": {row['detail']}" if row["detail"] else ""
        say(f"Job {row['id']} has no output, because it has not run{detail}.")


def copy_output(output: OutputReader) -> None:
    for stream, data in output:
        with open((sys.stdout, sys.stderr)[stream].fileno(), "wb", closefd=False) as file:
            file.write(data)
