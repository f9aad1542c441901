"""The long form of a job, for `bjobs -l`, `bhist -l` and `bacct -l`. Lines are never wrapped."""

from collections.abc import Iterator

from xce.client.jobs import Row
from xce.compat.lsf import fields
from xce.compat.lsf.job_options import NO_PROJECT

RULE = "-" * 78


def event(moment: str, text: str) -> str:
    return f"{fields.local(moment, '%a %b %e %H:%M:%S')}: {text}"


def _tagged(values: dict[str, object]) -> str:
    return ", ".join(f"{tag} <{value}>" for tag, value in values.items() if value)


def heading(row: Row) -> str:
    return _tagged(
        {
            "Job": fields.job_id(row),
            "Job Name": fields.job_name(row) != fields.command(row) and fields.job_name(row),
            "User": row["user"],
            "Project": row["project"] or NO_PROJECT,
            "User Group": row["labels"].get("user_group"),
            "Job Group": row["labels"].get("group"),
            "Status": fields.stat(row),
            "Queue": row["queue"],
            "Job Priority": row["priority"],
            "Command": fields.command(row) or fields.job_name(row),
            "Job Description": row["labels"].get("comment"),
        }
    )


def submission(row: Row) -> str:
    details = {
        "Submitted from host": row["submit_host"] or "-",
        "CWD": row["cwd"],
        "Output File": row["output"],
        "Error File": row["error"] != row["output"] and row["error"],
        "Requested Resources": fields.requirement(row),
        "Specified Hosts": " ".join(row["on_hosts"]),
        "Dependency Condition": row["dependency_text"],
    }
    tasks = f", {row['total_cpus']} Task(s)" * (row["total_cpus"] > 1)
    return event(row["submitted_at"], f"{_tagged(details)}{tasks}{', Exclusive Execution' * row['exclusive']};")


def hosts(row: Row) -> str:
    return " ".join(f"<{host}>" for host in fields.exec_hosts(row))


def ending(row: Row) -> Iterator[str]:
    if row["state"] not in ("DONE", "EXIT"):
        return
    code, moment = fields.exit_code(row), row["finished_at"] or row["submitted_at"]
    verdict = "Done successfully" if row["state"] == "DONE" else f"Exited with exit code {code}" if code else "Exited"
    used = "" if row["cpu_seconds"] is None else f" The CPU time used is {row['cpu_seconds']:.1f} seconds."
    yield event(moment, f"{verdict}.{used}")
    if reason := fields.exit_reason(row):
        yield event(moment, f"Completed <exit>; {reason}.")


def usage(row: Row) -> Iterator[str]:
    if row["peak_memory_bytes"] is not None:
        yield from ("", " MEMORY USAGE:", f" MAX MEM: {fields.memory(row['peak_memory_bytes'])};")


def long_form(row: Row) -> Iterator[str]:
    yield from ("", heading(row), submission(row))
    if row["time_limit_seconds"]:
        yield from ("", " RUNLIMIT", f" {row['time_limit_seconds'] / 60:.1f} min")
    if limit := fields.memory_limit(row):
        yield from ("", " MEMLIMIT", f" {fields.short_size(limit)}")
    if row["started_at"]:
        yield event(row["started_at"], f"Started on {hosts(row)}, Execution CWD <{row['cwd']}>;")
    yield from ending(row)
    if reason := fields.pend_reason(row):
        yield from (" PENDING REASONS:", f" {reason}" + f" {row['detail']};" * bool(row["detail"]))
    if reason := fields.suspend_reason(row):
        yield from (" SUSPENDING REASONS:", f" {reason}")
    yield from usage(row)
