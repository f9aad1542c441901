"""`bjobs`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from xce.client.jobs import ACTIVE, ENDED, Ref, Row
from xce.compat.lsf import details, fields, settings
from xce.compat.lsf.choosing import FILTERS, Choice, lately
from xce.compat.lsf.errors import FAILED, Rejected
from xce.compat.lsf.tables import Format, aligned, parse_format, print_formatted, print_lines, print_records
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, refused, works
from xce.model.ranges import format_ref

BJOBS = Table(
    "[OPTIONS] [JOB...]",
    "List your unfinished jobs, in order of id. A job that is named is shown however long ago it ended.",
    works("-a", "", "also those that ended in the last hour"),
    works("-d", "", "only those"),
    works("-p0 -p1 -p2 -p3 -p", "", "pending jobs, with their reasons"),
    works("-r", "", "running jobs"),
    works("-s", "", "suspended jobs, with their reasons"),
    *FILTERS,
    works("-w", "", "cut nothing short"),
    works("-W", "", "the same, with the project, usage and times"),
    works("-UF -l", "", "the long form, whose lines are never wrapped"),
    works("-A", "", "a line for each array"),
    works("-o", "FORMAT", "`FIELD[:[-]WIDTH]... [delimiter='X']`; a wrong field lists them all"),
    works("-json", "", "with `-o`"),
    works("-noheader", "", "no header"),
    ignored("-X", "", "host groups are never condensed"),
    ignored("-hms", "", "times are in seconds"),
    refused("-sum", "", "`bqueues` has the totals"),
    refused("-sla", "CLASS", "there are no service classes"),
    refused("-x", "", "there are no job exceptions"),
)

_STATES = {
    "-p": ("pending", ("PEND", "HELD")),
    "-r": ("running", ("RUN", "UNKNOWN")),
    "-s": ("suspended", ("SUSP", "HELD")),
    "-d": ("recently finished", ENDED),
}
_HEADER = "JOBID", "USER", "STAT", "QUEUE", "FROM_HOST", "EXEC_HOST", "JOB_NAME", "SUBMIT_TIME"
_WIDTHS = -7, -7, -5, -10, -11, -11, -10, 0
_COUNTED = "PEND", "DONE", "RUN", "EXIT", "SSUSP", "USUSP", "PSUSP"
# PSI/J asks for exactly these, and stops following all its jobs when one of the reasons is not empty.
_PSIJ = ["jobid", "stat", "exit_reason", "kill_reason", "suspend_reason"]


def bjobs(given: Given) -> int:
    layout, choice = _format(given), Choice(given)
    flags = [] if "-a" in given else [flag for flag in _STATES if flag in given]
    states = [state for flag in flags for state in _STATES[flag][1]]
    if not (flags or choice.named or "-a" in given):
        states = list(ACTIVE)
    missing: list[Ref] = []
    summary = "-A" in given
    found = choice.rows(states, lately(), missing, each=not summary, whole=summary)
    if layout and "-json" in given:
        records = [layout.record(_values(layout, row)) for row in found]
        records += ({"JOBID": format_ref(ref), "ERROR": _not_found(ref)} for ref in missing)
        print_records("bjobs", "JOBS", records)
        return 0
    header, lines = _lines(given, layout, found)
    if lines:
        (print_formatted if layout else print_lines)(header * ("-noheader" not in given) + lines)
    for ref in missing:
        complain(_not_found(ref))
    if not (lines or missing):
        kind = "" if "-a" in given else f"{_STATES[flags[0]][0]} " if flags else "unfinished "
        complain(
            f"Job <{given.text('-J')}> is not found" if "-J" in given else f"No {kind}job{' array' * summary} found"
        )
        return FAILED if settings.is_on("LSB_BJOBS_CONSISTENT_EXIT_CODE") else 0
    return FAILED if missing else 0


def _not_found(ref: Ref) -> str:
    return f"Job <{format_ref(ref)}> is not found"


def _format(given: Given) -> Format | None:
    if "-o" in given and (other := given.last("-l", "-A")):
        raise Rejected(f"bjobs: -o cannot be used with {other.key}.")
    text = given.text("-o") if given.last("-o", "-l", "-A", "-w", "-W") else settings.setting("LSB_BJOBS_FORMAT")
    if not text and "-o" not in given:
        if "-json" in given:
            raise Rejected("bjobs: -json needs -o.")
        return None
    return parse_format(text, {name: width for name, (width, _) in fields.FIELDS.items()}, fields.ALIASES)


def _values(layout: Format, row: Row) -> list[str]:
    names = [column.name for column in layout.columns]
    return ["" if names == _PSIJ and name.endswith("_reason") else fields.FIELDS[name][1](row) for name in names]


def _lines(given: Given, layout: Format | None, found: Iterable[Row]) -> tuple[list[str], list[str]]:
    """The header, and the rest."""
    if layout:
        return [layout.header()], [layout.line(_values(layout, row)) for row in found]
    if "-A" in given:
        return ["JOBID    ARRAY_SPEC  OWNER   NJOBS PEND DONE  RUN EXIT SSUSP USUSP PSUSP"], list(_arrays(found, given))
    if "-l" in given:
        return [], list(chain.from_iterable((details.RULE, *details.long_form(row)) for row in found))[1:]
    header = aligned(_HEADER, _WIDTHS) + "  PROJ_NAME CPU_USED MEM SWAP PIDS START_TIME FINISH_TIME" * ("-W" in given)
    return [header], [line for row in found for line in _short_form(row, given)]


def _short_form(row: Row, given: Given) -> Iterator[str]:
    hosts, name, origin = fields.exec_hosts(row), fields.job_name(row), row["submit_host"] or "-"
    if given.last("-w", "-W"):
        cells = row["id"], row["user"], fields.stat(row), row["queue"], origin, ":".join(hosts) or "   -", name
        yield aligned((*cells, _more(row) if "-W" in given else fields.local(row["submitted_at"])), _WIDTHS)
    else:
        first, name = "".join(hosts[:1])[:11], name if len(name) <= 10 else f"*{name[-9:]}"
        cells = row["id"], row["user"][:7], fields.stat(row), row["queue"][:10], origin[:11], first, name
        yield aligned((*cells, fields.local(row["submitted_at"])), _WIDTHS)
        yield from (" " * 45 + host for host in hosts[1:])
    if given.last("-p", "-s") and (reason := fields.pend_reason(row) or fields.suspend_reason(row)):
        yield f" {reason}"


def _more(row: Row) -> str:
    submitted, started, finished = (
        fields.local(row[key], "%m/%d-%H:%M:%S") or "-" for key in ("submitted_at", "started_at", "finished_at")
    )
    minutes, seconds = divmod(row["cpu_seconds"] or 0, 60)
    cpu, project = f"{minutes // 60:03.0f}:{minutes % 60:02.0f}:{seconds:05.2f}", fields.FIELDS["proj_name"][1](row)
    return f"{submitted} {project} {cpu} {(row['peak_memory_bytes'] or 0) >> 10} 0 - {started} {finished}"


def _arrays(found: Iterable[Row], given: Given) -> Iterator[str]:
    for job, group in groupby((row for row in found if row["array"]), lambda row: row["id"]):
        counts: Counter[str] = Counter()
        for row in group:
            bounds = row.get("indices", (0, 1))
            counts[fields.stat(row)] += sum(bounds[1::2]) - sum(bounds[::2])
        spec = row["name"] + format_ref((job, row["array"])).removeprefix(str(job))
        spec += f"%{row['max_running']}" * bool(row["max_running"])
        owner, spec = (row["user"], spec) if "-w" in given else (row["user"][:8], spec[:8])
        cells = job, spec, owner, counts.total(), *(counts[state] for state in _COUNTED)
        yield aligned(cells, (-8, -8, 8, 7, 4, 4, 4, 4, 5, 5, 5))
