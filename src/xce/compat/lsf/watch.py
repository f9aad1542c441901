"""`bpeek` and `bwait`."""

import math
import sys
import time

from xce.client.connection import Connection
from xce.client.jobs import OutputReader, rows
from xce.compat.lsf import fields
from xce.compat.lsf.choosing import FILTERS, Choice
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.job_options import parse_depends
from xce.compat.lsf.values import parse_minutes
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, works
from xce.home import Home
from xce.model.ranges import format_ref

BPEEK = Table(
    "[OPTIONS] [JOB]",
    "Show a job's output, fetched from its host. By default it is your newest unfinished job.",
    works("-f", "", "go on until the job has ended"),
    *FILTERS,
)
BWAIT = Table(
    "-w EXPR [-t MINUTES]",
    "Wait until a dependency is met. The status is 2 if it never can be, and 1 if the time is up.",
    works("-w", "EXPR", "as for `bsub`"),
    works("-t", "MINUTES", "give up after this long"),
    ignored("-r", "MINUTES", "the wait needs no renewing"),
)

_TIMED_OUT, _NEVER = 1, 2


def bpeek(given: Given) -> None:
    choice = Choice(given)
    refs = choice.named or choice.on_host(choice.select())[-1:]
    if len(refs) != 1:
        raise Rejected("bpeek: name one job." if refs else "No matching job found")
    found = list(rows(choice.connection, refs, each=False, missing=[]))
    if not found:
        raise Rejected(f"Job <{format_ref(refs[0])}> is not found")
    # Of a whole array, the first element that runs, or else the first that has run.
    row = min(found, key=lambda row: (not row["hosts"], bool(row["finished_at"])))
    if not row["hosts"]:
        problem = "Job has already finished" if row["finished_at"] else "Not yet started."
        raise Rejected(f"Job <{format_ref(refs[0]) if 'indices' in row else fields.job_id(row)}> : {problem}")
    print("<< output from stdout >>", flush=True)
    current = 0
    for stream, data in OutputReader(choice.connection, row["id"], row["index"], follow="-f" in given):
        if stream != current:
            current, data = stream, b"\n<< output from %s >>\n" % (b"stdout", b"stderr")[stream] + data
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def bwait(given: Given) -> int:
    if "-w" not in given or given.operands:
        raise Rejected("bwait: give a wait condition with -w, in quotes.")
    text, limit = given.text("-w"), given.get("-t", parse_minutes)
    depends, connection = parse_depends(text, given.warn), Connection(Home.find())
    deadline = time.monotonic() + (limit / 1000 if limit else math.inf)
    while True:
        left = max(deadline - time.monotonic(), 0)
        met = connection.call("Await", depends=depends, seconds=min(left, 30))["met"]
        if met:
            return 0
        if met is not None or not left:
            complain(f"{text}: Wait condition {'timed out' if met is None else 'is never satisfied'}")
            return _TIMED_OUT if met is None else _NEVER
