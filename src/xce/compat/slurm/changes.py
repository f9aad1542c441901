"""Sending changes to jobs, and Slurm's words for one that did not apply."""

import os
import signal
from collections.abc import Iterator, Sequence

from xce.cli.pending import hosts_out_of_contact
from xce.client.connection import Connection
from xce.client.jobs import Ref, batches
from xce.compat.main import complain
from xce.compat.slurm.jobs import NO_SUCH_JOB
from xce.model.ranges import format_ref

_CAUSES = {
    "no_such_job": NO_SUCH_JOB,
    "no_such_element": NO_SUCH_JOB,
    "not_owner": "Access/permission denied",
    "ended": "Job has already finished",
    "not_pending": "Job is no longer pending execution",
    "not_running": "Job is pending execution",
    "not_suspended": "Job is not suspended",
    "no_rerun": "Requested operation is presently disabled",
    "no_such_queue": "Invalid partition name specified",
    "queue_closed": "Required partition not available (inactive or drain)",
}


def name_of(ref: Ref) -> str:
    job, _, indices = format_ref(ref).partition("[")
    return f"{job}_{indices[:-1]}" if indices[:-1].isdecimal() else f"{job}_[{indices}" if indices else job


def send(connection: Connection, op: str, refs: Sequence[Ref], **fields: object) -> Iterator[tuple[Ref, str, str]]:
    """Each job that it did not apply to, with the cause and Slurm's words for it."""
    if "XCE_JOB_ID" in os.environ:
        # A job that requeues or cancels itself is stopped at once. Its caller must still see this command succeed.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for batch in batches(refs):
        results = connection.write(op, jobs=batch, lenient=True, **fields)["results"]
        if pending := hosts_out_of_contact(results):
            complain(f"warning: {pending}")
        for ref, result in zip(batch, results, strict=True):
            if cause := result["cause"]:
                yield ref, cause, _CAUSES.get(cause) or f"Job {result['problem']}"
