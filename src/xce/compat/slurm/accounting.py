"""sacct."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xce.client.connection import Connection
from xce.compat.options import Given, Table, ignored, refused, works
from xce.compat.slurm import columns, jobs
from xce.compat.slurm.columns import Field
from xce.compat.slurm.dialect import CLUSTER, Rejected
from xce.compat.slurm.jobs import Job
from xce.compat.slurm.reading import CLUSTERS, VERBOSE, from_variables, names_cluster, value
from xce.compat.slurm.times import format_cpu_time, format_limit, format_moment, format_span, parse_moment
from xce.compat.slurm.values import JobId, format_memory, one_of
from xce.home import Home
from xce.model import limits

_FILTER_LATER = "print the field, and filter on it"
SACCT = Table(
    "[OPTIONS]",
    "Report on jobs, by default your own since midnight. A job that has started has one step, with all its usage.",
    works("-j --jobs", "JOBS", "these jobs, however old"),
    works("-u --uid --user", "USERS", "these users' jobs"),
    works("-a --allusers", "", "everybody's jobs"),
    works("--name", "NAMES", "with these names"),
    works("-r --partition", "QUEUES", "in these queues"),
    works("-A --accounts", "PROJECTS", "of these projects"),
    works("-q --qos", "NAMES", "with this --qos"),
    works("-W --wckeys", "KEYS", "with this --wckey"),
    works("-N --nodelist", "HOSTS", "on these hosts"),
    works("-s --state", "STATES", "in one of these states during the period"),
    works("-S --starttime", "TIME", "the start of the period"),
    works("-E --endtime", "TIME", "its end"),
    works("-X --allocations", "", "no steps"),
    works("-o --fields --format", "FIELD[%WIDTH],...", "-e lists them"),
    works("-e --helpformat", "", "list the fields"),
    works("-b --brief", "", "id, state and exit code"),
    works("-l --long", "", "more fields"),
    *columns.PARSABLE,
    works("--delimiter", "TEXT", "in place of the bar"),
    works("--units", "K|M|G|T|P", "for memory"),
    works("--noconvert", "", "memory that was asked for in megabytes, and memory that was used in bytes"),
    works("--array", "", "a line for each pending element"),
    works("-L --allclusters", "", "there is one cluster anyway"),
    works("--local", "", "there is one cluster anyway"),
    works("--federation", "", "there is one cluster anyway"),
    CLUSTERS,
    ignored("-D --duplicates", "", "only a job's last attempt is shown; `xce story` has the others"),
    ignored("-c --completion", "", "there is one history"),
    VERBOSE,
    refused("-T --truncate", "", "`xce usage` reports on a period"),
    refused("-g --gid --group", "GROUPS", _FILTER_LATER),
    refused("-i --nnodes", "N", _FILTER_LATER),
    refused("-I --ncpus", "N", _FILTER_LATER),
    refused("-k --timelimit-min", "TIME", _FILTER_LATER),
    refused("-K --timelimit-max", "TIME", _FILTER_LATER),
    refused("-C --constraints", "FEATURES", _FILTER_LATER),
    refused("-B --batch-script", "", "a job's script and environment are not shown"),
    refused("--env-vars", "", "a job's script and environment are not shown"),
    refused("--json", "", "use `xce jobs --all --json`"),
    refused("--yaml", "", "use `xce jobs --all --json`"),
)
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES"
# XCE does not measure these. They are blank, as in Slurm without the plugin that gathers them.
_UNMEASURED = (
    *("AveCPU", "AveCPUFreq", "AveDiskRead", "AveDiskWrite", "AvePages", "AveRSS", "AveVMSize", "ConsumedEnergy"),
    *("MaxDiskRead", "MaxDiskWrite", "MaxPages", "MaxRSSNode", "MaxRSSTask", "MaxVMSize", "MinCPU"),
    *("SystemCPU", "UserCPU", "TRESUsageInMax", "TRESUsageInTot", "TRESUsageInAve", "AdminComment", "SubmitLine"),
)


class Record(NamedTuple):
    job: Job
    step: str = ""

    def named(self, job: object) -> str:
        return f"{job}.{self.step}" if self.step else str(job)

    @property
    def state(self) -> str:
        """Never `CANCELLED by 0`, because Snakemake compares the whole field."""
        stopped = self.job["signal"] and self.job.state != "OUT_OF_MEMORY"
        return "CANCELLED" if self.step and stopped else self.job.state

    @property
    def exit_code(self) -> str:
        return "0:0" if not self.step and self.job.state in ("CANCELLED", "TIMEOUT") else self.job.exit_code

    @property
    def seconds(self) -> int:
        return int(self.job["run_seconds"])


def _of_job(text: Callable[[Job], object]) -> Callable[[Record], object]:
    """Blank for a step."""
    return lambda it: "" if it.step else text(it.job)


def fields(unit: str = "", *, convert: bool = True) -> dict[str, Field[Record]]:
    def peak(it: Record) -> object:
        if not (it.step and (size := it.job["peak_memory_bytes"])):
            return ""
        return format_memory(size if unit else size // 1024 * 1024, unit or "K") if convert else size

    def minutes(job: Job) -> object:
        return -int(-limit // 60) if (limit := job["time_limit_seconds"]) else "UNLIMITED"

    def start(it: Record) -> str:
        started = it.job.start if it.job["hosts"] else None
        return format_moment(started, "Unknown" if it.job.active else "None")

    def asked(job: Job) -> str:
        return format_memory(job.memory, unit if convert else "M") if job.memory else ""

    def span(seconds: float) -> str:
        return format_span(seconds, padded=True)

    known: dict[str, Field[Record]] = columns.report_fields(
        Field("JobID", lambda it: it.named(it.job.id), -12),
        Field("JobIDRaw", lambda it: it.named(it.job.number), -12),
        Field("JobName", lambda it: "batch" if it.step == "batch" else it.job["name"], 10),
        Field("Partition", _of_job(lambda job: job["queue"]), 10),
        Field("Account", lambda it: it.job["project"] or "", 10),
        Field("User", _of_job(lambda job: job["user"]), 9),
        Field("UID", _of_job(lambda job: job["uid"]), 6),
        Field("Group", _of_job(lambda job: job.group[0]), 9),
        Field("GID", _of_job(lambda job: job.group[1]), 6),
        Field("Cluster", lambda it: CLUSTER, 10),
        Field("QOS", _of_job(lambda job: job.label("qos") or "normal"), 10),
        Field("Comment", _of_job(lambda job: job.label("comment")), 14),
        Field("SystemComment", _of_job(lambda job: job.system_comment), 15),
        Field("WCKey", _of_job(lambda job: job.label("wckey")), 10),
        Field("Constraints", _of_job(lambda job: job.label("features")), 19),
        Field("Reservation", _of_job(lambda job: job.label("reservation")), 20),
        Field("Priority", _of_job(lambda job: job["priority"]), 10),
        Field("State", lambda it: it.state, 10),
        Field("ExitCode", lambda it: it.exit_code, 8),
        Field("DerivedExitCode", _of_job(lambda job: "0:0"), 15),
        Field("Reason", _of_job(lambda job: job.reason if job.active or not job["hosts"] else "None"), 22),
        Field("NodeList", lambda it: it.job.nodes or "None assigned", 15),
        Field("NNodes", lambda it: it.job["host_count"], 8),
        Field("AllocNodes", lambda it: len(it.job["hosts"]), 10),
        Field("ReqNodes", lambda it: it.job["host_count"], 8),
        Field("NCPUS", lambda it: it.job["total_cpus"], 10),
        Field("AllocCPUS", lambda it: it.job["total_cpus"], 10),
        Field("ReqCPUS", lambda it: it.job["total_cpus"], 8),
        Field("NTasks", lambda it: (1 if it.step == "batch" else it.job.tasks) if it.step else "", 8),
        Field("ReqMem", _of_job(asked), 10),
        Field("MaxRSS", peak, 10),
        Field("AllocTRES", lambda it: it.job.tres if it.job["hosts"] else "", 10),
        Field("ReqTRES", _of_job(lambda job: job.tres), 10),
        Field("Submit", lambda it: format_moment(it.job.moment("submitted_at")), 19),
        Field("Eligible", lambda it: format_moment(it.job.eligible_at), 19),
        Field("Start", start, 19),
        Field("End", lambda it: format_moment(None if it.job.active else it.job.end), 19),
        Field("Elapsed", lambda it: span(it.seconds), 10),
        Field("ElapsedRaw", lambda it: it.seconds, 10),
        Field("Reserved", _of_job(lambda job: span(job["pending_seconds"])), 10),
        Field("Planned", _of_job(lambda job: span(job["pending_seconds"])), 10),
        Field("Suspended", lambda it: span(it.job["suspended_seconds"] + it.job["preempted_seconds"]), 10),
        Field("Timelimit", _of_job(lambda job: format_limit(job["time_limit_seconds"], padded=True)), 10),
        Field("TimelimitRaw", _of_job(minutes), 10),
        Field("TotalCPU", lambda it: format_cpu_time(it.job["cpu_seconds"] or 0), 10),
        Field("CPUTime", lambda it: span(it.seconds * it.job["total_cpus"]), 10),
        Field("CPUTimeRAW", lambda it: it.seconds * it.job["total_cpus"], 10),
        Field("Restarts", _of_job(lambda job: job["restarts"]), 8),
        Field("WorkDir", _of_job(lambda job: job["cwd"]), 20),
        Field("StdOut", _of_job(lambda job: job["output"] or ""), 20),
        Field("StdErr", _of_job(lambda job: job["error"] or ""), 20),
    )
    return known | {name: Field(name, lambda it: "", 10) for name in _UNMEASURED}


def sacct(given: Given) -> None:
    if given.operands:
        raise Rejected(f" {given.operands[0]}", "Unknown arguments:")
    given = given.over(from_variables(SACCT, given, {"SACCT_FORMAT": "--format"}))
    names_cluster(given)
    known = fields(value(given, "--units", one_of(*"KMGTP"), status=1) or "", convert="--noconvert" not in given)
    if "--helpformat" in given:
        print("\n".join(sorted(known)))
        return
    usual = "JobID,State,ExitCode" if "--brief" in given else _LONG if "--long" in given else _USUAL
    chosen = columns.parse_report_format(",".join(given.every("--format", str)) or usual, known)
    ids = jobs.read_ids(given.every("--jobs", str), "Bad job/step specified: {}")
    # All are fetched before any is printed, so a failure leaves no partial list.
    columns.print_report(given, chosen, _records(given, _find(given, ids), ids))


def _find(given: Given, ids: list[JobId]) -> list[Job]:
    keys = {"names": "--name", "queues": "--partition", "projects": "--accounts", "wckey": "--wckeys"}
    keys |= {"users": "--user", "qos": "--qos", "hosts": "--nodelist"}
    if jobs.asks_for_nothing(given, "--jobs", "--state", *keys.values()):
        return []
    wanted = jobs.Filter(given, **keys)
    if not (ids or "--allusers" in given or wanted.wanted["users"] or jobs.me() == "root"):
        wanted.wanted["users"].add(jobs.me())
    states, now = jobs.read_states(given, "--state"), time.time()
    since, until = (
        value(given, key, lambda text: parse_moment(text, now, past=True), "Invalid time specification", 1)
        for key in ("--starttime", "--endtime")
    )
    if since is None:
        since = 0 if ids else int(now) if states else parse_moment("midnight", now, past=True)
    # With no end, or "now", a job is listed even if the controller's clock is ahead of ours.
    before = float("inf") if until is None or until == int(now) else until + 1
    connection = Connection(Home.find())
    period = {"since": since * 1000, "until": int(min(before * 1000, limits.AMOUNT))}
    refs = jobs.merged(ids) or wanted.select(connection, ended=True, **period)
    return [job for job in jobs.fetch(connection, refs) if wanted.matches(job) and _was(job, states, since, before)]


def _was(job: Job, states: set[str] | None, since: float, before: float) -> bool:
    """Whether it was in one of the states, or else existed at all, at some time of the period."""
    submitted, started = job.moment("submitted_at") or 0, job.start if job["hosts"] else None
    ended = float("inf") if job.active else job.end or submitted
    stays = {job.state: (submitted if job.active else ended, ended), "PENDING": (submitted, started or ended)}
    if started is not None:
        stays["RUNNING"] = started, ended
    periods = [stays[state] for state in states & stays.keys()] if states else [(submitted, ended)]
    return any(first < before and last >= since for first, last in periods)


def _records(given: Given, found: Iterable[Job], ids: list[JobId]) -> Iterator[Record]:
    steps: dict[int, set[str]] = {}
    for (number, _), step in ids:
        steps.setdefault(number, set()).add(step)
    each = "--array" in given or any(spans for (_, spans), _ in ids)
    for job in (element for alike in found for element in (alike.elements() if each else [alike])):
        step, asked = "0" if job.label("command") in ("srun", "salloc") else "batch", steps.get(job["id"], {""})
        if "" in asked:
            yield Record(job)
        if job["hosts"] and "--allocations" not in given and asked & {"", step}:
            yield Record(job, step)
