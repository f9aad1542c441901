"""A job's row in LSF's terms. Each field of `bjobs -o` is text, and empty where there is nothing to show."""

import time
from collections.abc import Callable
from datetime import datetime

from xce.client.jobs import Row
from xce.compat.lsf.job_options import NO_PROJECT
from xce.model.ranges import format_job

# No number may stand in these: batchtools takes one on any line of `bjobs -p` for a job's id.
_PENDING = {
    "held": "The job was suspended by the user while pending",
    "dependency": "Job dependency condition not satisfied",
    "never": "Dependency condition invalid or never satisfied",
    "begin": "The job has a specified start time",
    "array_cap": "The job array has reached its running element limit",
    "queue_paused": "The queue is inactivated by the administrator",
    "window": "The queue is inactivated by its time windows",
    "restore": "System is not ready for scheduling after a restore",
    "shared": "Job's requirements for reserving resource not satisfied",
}
_CANNOT_RUN = 127


def stat(row: Row) -> str:
    """Never UNKWN, which Snakemake takes for success."""
    if row["state"] == "SUSP":
        return "USUSP" if row["by"] and not row["preempted"] else "SSUSP"
    return {"HELD": "PSUSP", "UNKNOWN": "RUN"}.get(row["state"]) or row["state"]


def exit_code(row: Row) -> int | None:
    if row["state"] != "EXIT":
        return None
    if row["signal"]:
        return 128 + int(row["signal"])
    return row["exit_code"] or (_CANNOT_RUN if row["reason"] == "launch" else None)


def exit_reason(row: Row) -> str:
    match row["reason"]:
        case "memory":
            return "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit"
        case "timeout" if "CPU time" in row["detail"]:
            return "TERM_CPULIMIT: job killed after reaching LSF CPU usage limit"
        case "timeout" if "deadline" in row["detail"]:
            return "TERM_DEADLINE: job killed after deadline expires"
        case "timeout":
            return "TERM_RUNLIMIT: job killed after reaching LSF run time limit"
        case "cancelled" if row["by"] not in (None, row["user"]):
            return "TERM_ADMIN: job killed by root or an administrator"
        case "cancelled":
            return "TERM_OWNER: job killed by owner"
        case "dependency":
            return "TERM_ORPHAN_SYSTEM: orphaned job terminated automatically by LSF"
        case "launch" | "lost":
            return f"TERM_UNKNOWN: {row['detail']}"
    return ""


def pend_reason(row: Row) -> str:
    return (
        _PENDING.get(row["waits"], "The job is waiting for free resources, or for its turn") + ";"
        if row["waits"]
        else ""
    )


def suspend_reason(row: Row) -> str:
    reasons = {"USUSP": "The job was suspended by user;", "SSUSP": "The job was preempted, or its run window closed;"}
    return reasons.get(stat(row), "")


def job_name(row: Row) -> str:
    return str(row["name"]) if row["index"] is None else f"{row['name']}[{row['index']}]"


def job_id(row: Row) -> str:
    return format_job(row["id"], row["index"])


def exec_hosts(row: Row) -> list[str]:
    slots = row["slots"] or [row["cpus"]] * len(row["hosts"])
    return [f"{count}*{host}" if count > 1 else host for host, count in zip(row["hosts"], slots, strict=False)]


def command(row: Row) -> str:
    """Empty for another user's job."""
    if row["script"] is not None:
        return ";".join(line.strip() for line in row["script"].split("\n") if line.strip())
    argv = row["argv"] or []
    return " ".join(argv[2:] if argv[:2] in (["/bin/sh", "-c"], ["/bin/bash", "-c"]) else argv)


