"""The job report that LSF's users expect at the end of a job's output. Some tools learn the outcome only from it."""

import logging
import os
import signal
import stat
import time

from xce.model import limits
from xce.model.attempt import Finding, Reason
from xce.model.ranges import format_job
from xce.model.resources import MEMORY, SLOTS
from xce.model.spec import output_paths
from xce.model.text import printable
from xce.worker.keeper import account
from xce.worker.keeper.core import CPU_TIME
from xce.worker.keeper.program import LaunchFailed, find_owner
from xce.worker.keeper.records import Task

log = logging.getLogger(__name__)

_WITHIN = 30  # seconds; the job's file system may hang


def append_report(task: Task, outcome: Finding) -> None:
    """In a child, as the job's owner. Nothing that goes wrong here is the host's fault."""
    if (child := os.fork()) == 0:
        try:
            if owner := find_owner(task.spec):
                account.become(owner)
            os.umask(task.spec.umask)
            path = output_paths(task.spec, task.attempt.job, task.attempt.index, task.allocation.host)[0]
            if os.path.isabs(path):
                _append_once(path, _report(task, outcome))
        except (OSError, LaunchFailed) as error:
            log.warning("attempt %s gets no report: %s", task.attempt, error)
        finally:
            os._exit(0)
    deadline, pause = time.monotonic() + _WITHIN, 0.001
    while not os.waitpid(child, os.WNOHANG)[0]:
        if time.monotonic() >= deadline:
            log.warning("attempt %s gets no report: its output did not answer", task.attempt)
            os.kill(child, signal.SIGKILL)
            return
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


def _append_once(path: bytes, report: bytes) -> None:
    """A keeper that was killed may have written it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK, 0o666)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        last = os.pread(descriptor, len(report), max(status.st_size - len(report), 0))
        if last != report:
            os.write(descriptor, report)
    os.close(descriptor)  # on NFS, this is what lets other hosts see it


def _report(task: Task, outcome: Finding) -> bytes:
    spec, attempt, shares = task.spec, task.attempt, task.allocation.shares
    index = None if spec.array is None else attempt.index
    name = " ".join(spec.name.split()) + ("" if index is None else f"[{index}]")
    slots = ((share.host, share.amounts.get(SLOTS, 1)) for share in shares)
    hosts = " ".join(f"<{count}*{host}>" if count > 1 else f"<{host}>" for host, count in slots)
    began = outcome.started_at or outcome.finished_at or task.started_at
    ended = outcome.finished_at or began
    usage = {
        "CPU time": f"{(outcome.cpu_ms or 0) / 1000:.2f} sec.",
        "Max Memory": f"{-(-outcome.peak_memory // limits.MIB)} MB" if outcome.peak_memory else "-",
        "Total Requested Memory": f"{spec.needs[MEMORY] / limits.MIB:.2f} MB" if MEMORY in spec.needs else "-",
        "Run time": f"{round((ended - began) / 1000)} sec.",
    }
    ending = _ending(outcome)
    lines = [
        "",
        "-" * 60,
        f"Sender: LSF System <lsfadmin@{shares[0].host}>",
        f"Subject: Job {format_job(attempt.job, index)}: <{name}> {'Done' if ending == _DONE else 'Exited'}",
        "",
        f"Job <{name}> was submitted from host <{spec.handling and spec.handling.report}> by user <{spec.user}>.",
        f"Job was executed on host(s) {hosts}, in queue <{spec.queue}>, as user <{spec.user}>.",
        f"<{spec.cwd.decode(errors='backslashreplace')}> was used as the working directory.",
        f"Started at {time.ctime(began / 1000)}",
        f"Terminated at {time.ctime(ended / 1000)}",
        "",
        *filter(None, [_cause(outcome)]),
        ending,
        "",
        "Resource usage summary:",
        "",
        *(f"    {label + ' :':<45}{value}" for label, value in usage.items()),
        "",
        "The output (if any) is above this job summary.",
        "",
    ]
    return "".join(printable(line) + "\n" for line in lines).encode()


_DONE = "Successfully completed."


def _ending(outcome: Finding) -> str:
    if outcome.signal:
        return f"Exited with exit code {128 + outcome.signal}."
    if outcome.reason is Reason.LAUNCH:
        return "Exited with exit code 127."
    if outcome.exit_code is None:
        return "Exited"
    return f"Exited with exit code {outcome.exit_code}." if outcome.reason else _DONE


def _cause(outcome: Finding) -> str | None:
    match outcome.reason:
        case Reason.MEMORY:
            return "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."
        case Reason.TIMEOUT if outcome.detail.endswith(CPU_TIME):
            return "TERM_CPULIMIT: job killed after reaching LSF CPU usage limit."
        case Reason.TIMEOUT:
            return "TERM_RUNLIMIT: job killed after reaching LSF run time limit."
        case Reason.CANCELLED if outcome.preemption:
            return "TERM_PREEMPT: job killed after preemption."
        case Reason.CANCELLED:
            return "TERM_OWNER: job killed by owner."
        case Reason.LAUNCH:
            return f"The job could not be started: {outcome.detail}."
    return None
