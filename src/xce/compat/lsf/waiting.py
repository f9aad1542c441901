"""What `bsub -K` and `bsub -I` do once the job is queued."""

from xce.client.attendant import Attendant
from xce.client.connection import Connection
from xce.client.jobs import await_end, row_name, rows
from xce.compat.interruption import take_termination_for_ctrl_c
from xce.compat.lsf.fields import exit_code
from xce.compat.main import complain
from xce.compat.options import Warn

_NEVER_RAN = 126


def _say_started(host: str) -> None:
    complain(f"<<Starting on {host}>>")


def attendant_for(connection: Connection, *, terminal: bool, warn: Warn) -> Attendant:
    return Attendant(connection, warn, console="terminal" if terminal else "pipes", on_start=_say_started)


def wait_for(connection: Connection, job: int) -> int:
    """The highest status of its elements. An interruption kills the job."""
    take_termination_for_ctrl_c()
    try:
        started = {"is": "count", "id": job, "of": "started", "op": ">=", "number": 1}
        ended = {"is": "job", "id": job, "want": "any"}
        while connection.call("Await", depends={"is": "any", "of": [started, ended]}, seconds=30)["met"] is None:
            pass
        if hosts := next((row["hosts"] for row in rows(connection, [(job, None)], each=False) if row["hosts"]), None):
            _say_started(hosts[0])
        await_end(connection, [(job, None)])
    except KeyboardInterrupt:
        connection.close()
        connection.write("Control", action="cancel", jobs=[(job, None)])
        complain(f"Job <{job}> is being terminated")
        raise
    complain("<<Job is finished>>")
    status = 0
    for row in rows(connection, [(job, None)], ["EXIT"], each=False):
        status = max(status, exit_code(row) or _NEVER_RAN)
        if row["reason"] != "failed":  # its output cannot tell of this
            complain(f"Job <{row_name(row)}> ended as {row['reason']}: {row['detail']}.")
    return status
