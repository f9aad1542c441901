"""`xce why`."""

import json

from xce.cli.parsing import Parser, checked
from xce.cli.terminal import print_line
from xce.client.connection import Connection
from xce.client.jobs import Row, row_name, rows
from xce.home import Home
from xce.model.ranges import parse_job
from xce.scheduler import verdict

ROWS_SHOWN = 10


def why(prog: str, argv: list[str]) -> None:
    parser = Parser(prog, "Say what a job waits for, when it should start, and what would start it now.", "xce why 12")
    parser.add_argument("job", type=checked(parse_job), metavar="JOB")
    parser.add_json()
    arguments = parser.parse_args(argv)
    connection = Connection(Home.find())
    answer = connection.call("Why", job=arguments.job)
    counts, found, problem = verdict.unpack(answer)
    if arguments.json:
        print(json.dumps(verdict.as_json(arguments.job[0], counts, found, problem), indent=2))
        return
    for state in counts:
        for shown, row in enumerate(rows(connection, [arguments.job], (state,), each=False)):
            if shown == (ROWS_SHOWN if state == "SUSP" else 1):
                break
            print_line(_headline(row, counts[state] if state != "SUSP" else 1))
        if state == "PEND":
            for line in verdict.lines(found, problem):
                print_line(f"  {line}")


def _headline(row: Row, elements: int) -> str:
    state, job = row["state"], row["id"]
    if elements > 1:
        ending = {
            "PEND": ":",
            "HELD": f", until `xce release {job}`.",
            "EXIT": f"; `xce jobs {job} --state EXIT` says why.",
        }
        return f"{elements} elements of job {job} ({row['name']}) are {state}{ending.get(state, '.')}"
    subject = f"Job {row_name(row)} ({row['name']})"
    if state == "PEND":
        return f"{subject} is PEND in queue {row['queue']}:"
    if state == "HELD":
        return f"{subject} is HELD, until `xce release {job}`."
    where = f" on {', '.join(row['hosts'])}" if row["hosts"] else ""
    if state == "SUSP" and not row["detail"]:  # a preemption or a run window would be named there
        return f"{subject} is SUSP{where}, until `xce resume {job}`."
    return f"{subject} is {state}{where}{f': {detail}' if (detail := row['detail']) else ''}."
