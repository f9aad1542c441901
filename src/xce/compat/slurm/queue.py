"""squeue."""

import sys
import time
from collections.abc import Callable

from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, Ref
from xce.compat.options import BadUsage, Given, Table, ignored, refused, works
from xce.compat.slurm import columns, hostlists, jobs, listing
from xce.compat.slurm.columns import NULL, Field
from xce.compat.slurm.dialect import CLUSTER, Rejected
from xce.compat.slurm.jobs import STATES, Job
from xce.compat.slurm.reading import from_variables
from xce.compat.slurm.times import format_limit, format_moment, format_span
from xce.compat.slurm.values import format_memory
from xce.home import Home

SQUEUE = Table(
    "[OPTIONS]",
    "List the jobs that wait or run.",
    works("-j --job --jobs", "JOBS", "these jobs"),
    works("-u --user --users", "USERS", "these users' jobs"),
    works("--me", "", "your jobs"),
    works("-p --partition --partitions", "QUEUES", "in these queues"),
    works("-n --name", "NAMES", "with these names"),
    works("-A --account --accounts", "PROJECTS", "of these projects"),
    works("-q --qos", "NAMES", "with this --qos"),
    works("-w --nodes --nodelist", "HOSTS", "on these hosts"),
    works("-L --licenses", "NAMES", "that ask for these resources"),
    works(
        "-t --state --states", "STATES|all", "in these states; an ended job is listed for an hour, or if -j names it"
    ),
    works("-r --array", "", "a line for each pending element"),
    works("--start", "", "pending jobs, with a time only if --begin holds them; `xce why` has an estimate"),
    works("--noconvert", "", "memory in megabytes"),
    *listing.OPTIONS,
    ignored("-P --priority", "", "a job waits in one partition"),
    refused("-s --steps", "[STEPS]", "steps are not recorded"),
    refused("-R --reservation", "NAME", "jobs do not belong to reservations; use -w"),
)
_VARIABLES = {
    "SQUEUE_USERS": "--users",
    "SQUEUE_PARTITION": "--partitions",
    "SQUEUE_NAMES": "--name",
    "SQUEUE_ACCOUNT": "--accounts",
    "SQUEUE_QOS": "--qos",
    "SQUEUE_STATES": "--states",
    "SQUEUE_ARRAY": "--array",
    "SQUEUE_SORT": "--sort",
    "SQUEUE_FORMAT2": "--Format",
    "SQUEUE_FORMAT": "--format",
}
_USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_UNKNOWN_AFTER = 300  # Cromwell takes a job for alive until `squeue -j ID` fails, as Slurm's does after this long


def _where_or_why(job: Job) -> str:
    return f"({job.reason})" if job.state in ("PENDING", "FAILED", "TIMEOUT") else job.nodes


def _wait_status(job: Job) -> int:
    return int(job["signal"] or (job["exit_code"] or 0) << 8)