def epoch(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def local(moment: str | None, layout: str = "%b %e %H:%M") -> str:
    return time.strftime(layout, time.localtime(epoch(moment))) if moment else ""


def memory(size: int | None) -> str:
    if size is None:
        return ""
    return f"{size / 2**30:.1f} Gbytes" if size >= 2**30 else f"{-(-size // 2**20)} Mbytes"


def memory_limit(row: Row) -> int | None:
    limit = row["handling"].get("memory_limit")
    return (row["memory_bytes"] if limit is None else limit) or None


def short_size(size: int | None) -> str:
    return "" if size is None else f"{size / 2**30:.1f} G".replace(".0", "") if size >= 2**30 else f"{size >> 20} M"


def requirement(row: Row) -> str:
    amounts = ({"mem": row["memory_bytes"] >> 20} if row["memory_bytes"] else {}) | row["resources"]
    sections = {"select": row["select"], "rusage": ":".join(f"{name}={amount}" for name, amount in amounts.items())}
    return " ".join(f"{name}[{body}]" for name, body in sections.items() if body)


def _seconds(seconds: float | None, digits: int = 0) -> str:
    return "" if seconds is None else f"{seconds:.{digits}f} second(s)"


def _minutes(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds / 60:.1f}"


def _time_left(row: Row) -> str:
    if row["time_limit_seconds"] is None or not row["started_at"] or row["finished_at"]:
        return ""
    hours, minutes = divmod(max(int(row["time_limit_seconds"] - row["run_seconds"]), 0) // 60, 60)
    return f"{hours}:{minutes} L"


def _plain(key: str) -> Callable[[Row], str]:
    return lambda row: "" if row[key] is None else str(row[key])


def _label(name: str) -> Callable[[Row], str]:
    return lambda row: row["labels"].get(name, "")


def _placed(count: Callable[[Row], int]) -> Callable[[Row], str]:
    return lambda row: str(count(row)) if row["hosts"] else ""


# The width that `name:` gives, and the value.
FIELDS: dict[str, tuple[int, Callable[[Row], str]]] = {
    "jobid": (7, _plain("id")),
    "jobindex": (8, lambda row: str(row["index"] or 0)),
    "stat": (5, stat),
    "user": (7, _plain("user")),
    "user_group": (15, _label("user_group")),
    "queue": (10, _plain("queue")),
    "job_name": (10, job_name),
    "job_description": (17, _label("comment")),
    "job_group": (10, _label("group")),
    "application": (13, _label("app")),
    "job_priority": (12, _plain("priority")),
    "proj_name": (11, lambda row: row["project"] or NO_PROJECT),
    "dependency": (15, _plain("dependency_text")),
    "command": (15, command),
    "pend_reason": (11, pend_reason),
    "suspend_reason": (14, suspend_reason),
    "kill_reason": (11, lambda row: row["detail"] if row["reason"] == "cancelled" else ""),
    "exit_code": (10, lambda row: str(exit_code(row) or "")),
    "exit_reason": (50, exit_reason),
    "from_host": (11, _plain("submit_host")),
    "first_host": (11, lambda row: "".join(row["hosts"][:1])),
    "exec_host": (11, lambda row: ":".join(exec_hosts(row))),
    "alloc_slot": (20, lambda row: ":".join(exec_hosts(row))),
    "nexec_host": (10, _placed(lambda row: len(row["hosts"]))),
    "slots": (5, _placed(lambda row: row["total_cpus"])),
    "nalloc_slot": (11, _placed(lambda row: row["total_cpus"])),
    "min_req_proc": (12, _plain("total_cpus")),
    "nreq_slot": (10, _plain("total_cpus")),
    "submit_time": (15, lambda row: local(row["submitted_at"])),
    "start_time": (15, lambda row: local(row["started_at"])),
    "finish_time": (16, lambda row: local(row["finished_at"])),
    "specified_start_time": (20, lambda row: local(row["begin"])),
    "specified_terminate_time": (24, lambda row: local(row["deadline"])),
    "pend_time": (9, lambda row: f"{row['pending_seconds']:.0f}"),
    "run_time": (15, lambda row: _seconds(row["run_seconds"])),
    "time_left": (11, _time_left),
    "cpu_used": (10, lambda row: _seconds(row["cpu_seconds"], 1)),
    "max_mem": (10, lambda row: memory(row["peak_memory_bytes"])),
    "memlimit": (10, lambda row: short_size(memory_limit(row))),
    "runtimelimit": (12, lambda row: _minutes(row["time_limit_seconds"])),
    "effective_resreq": (17, requirement),
    "combined_resreq": (17, requirement),
    "gpu_num": (10, lambda row: str(row["gpus"] or "")),
    "exec_cwd": (10, _plain("cwd")),
    "output_file": (11, _plain("output")),
    "error_file": (10, lambda row: row["error"] or "" if row["error"] != row["output"] else ""),
}
# LSF has these, and XCE keeps nothing for them.
FIELDS |= dict.fromkeys(("mem", "avg_mem", "swap", "swaplimit", "pids", "service_class"), (10, lambda _: ""))
ALIASES = {
    "id": "jobid",
    "name": "job_name",
    "description": "job_description",
    "proj": "proj_name",
    "project": "proj_name",
    "ugroup": "user_group",
    "group": "job_group",
    "priority": "job_priority",
    "cmd": "command",
    "app": "application",
    "sla": "service_class",
    "eresreq": "effective_resreq",
    "cresreq": "combined_resreq",
}
