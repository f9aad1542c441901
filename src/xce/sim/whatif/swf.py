"""Reading the Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial

from xce.model.config import Config
from xce.model.errors import BadInput
from xce.model.host import Contact, Host, HostInfo
from xce.model.limits import MIB
from xce.model.past import Site
from xce.model.resources import SLOTS
from xce.model.spec import JobSpec
from xce.model.units import format_size
from xce.sim.whatif.workload import Task, Workload

FIELDS = 18
LONGEST_LINE = 65_535
LONGEST_GAP = 16 * MIB  # of comments and blank lines in a row
MOST_JOBS = 20_000_000
LARGEST = 10**11  # as seconds, twice this is still a date
HOST = "pool"

_SETTING = re.compile(r"\s*(MaxProcs|UnixStartTime)\s*:\s*([^\s;]*)", re.IGNORECASE)

Row = tuple[int, ...]  # submit, id, line, run, size, estimate, user, group, queue


def read(
    file: io.BufferedReader,
    name: str,
    slots: int | None,
    since: int | None,
    until: int | None,
    progress: Callable[[int], None],
) -> Workload:
    """`progress` is told now and then how many lines were read."""
    header: dict[str, int] = {}
    skipped: Counter[str] = Counter()
    rows = sorted(_rows(_lines(file, name), name, header, skipped, progress))
    if not rows and not skipped:
        raise BadInput(f"{name} holds no job.")
    slots = slots or header.get("maxprocs", 0)
    if slots <= 0:
        raise BadInput(f"{name} does not give its machine's size in a line like '; MaxProcs: 128'. Give --slots.")
    origin, tasks = max(header.get("unixstarttime", 0), 0) * 1000, list[Task]()
    if not origin and (since, until) != (None, None):
        raise BadInput(
            f"{name} does not give its start in a line like '; UnixStartTime: 843480031', so its jobs have no dates. "
            "Leave out --since and --until."
        )

    @cache
    def spec(size: int, estimate: int, user: int, group: int) -> JobSpec:
        name, project = f"user{user}" if user >= 0 else "unknown", f"group{group}" if group >= 0 else ""
        return JobSpec("", name, 0, "", {SLOTS: size}, "", "", time_limit=estimate * 1000, project=project)

    for submit, number, _, run, size, estimate, user, group, queue in rows:
        due = origin + submit * 1000
        if size > slots:
            skipped["larger than the machine"] += 1
        elif (since is not None and due < since) or (until is not None and due >= until):
            skipped["outside the period"] += 1
        else:
            asked, lasts = spec(size, estimate, user, group), min(run, estimate) * 1000
            tasks.append(Task(len(tasks) + 1, number, None, asked, due, lasts, swf_queue=_queue_name(queue)))
    pool = Host(HOST, HostInfo({SLOTS: slots}, "", ""), (0, 0), Contact.READY, 0)
    return Workload(name, Site(Config(), [pool], {}), tasks, skipped, origin=origin, dated=origin > 0)


@cache
def _queue_name(number: int) -> str:
    return f"queue{number}"


def _lines(file: io.BufferedReader, name: str) -> Iterator[str]:
    plain = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
    try:
        with io.TextIOWrapper(plain, "utf-8-sig", "replace") as text:
            yield from iter(partial(text.readline, LONGEST_LINE + 1), "")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{name} is a damaged gzip file: {error}.") from None


def _rows(
    lines: Iterator[str], name: str, header: dict[str, int], skipped: Counter[str], progress: Callable[[int], None]
) -> Iterator[Row]:
    jobs = gap = 0
    for number, line in enumerate(lines, 1):
        if not number % 10_000:
            progress(number)
        try:
            if "\0" in line:
                raise BadInput("this is not the text of an SWF file. Give one in UTF-8, plain or gzipped.")
            if len(line) > LONGEST_LINE:
                raise BadInput(
                    f"this is not the text of an SWF file, whose lines have up to {LONGEST_LINE:,} characters."
                )
            data, _, comment = line.replace("#", ";").partition(";")
            if not (words := data.split()):
                if setting := _SETTING.match(comment):
                    _set(header, setting[1], _number(setting[2], setting[1]))
                if (gap := gap + len(line)) > LONGEST_GAP:
                    raise BadInput(f"this is past the limit of {format_size(LONGEST_GAP)} of comments with no job.")
                continue
            fields, jobs, gap = _numbers(words), jobs + 1, 0
            if jobs > MOST_JOBS:
                raise BadInput(f"this is past the limit of {MOST_JOBS:,} jobs.")
        except BadInput as error:
            raise BadInput(f"{name}, line {number}: {error}") from None
        submit, run = fields[1], fields[3]
        size, estimate = fields[7] if fields[7] > 0 else fields[4], fields[8] if fields[8] > 0 else run
        if run <= 0:
            skipped["no run time"] += 1
        elif size <= 0:
            skipped["no size"] += 1
        elif submit < 0:
            skipped["no submit time"] += 1
        else:
            yield submit, fields[0], number, run, size, estimate, fields[11], fields[12], fields[14]


def _set(header: dict[str, int], key: str, value: int) -> None:
    """Two logs that were joined count their times from different starts."""
    if (earlier := header.setdefault(key.lower(), value)) != value:
        raise BadInput(f"{key} is {value} here, but {earlier} further up. A workload is one log, with one header.")


def _numbers(words: list[str]) -> list[int]:
    if len(words) != FIELDS:
        raise BadInput(
            f"a row of an SWF file is {FIELDS} numbers with spaces between them, but this has {len(words)} "
            f"field{'s' * (len(words) > 1)}. A comment starts with ';'."
        )
    try:
        fields = list(map(math.trunc, map(float, words)))
        if max(fields[:5] + fields[7:9]) <= LARGEST:  # memory may well be more
            return fields
    except (ValueError, OverflowError):
        pass  # the slow way names the field
    return [_number(word, f"field {place}") for place, word in enumerate(words, 1)]


def _number(word: str, what: str) -> int:
    try:
        number = math.trunc(float(word))
    except (ValueError, OverflowError):
        raise BadInput(f"{what} is '{word[:40]}', which is not a number like 12, 0.5 or -1.") from None
    if number > LARGEST:
        raise BadInput(f"{what} is {word[:40]}, over the limit of {LARGEST:,}.")
    return number
