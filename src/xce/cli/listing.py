"""The commands that list things."""

import gc
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from xce.cli.parsing import Parser, checked
from xce.cli.selection import Selection, add_selection
from xce.cli.terminal import print_json_list, print_table, say
from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, Row, row_name, rows, story_of
from xce.home import Home
from xce.model.ranges import format_job, parse_job
from xce.model.units import format_duration, format_size

_FOR_DIALECTS = "pending_slots", "running_slots", "suspended_slots"  # of hosts and queues, and not public


def jobs(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "List active jobs. --all, or an id, includes those that have ended.",
        "xce jobs --all --name 'sim*'\nxce jobs 12 --state EXIT --json",
    )
    add_selection(parser)
    parser.add_argument("-a", "--all", action="store_true", help="include ended jobs")
    parser.add_json()
    arguments = parser.parse_intermixed_args(argv)
    selection, connection = Selection.of(arguments), Connection(Home.find())
    gc.disable()  # a long listing makes no garbage that needs it
    states = selection.states or (() if arguments.all or selection.named else ACTIVE)
    refs = selection.resolve(connection, ended=arguments.all)
    found = rows(connection, refs, states, each=arguments.json, brief=not arguments.json)
    if arguments.json:
        print_json_list(found)
    elif lines := [_job_line(row) for row in found]:
        headers = ["JOB", "STATE", "NAME", "ITEM", "USER", "QUEUE", "HOST", "TIME", "DETAIL"]
        item = headers.index("ITEM")
        if not any(line[item] for line in lines):
            del headers[item]
            for line in lines:
                del line[item]
        print_table(headers, lines, shrink=("NAME", "ITEM", "HOST", "DETAIL"), spare=("USER", "QUEUE", "HOST", "TIME"))
    else:
        say("No active job matches; --all includes ended ones." if states == ACTIVE else "No job matches.")


def _job_line(row: Row) -> list[str | None]:
    ran = None
    if row.get("started_at"):
        end = datetime.fromisoformat(row["finished_at"]) if row.get("finished_at") else datetime.now(UTC)
        elapsed = max((end - datetime.fromisoformat(row["started_at"])).total_seconds(), 0)
        ran = f"{elapsed:.1f}s" if elapsed < 10 else format_duration(round(elapsed) * 1000)
    reason, detail = row.get("reason"), row.get("detail")
    if reason and not str(detail).startswith(reason):
        detail = f"{reason}: {detail}"
    hosts = ",".join(row.get("hosts", ()))
    return [row_name(row), row["state"], row["name"], row.get("item"), row["user"], row["queue"], hosts, ran, detail]


def story(prog: str, argv: list[str]) -> None:
    parser = Parser(prog, "Show every event of a job's life, or of one element's.", "xce story 12\nxce story 12_3")
    parser.add_argument("job", type=checked(parse_job), metavar="JOB")
    parser.add_json()
    arguments = parser.parse_args(argv)
    events = story_of(Connection(Home.find()), arguments.job)
    if arguments.json:
        print_json_list(events)
        return
    lines = [
        (_local_time(event["time"]), format_job(event["id"], event["index"]), event["event"], event["detail"])
        for event in events
    ]
    print_table(("TIME", "JOB", "EVENT", "DETAIL"), lines, spare=("TIME",))


def _local_time(text: str) -> str:
    return datetime.fromisoformat(text).astimezone().replace(tzinfo=None).isoformat(" ", "milliseconds")


def hosts(prog: str, argv: list[str]) -> None:
    def line(host: Row) -> Sequence[object]:
        slots = f"{host['slots_used']}/{host['slots']}"
        memory = f"{format_size(host['memory_reserved_bytes'])}/{format_size(host['memory_bytes'])}"
        amounts = [f"{each['name']}={each['used']}/{each['total']}" for each in host["resources"]]
        others = " ".join(amounts + [f"{name}={value}" for name, value in host["variables"].items()])
        return host["name"], ",".join(host["status"]) or "ok", slots, memory, others, host["detail"]

    headers = "HOST", "STATUS", "SLOTS", "MEMORY", "RESOURCES", "DETAIL"
    _simple_listing(
        Parser(prog, "List hosts, with what is reserved on each.", "xce hosts --json"), argv, "Hosts", headers, line
    )


def queues(prog: str, argv: list[str]) -> None:
    def line(queue: Row) -> Sequence[object]:
        name, status = queue["name"] + " (default)" * queue["default"], ",".join(queue["status"]) or "ok"
        return name, status, queue["priority"], queue["pending"], queue["running"], queue["description"]

    headers = "QUEUE", "STATUS", "PRIORITY", "PENDING", "RUNNING", "DESCRIPTION"
    _simple_listing(Parser(prog, "List queues, highest priority first.", "xce queues"), argv, "Queues", headers, line)


def resources(prog: str, argv: list[str]) -> None:
    def line(resource: Row) -> Sequence[object]:
        amounts = (resource[key] for key in ("total", "used", "outside", "free"))
        return resource["name"], ",".join(resource["status"]) or "ok", *amounts, resource["detail"]

    parser = Parser(
        prog, "List shared resources, such as licences. `xce hosts` shows those of each host.", "xce resources"
    )
    headers = "RESOURCE", "STATUS", "TOTAL", "USED", "OUTSIDE", "FREE", "DETAIL"
    _simple_listing(parser, argv, "Resources", headers, line)


def _simple_listing(
    parser: Parser, argv: list[str], op: str, headers: Sequence[str], line: Callable[[Row], Sequence[object]]
) -> None:
    parser.add_json()
    as_json = parser.parse_args(argv).json
    found = Connection(Home.find()).call(op)
    if as_json:
        print_json_list({field: row[field] for field in row if field not in _FOR_DIALECTS} for row in found)
    else:
        print_table(headers, map(line, found))
