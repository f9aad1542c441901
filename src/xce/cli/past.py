"""Choosing a period, and fetching what the history has on it."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime

import msgspec

from xce.cli.parsing import Parser, checked
from xce.cli.progress import progress
from xce.client.connection import Connection
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.past import Period, Stint, Submission
from xce.model.units import now_ms, parse_past

FOR_EVER = limits.AMOUNT
WEEK = 7 * 86_400_000


def add_period(parser: Parser, default: str) -> None:
    moment = checked(lambda text: parse_past(text, now_ms()))
    parser.add_argument("--since", type=moment, metavar="TIME", help=f"30d ago, 08:00 or 2030-01-31; {default}")
    parser.add_argument("--until", type=moment, metavar="TIME", help="likewise; by default now")


def check_period(since: int | None, until: int | None) -> None:
    if since is not None and since >= (now_ms() + 1 if until is None else until):
        raise BadInput(f"--since {local_time(since)} is {'in the future' if until is None else 'not before --until'}.")


def period_of(arguments: Namespace) -> tuple[int, int]:
    """By default a week."""
    check_period(arguments.since, arguments.until)
    until = now_ms() if arguments.until is None else arguments.until
    return max(until - WEEK, 0) if arguments.since is None else arguments.since, until


def local_time(at: int) -> str:
    return f"{datetime.fromtimestamp(min(at // 1000, 253_402_000_000)):%Y-%m-%d %H:%M}"


def stints(connection: Connection, since: int, until: int) -> Iterator[Stint]:
    """Each attempt once, even if it ends meanwhile."""
    running = {each.attempt: each for each in msgspec.convert(connection.call("RunningStints"), list[Stint])}
    following, count = since, 0
    with progress("Attempts read") as tell:
        while True:
            page = connection.call("EndedStints", since=following, until=until)
            for stint in msgspec.convert(page["stints"], list[Stint]):
                running.pop(stint.attempt, None)
                yield stint
            tell(count := count + len(page["stints"]))
            if (following := page["next"]) is None:
                break
    yield from running.values()


def describe(connection: Connection, since: int, until: int) -> Period:
    return msgspec.convert(connection.call("DescribePeriod", since=since, until=until), Period)


def submissions(connection: Connection, ids: list[int]) -> Iterator[Submission]:
    with progress("Jobs read", len(ids)) as tell:
        for start in range(0, len(ids), limits.TARGETS_PER_REQUEST):
            page = connection.call("Submissions", ids=ids[start : start + limits.TARGETS_PER_REQUEST])
            yield from msgspec.convert(page, list[Submission])
            tell(start + len(page))
