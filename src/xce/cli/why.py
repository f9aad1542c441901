"""`xce why`."""

import base64
import json
from typing import Any

from msgspec import msgpack

from xce.cli.parsing import Parser, checked
from xce.cli.terminal import printable
from xce.client.connection import Connection
from xce.client.jobs import Row, row_name, rows
from xce.home import Home
from xce.model.ranges import parse_job
from xce.model.units import format_time
from xce.scheduler import decisions, wording
from xce.scheduler.explanation import Explanation, Reason

ROWS_SHOWN = 10
_KINDS: dict[type, str] = {
    decisions.Dependency: "dependency",
    decisions.NotBefore: "begin",
    decisions.ArrayCap: "array_cap",
    decisions.QueuePaused: "queue_paused",
    decisions.WindowClosed: "run_window",
    decisions.Backlog: "backlog",
    decisions.Restoring: "restore",
    decisions.SharedShort: "shared_resources",
    decisions.HostsShort: "host_resources",
    decisions.NoOpenHost: "hosts",
    decisions.FewHosts: "hosts",
    decisions.LimitReached: "limit",
    decisions.LimitAwaited: "limit",
    decisions.Reserved: "reservation",
    decisions.Promised: "earlier_job",
    decisions.Behind: "earlier_job",
    decisions.KeptForSuspended: "suspended_job",
    decisions.Preempting: "preemption",
}


def why(prog: str, argv: list[str]) -> None:
    parser = Parser(prog, "Say what a job waits for, when it should start, and what would start it now.", "xce why 12")
    parser.add_argument("job", type=checked(parse_job), metavar="JOB")
    parser.add_json()
    arguments = parser.parse_args(argv)
    connection = Connection(Home.find())
    answer = connection.call("Why", job=arguments.job)
    counts, packed = answer["counts"], answer["explanation"]
    found = msgpack.decode(base64.b64decode(packed), type=Explanation) if packed else None
    problem = answer["problem"]
    if "PEND" in counts and not problem and not (found and found.reasons):
        problem = "nothing keeps it back, and it is about to start"
    if arguments.json:
        print(json.dumps(_as_json(arguments.job[0], counts, found, problem), indent=2))
        return
    for state in counts:
        for shown, row in enumerate(rows(connection, [arguments.job], (state,), each=False)):
            if shown == (ROWS_SHOWN if state == "SUSP" else 1):
                break
            print(printable(_headline(row, counts[state] if state != "SUSP" else 1)))
        if state == "PEND":
            for line in [*[problem] * bool(problem), *(wording.lines(found) if found else ())]:
                print(f"  {printable(line)}")


def _headline(row: Row, elements: int) -> str:
    state = row["state"]
    if elements > 1:
        return f"{elements} elements of job {row['id']} ({row['name']}) are {state}{':' if state == 'PEND' else '.'}"
    subject = f"Job {row_name(row)} ({row['name']})"
    if state == "PEND":
        return f"{subject} is PEND in queue {row['queue']}:"
    if state == "HELD":
        return f"{subject} is HELD, until `xce release {row['id']}`."
    where = f" on {', '.join(row['hosts'])}" if row["hosts"] else ""
    return f"{subject} is {state}{where}{f': {detail}' if (detail := row['detail']) else ''}."


def _as_json(job: int, counts: dict[str, int], found: Explanation | None, problem: str | None) -> dict[str, Any]:
    obstacles = [_obstacle(found, reason) for reason in found.reasons] if found else []
    if problem:
        obstacles.append({"kind": "scheduler", "detail": problem, "shortages": [], "holders": []})
    remedy = found and found.remedy
    return {
        "id": job,
        "states": counts,
        "obstacles": obstacles,
        "place": found and found.place,
        "estimated_start": format_time(found.starts) if found and found.starts is not None else None,
        "remedy": {"options": wording.options(found.spec, remedy.spec), "hosts": remedy.hosts}
        if found and remedy
        else None,
    }


def _obstacle(found: Explanation, reason: Reason) -> dict[str, Any]:
    shortages: tuple[decisions.Shortage, ...] = getattr(reason.obstacle, "shortages", ())
    return {
        "kind": _KINDS[type(reason.obstacle)],
        "detail": wording.reason(found, reason),
        "shortages": [
            {"resource": each.resource, "need": each.need, "free": max(each.total - each.used, 0), "total": each.total}
            for each in shortages
        ],
        "holders": [
            {"id": each.job, "user": each.user, "resource": each.resource, "amount": each.amount}
            for each in reason.holdings
            if each.job is not None
        ],
    }
