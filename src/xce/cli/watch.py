"""`xce wait` and `xce logs`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from xce.cli.parsing import Parser, checked
from xce.cli.selection import Selection, add_selection
from xce.cli.terminal import say
from xce.client.connection import Connection, NoPrimary
from xce.client.jobs import ACTIVE, ENDED, OutputReader, Ref, Row, await_end, copy_output, progress, row_name, rows
from xce.home import Home
from xce.model.errors import XceError
from xce.model.ranges import format_job, format_ref, parse_job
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
        counts = await_end(connection, refs, arguments.timeout, 5)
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
    if not failed:
        return
    failures = rows(connection, refs, ["EXIT"], each=False)
    for row in islice(failures, _FAILURES_SHOWN):
        item = f" ({row['item']})" if row["item"] else ""
        say(f"Job {row_name(row)}{item} ended as {row['reason']}: {row['detail']}.")
    if next(failures, None):
        say("More have failed; `xce jobs` with --state EXIT lists them all.")


def logs(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Show a job's output, fetched from its host. For an array, each element's in turn.",
        "xce logs -f 12\nxce logs 12_3",
    )
    parser.add_argument("job", type=checked(parse_job), metavar="JOB")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job has ended")
    arguments = parser.parse_args(argv)
    connection, job = Connection(Home.find()), arguments.job
    several = _counts(connection, job).total() > 1
    cursors: dict[str, list[Row]] = {}
    finished: set[tuple[str, str | None]] = set()  # files that were read to their end; elements may share them
    has_run = failed = False
    for row, follow in _elements_with_output(connection, job, arguments.follow):
        name = format_job(row["id"], row["index"])
        if (files := (row["output"] or name, row["error"])) in finished:
            continue
        if several:
            print(f"==> {name} <==", file=sys.stderr, flush=True)
        place = cursors.setdefault(files[0], [{}, {}])
        output = OutputReader(connection, row["id"], row["index"], follow=follow, cursors=place)
        try:
            copy_output(output)
        except NoPrimary:
            raise
        except XceError as error:
            say(str(error))
            failed = True
        has_run |= output.found_an_attempt
        if output.found_an_attempt and not follow:
            finished.add(files)
    if not (has_run or failed):
        row = next(rows(connection, [job], each=False))
        say(f"Job {format_ref(job)} has no output, because it has not run{row['detail'] and ': '}{row['detail']}.")
    return int(failed)


def _counts(connection: Connection, job: Ref) -> Counter[str]:
    return Counter(connection.call("Wait", jobs=[job])[0])


def _elements_with_output(connection: Connection, job: Ref, follow: bool) -> Iterator[tuple[Row, bool]]:
    """Each, and whether to follow it. Once all have ended, those that never ran are passed over as ranges."""
    followed = -1
    for row in rows(connection, [job], each=True) if follow and _is_active(connection, job) else ():
        if row["attempt"] or row["state"] in ACTIVE:
            yield row, True
            followed = row["index"] or 0
            if not _is_active(connection, job):
                break
    for row in rows(connection, [job], each=False):
        if row["attempt"] and (row["index"] or 0) > followed:
            yield row, False


def _is_active(connection: Connection, job: Ref) -> bool:
    return not _counts(connection, job).keys().isdisjoint(ACTIVE)
