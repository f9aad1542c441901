"""`bqueues`, `bhosts`, `lshosts` and `lsload`. What XCE does not keep is shown as a dash."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from xce.client.connection import Connection
from xce.client.jobs import Row
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.tables import aligned, parse_format, print_formatted, print_lines, print_records
from xce.compat.options import Given, Table, ignored, refused, works
from xce.home import Home
from xce.model.selection import is_true
from xce.model.units import format_size, parse_duration

_OUTPUT = (
    works("-w", "", "cut nothing short"),
    works("-o", "FORMAT", "as for `bjobs`, with the names in the header"),
    works("-json", "", "with `-o`"),
    works("-noheader", "", "no header"),
)
_BY_RESOURCE = refused("-R", "STRING", "`xce hosts` shows each host's resources")

BQUEUES = Table(
    "[OPTIONS] [QUEUE...]",
    "List queues, and the slots of their jobs.",
    *_OUTPUT,
    works("-l", "", "with each one's description and run limit"),
    ignored("-u", "USER", "every queue is listed"),
    ignored("-m", "HOST", "every queue is listed"),
)
BHOSTS = Table(
    "[OPTIONS] [HOST...]",
    "List hosts, and their slots.",
    *_OUTPUT,
    works("-s", "", "list shared resources instead"),
    ignored("-l", "", "`xce hosts` says more"),
    ignored("-a", "", "every host is listed"),
    ignored("-X", "", "host groups are never condensed"),
    _BY_RESOURCE,
)
LSHOSTS = Table(
    "[OPTIONS] [HOST...]",
    "List what hosts have.",
    *_OUTPUT,
    ignored("-l", "", "`xce hosts` says more"),
    _BY_RESOURCE,
)
LSLOAD = Table(
    "[OPTIONS] [HOST...]",
    "List each host's status, and the memory that is not reserved. The other load indices are not kept.",
    *_OUTPUT,
    ignored("-l", "", "`xce hosts` says more"),
    _BY_RESOURCE,
)

_QUEUES = {"QUEUE_NAME": -15, "PRIO": 4, "STATUS": -14, "MAX": 4, "JL/U": 4, "JL/P": 4, "JL/H": 4}
_QUEUES |= dict.fromkeys(("NJOBS", "PEND", "RUN", "SUSP"), 5)
_HOSTS = {"HOST_NAME": -18, "STATUS": -12, "JL/U": 4} | dict.fromkeys(
    ("MAX", "NJOBS", "RUN", "SSUSP", "USUSP", "RSV"), 6
)
_STATIC = {"HOST_NAME": -11, "type": 7, "model": 8, "cpuf": 5, "ncpus": 5, "maxmem": 6, "maxswp": 6, "server": 6}
_LOAD = {"HOST_NAME": -15, "status": 6, "r15s": 5, "r1m": 5, "r15m": 5, "ut": 4, "pg": 5, "ls": 3}
_LOAD |= dict.fromkeys(("it", "tmp", "swp", "mem"), 5)
_UNREACHABLE = {"DISCONNECTED", "UNAVAIL"}
_CLOSED = {"CLOSED": "closed_Adm", "LOCKEDU": "closed_Lock", "LOCKEDW": "closed_Wind", "BUSY": "closed_Busy"}


def _print(given: Given, command: str, counted: str, widths: dict[str, int], lines: Sequence[Sequence[object]]) -> None:
    header = "-noheader" not in given
    if "-o" not in given:
        if "-json" in given:
            raise Rejected(f"{command}: -json needs -o.")
        print_lines(aligned(cells, widths.values()) for cells in [list(widths)] * header + list(lines))
        return
    names = [name.lower().replace("/", "_") for name in widths]
    layout = parse_format(
        given.text("-o"), dict(zip(names, map(abs, widths.values()), strict=True)), {"hname": "host_name"}
    )
    chosen = [[str(cells[names.index(column.name)]) for column in layout.columns] for cells in lines]
    if "-json" in given:
        print_records(
            command, counted, [layout.record([value.strip("-") and value for value in each]) for each in chosen]
        )
    else:
        print_formatted([layout.header()] * header + [layout.line(each) for each in chosen])


def _named(given: Given, found: list[Row], problem: str) -> list[Row]:
    """A host group stands for its hosts."""
    for name in given.operands:
        if not any(name in (row["name"], *row.get("groups", ())) for row in found):
            raise Rejected(f"{name}: {problem}")
    wanted = set(given.operands)
    return [row for row in found if not wanted or wanted & {row["name"], *row.get("groups", ())}]


def _hosts(given: Given) -> list[Row]:
    return _named(given, Connection(Home.find()).call("Hosts"), "Bad host name, host group name or cluster name")


def bqueues(given: Given) -> None:
    connection = Connection(Home.find())
    queues = _named(given, connection.call("Queues"), "No such queue")
    if "-l" in given:
        settings = connection.call("ShowConfig")["queues"]
        queues = [queue for queue in queues if queue["name"] in settings]  # one may have been removed meanwhile
        print_lines(line for queue in queues for line in _long_queue(queue, settings[queue["name"]]))
    else:
        _print(given, "bqueues", "QUEUES", _QUEUES, list(map(_queue_cells, queues)))


def _queue_cells(queue: Row) -> list[object]:
    inactive = {"PAUSED", "LOCKEDW"} & set(queue["status"])
    status = f"{'Closed' if 'CLOSED' in queue['status'] else 'Open'}:{'Inact' if inactive else 'Active'}"
    slots = queue["pending_slots"], queue["running_slots"], queue["suspended_slots"]
    return [queue["name"], queue["priority"], status, *"----", sum(slots), *slots]


def _long_queue(queue: Row, settings: dict[str, Any]) -> Iterator[str]:
    description = queue["description"] or "No description provided."
    yield from ("", f"QUEUE: {queue['name']}", f"  -- {description}{'  This is the default queue.' * queue['default']}")
    yield from ("", "PARAMETERS/STATISTICS")
    yield from (aligned(cells[1:], list(_QUEUES.values())[1:]) for cells in (list(_QUEUES), _queue_cells(queue)))
    for title, key in (("DEFAULT LIMITS:", "defaults"), ("MAXIMUM LIMITS:", "maximums")):
        if time := settings[key]["time"]:
            yield from ("", title, " RUNLIMIT", f" {parse_duration(time) / 60_000:.1f} min")
    yield from ("", f"USERS: {' '.join(settings['users'] + [f'{group}/' for group in settings['groups']]) or 'all'}")
    yield f"HOSTS:  {' '.join(settings['hosts'] + [f'{group}/' for group in settings['host_groups']]) or 'all'}"


def bhosts(given: Given) -> None:
    if "-s" in given:
        found = _named(given, Connection(Home.find()).call("Resources"), "Bad resource name")
        lines = [(each["name"], f"{each['free']:.1f}", f"{each['used']:.1f}", "ALL") for each in found]
        _print(given, "bhosts", "RESOURCES", {"RESOURCE": -24, "TOTAL": 8, "RESERVED": 10, "LOCATION": -8}, lines)
        return
    cells = []
    for host in _hosts(given):
        used, suspended = host["slots_used"], host["suspended_slots"]
        status = _batch_status(host) if given.last("-w", "-o") else _batch_status(host).partition("_")[0]
        cells.append((host["name"], status, "-", host["slots"], used, max(used - suspended, 0), suspended, 0, 0))
    _print(given, "bhosts", "HOSTS", _HOSTS, cells)


def _batch_status(host: Row) -> str:
    if _UNREACHABLE & set(host["status"]):
        return "unavail"
    closed = (_CLOSED.get(flag, "closed") for flag in host["status"])
    return next(closed, "closed_Full" if host["slots_used"] >= host["slots"] else "ok")


def lshosts(given: Given) -> None:
    cells = []
    for host in _hosts(given):
        kind, model = (re.sub(r"\W+", "_", host[key]).strip("_") or "-" for key in ("type", "model"))
        variables = (name for name, value in host["variables"].items() if is_true(value))
        names = " ".join([*variables, *(each["name"] for each in host["resources"])])
        model, memory = model if given.last("-w", "-o") else model[:8], format_size(host["memory_bytes"])
        cells.append((host["name"], kind.upper(), model, 1.0, host["slots"], memory, "-", "Yes", f"({names})"))
    _print(given, "lshosts", "HOSTS", _STATIC | {"RESOURCES": -9}, cells)


def lsload(given: Given) -> None:
    cells = []
    for host in _hosts(given):
        words = {
            "DISCONNECTED": "unavail",
            "UNAVAIL": "unavail",
            "LOCKEDU": "lockU",
            "LOCKEDW": "lockW",
            "BUSY": "busy",
        }
        status = next((word for flag, word in words.items() if flag in host["status"]), "ok")
        free = max(host["memory_bytes"] - host["memory_reserved_bytes"], 0)
        cells.append((host["name"], status, *"-" * 9, "-" if status == "unavail" else format_size(free)))
    _print(given, "lsload", "HOSTS", _LOAD, cells)