FIELDS: dict[str, Field[Job]] = columns.by_spelling(
    ("i JobArrayID", "JOBID", lambda job: job.id),
    ("A JobID", "JOBID", lambda job: job.number),
    ("F ArrayJobID", "ARRAY_JOB_ID", lambda job: job["id"]),
    ("K ArrayTaskID", "ARRAY_TASK_ID", lambda job: job.indices or "N/A"),
    ("j Name", "NAME", lambda job: job["name"]),
    ("u UserName", "USER", lambda job: job["user"]),
    ("U UserID", "UID", lambda job: job["uid"]),
    ("g GroupName", "GROUP", lambda job: job.group[0]),
    ("G GroupID", "GROUP", lambda job: job.group[1]),
    ("P Partition", "PARTITION", lambda job: job["queue"]),
    ("a Account", "ACCOUNT", lambda job: job["project"] or NULL),
    ("q QOS", "QOS", lambda job: job.label("qos") or "normal"),
    ("t StateCompact", "ST", lambda job: STATES[job.queue_state].code),
    ("T State", "STATE", lambda job: job.queue_state),
    ("r Reason", "REASON", lambda job: job.reason),
    ("R ReasonList", "NODELIST(REASON)", _where_or_why),
    ("M TimeUsed", "TIME", lambda job: format_span(job["run_seconds"])),
    ("l TimeLimit", "TIME_LIMIT", lambda job: format_limit(job["time_limit_seconds"])),
    ("L TimeLeft", "TIME_LEFT", lambda job: format_limit(job.time_left)),
    ("V SubmitTime", "SUBMIT_TIME", lambda job: format_moment(job.moment("submitted_at"))),
    ("EligibleTime", "ELIGIBLE_TIME", lambda job: format_moment(job.eligible_at, "N/A")),
    ("S StartTime", "START_TIME", lambda job: format_moment(job.start, "N/A")),
    ("e EndTime", "END_TIME", lambda job: format_moment(job.end, "NONE" if job["hosts"] else "N/A")),
    ("Deadline", "DEADLINE", lambda job: format_moment(job.moment("deadline"), "N/A")),
    ("PendingTime", "PENDING_TIME", lambda job: int(job["pending_seconds"] + job["held_seconds"])),
    ("D NumNodes", "NODES", lambda job: job["host_count"]),
    ("C NumCPUs", "CPUS", lambda job: job["total_cpus"]),
    ("c MinCPUs", "MIN_CPUS", lambda job: job["cpus"]),
    ("NumTasks", "TASKS", lambda job: job.tasks),
    ("cpus-per-task", "CPUS_PER_TASK", lambda job: job.label("cpus_per_task") or 1),
    ("m MinMemory", "MIN_MEMORY", lambda job: format_memory(job["memory_bytes"] or 0)),
    ("d MinTmpDisk", "MIN_TMP_DISK", lambda job: 0),
    ("b tres-per-node gres", "TRES_PER_NODE", lambda job: job.gres or "N/A"),
    ("tres-alloc tres", "TRES_ALLOC", lambda job: job.tres),
    ("W Licenses", "LICENSES", lambda job: job.licences or NULL),
    ("f Feature", "FEATURES", lambda job: job.label("features") or NULL),
    ("N NodeList", "NODELIST", lambda job: job.nodes),
    ("B BatchHost", "EXEC_HOST", lambda job: next(iter(job["hosts"]), "n/a")),
    ("n ReqNodes", "REQ_NODES", lambda job: hostlists.compress(job["on_hosts"])),
    ("x ExcNodes", "EXC_NODES", lambda job: hostlists.compress(job["not_on_hosts"])),
    ("Y SchedNodes", "SCHEDNODES", lambda job: NULL),
    ("h OverSubscribe", "OVER_SUBSCRIBE", lambda job: "NO" if job["exclusive"] else "OK"),
    ("Q p Priority PriorityLong", "PRIORITY", lambda job: job["priority"]),
    ("y Nice", "NICE", lambda job: -job["priority"]),
    ("E Dependency", "DEPENDENCY", lambda job: job.dependency or NULL),
    ("k Comment", "COMMENT", lambda job: job.label("comment") or NULL),
    ("system_comment", "SYSTEM_COMMENT", lambda job: job.system_comment or NULL),
    ("w WCKey", "WCKEY", lambda job: job.label("wckey") or NULL),
    ("v Reservation", "RESERVATION", lambda job: job.label("reservation") or NULL),
    ("o Command", "COMMAND", lambda job: job.label("script") or NULL),
    ("Z WorkDir", "WORK_DIR", lambda job: job["cwd"]),
    ("StdOut", "STDOUT", lambda job: job["output"] or ""),
    ("StdErr", "STDERR", lambda job: job["error"] or ""),
    ("exit_code", "EXIT_CODE", _wait_status),
    ("Requeue", "REQUEUE", lambda job: int(job["rerun"])),
    ("RestartCnt", "RESTART_COUNT", lambda job: job["restarts"]),
    ("Cluster", "CLUSTER", lambda job: CLUSTER),
)
_RANKS = {state: rank for rank, state in enumerate(STATES)}
_SORT_KEYS: dict[str, Callable[[Job], int]] = {
    "t": lambda job: _RANKS[job.queue_state],
    "p": lambda job: job["priority"],
    "Q": lambda job: job["priority"],
    "m": lambda job: job["memory_bytes"] or 0,
    "M": lambda job: job["run_seconds"],
    "l": lambda job: job["time_limit_seconds"] or sys.maxsize,
}


def squeue(given: Given) -> None:
    if given.operands:
        raise BadUsage(f"error: Unrecognized option: {given.operands[0]}")
    given = given.over(from_variables(SQUEUE, given, _VARIABLES))
    fields = dict(FIELDS)
    if "--noconvert" in given:
        in_megabytes: Field[Job] = Field("MIN_MEMORY", lambda job: format_memory(job["memory_bytes"] or 0, "M"))
        fields |= dict.fromkeys(("m", "MinMemory"), in_megabytes)
    layout = listing.read_layout(
        given, fields, "job", _START if "--start" in given else _LONG if "--long" in given else _USUAL
    )
    connection = Connection(Home.find())

    def once() -> None:
        found = _find(connection, given)
        columns.sort_by(found, given.text("--sort", "S" if "--start" in given else "P,t,-p"), FIELDS, _SORT_KEYS)
        # Slurm gives an element a line of its own once it has left the array, or when it is asked for.
        apart = "--array" in given or any("_" in text for text in given.every("--jobs", str))
        listing.show(given, layout, (each for job in found for each in job.elements()) if apart else found)

    listing.repeat(given, once)


def _find(connection: Connection, given: Given) -> list[Job]:
    keys = {"names": "--name", "queues": "--partitions", "projects": "--accounts", "licences": "--licenses"}
    keys |= {"users": "--users", "qos": "--qos", "hosts": "--nodelist"}
    if jobs.asks_for_nothing(given, "--jobs", "--states", *keys.values()):
        return []
    wanted = jobs.Filter(given, **keys)
    if "--me" in given:
        wanted.wanted["users"].add(jobs.me())
    chosen = jobs.read_states(given, "--states") or ({"PENDING"} if "--start" in given else None)
    states = chosen or {"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"}
    if refs := jobs.merged(jobs.read_ids(given.every("--jobs", str), "Invalid job id: {}")):
        missing: list[Ref] = []
        found = list(jobs.fetch(connection, refs, missing=missing))
        forgotten = not chosen and all(
            not job.active and (job.end or 0) < time.time() - _UNKNOWN_AFTER for job in found
        )
        if len(refs) == 1 and (forgotten or missing) and (found or refs[0][1] is None):
            raise Rejected(f"slurm_load_jobs error: {jobs.NO_SUCH_JOB}", bare=True)
    elif native := jobs.native_states(states):
        since = int(time.time() - jobs.MIN_JOB_AGE)
        ended = {} if set(native) <= set(ACTIVE) else {"ended": True, "since": since * 1000}
        # Select is not given the states, so a job that moves from one to another meanwhile is not missed.
        recent = jobs.fetch(connection, wanted.select(connection, **ended), native)
        found = [job for job in recent if job.active or (job.end or since) >= since]
    else:
        found = []
    return [job for job in found if {job.queue_state, job.state} & states and wanted.matches(job)]
