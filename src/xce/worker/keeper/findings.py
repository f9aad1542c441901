"""What the keeper says of an attempt: that it runs, or how it ended."""

from msgspec import structs

from xce.model.attempt import Finding, Reason, Status
from xce.model.units import format_size
from xce.worker.keeper.observations import Exit
from xce.worker.keeper.records import Task

PREEMPTED = "preempted"
NEVER_STARTED = "its keeper or launcher died before it could start"


def finding_of(task: Task) -> Finding:
    started_at = None if task.in_prolog else task.started_at
    obeyed = task.preemption.number if task.preemption and task.yielded else 0
    return task.outcome or Finding(task.attempt, Status.RUNNING, started_at, reason=task.stop_reason, preemption=obeyed)


def outcome_of(task: Task, end: Exit, cpu_ms: int, peak_memory: int) -> Finding:
    """The last two are what sampling has shown."""
    # From the monotonic clock, so that a step of the wall clock cannot make a run time wrong.
    finished_at = task.started_at + max(round((end.at - task.began) * 1000), 0)
    if end.problem is not None:
        return Finding(
            task.attempt,
            Status.FINISHED_FAIL,
            None,
            finished_at,
            reason=Reason.LAUNCH,
            detail=end.problem,
            host_fault=end.host_fault,
        )
    reason, detail, preemption = None, "", _requeued_by(task, end.at)
    if task.placeholder and end.out_of_memory:  # a task was killed, and that may be why the job was stopped
        reason, detail, preemption = Reason.MEMORY, over_memory(task), 0
    elif task.stop_reason is not None and task.stopped <= end.at:  # or else it ended by itself first
        reason, detail = task.stop_reason, task.stop_detail
    elif preemption:
        reason, detail = Reason.CANCELLED, PREEMPTED
    elif end.out_of_memory:
        reason, detail = Reason.MEMORY, over_memory(task)
    elif end.code is None and end.signal is None:
        reason, detail = Reason.LOST, "the processes that watched it were killed, so its exit status is unknown"
    elif end.code != 0:
        reason = Reason.FAILED
    return Finding(
        task.attempt,
        {None: Status.FINISHED_OK, Reason.LOST: Status.LOST}.get(reason, Status.FINISHED_FAIL),
        task.started_at,
        finished_at,
        end.code,
        end.signal,
        reason,
        detail,
        cpu_ms=(cpu_ms or None) if end.cpu_ms is None else max(end.cpu_ms, cpu_ms),
        peak_memory=max(end.peak_memory or 0, peak_memory) or None,
        preemption=preemption,
        post_failed=end.post_failed,
    )


def never_started(task: Task, problem: str, at: int) -> Finding:
    """The outcome of an attempt that did not get past its prolog."""
    failed = Finding(task.attempt, Status.FINISHED_FAIL, None, at)
    if task.stop_reason is not None:
        when = "during the prolog" if len(task.allocation.shares) == 1 else "before its hosts were ready"
        detail, preemption = f"{task.stop_detail}, {when}", _requeued_by(task, task.stopped)
        return structs.replace(failed, reason=task.stop_reason, detail=detail, preemption=preemption)
    return structs.replace(failed, reason=Reason.LAUNCH, detail=problem, host_fault=True)


def over_memory(task: Task) -> str:
    return f"it went over its limit of {format_size(task.spec.memory_limit or 0)} of memory"


def _requeued_by(task: Task, at: float) -> int:
    """Whatever a job does once it is warned, it runs again: it may have saved its work and exited with 0."""
    preemption = task.preemption
    if (
        preemption
        and preemption.how == "requeue"
        and task.warned <= at
        and task.stop_reason in (None, Reason.CANCELLED)
    ):
        return preemption.number
    return 0
