"""The account of an attempt: when it became ready, and how long it held what."""

from xce.model.attempt import Finding, Reason, Run, Stop
from xce.model.job import Job
from xce.model.past import Outcome, Stint

_OUTCOMES: dict[Reason | None, Outcome] = {None: "done", Reason.CANCELLED: "cancelled", Reason.LOST: "lost"}


def ended(job: Job, run: Run, finding: Finding | None, now: int) -> Stint:
    """Without a finding, nobody saw the attempt exit."""
    if finding is None:
        return _stint(job, run, now, "lost", None, None)
    outcome = _OUTCOMES.get(finding.reason, "failed")
    if run.stop is Stop.REQUEUE:
        outcome = "requeued"
    elif run.stop is None and finding.preemption:
        outcome = "preempted"
    elif finding.host_fault:
        outcome = "lost"
    if finding.started_at is not None and finding.finished_at is not None:
        # The news may have waited for a controller, and the host's clock may be slow.
        now = min(now, max(finding.finished_at, run.dispatched_at + finding.finished_at - finding.started_at))
    return _stint(job, run, now, outcome, finding.cpu_ms, finding.peak_memory)


def so_far(job: Job, run: Run, now: int, cpu_ms: int | None = None, peak_memory: int | None = None) -> Stint:
    return _stint(job, run, now, "running", cpu_ms, peak_memory)


def _stint(job: Job, run: Run, end: int, outcome: Outcome, cpu_ms: int | None, peak_memory: int | None) -> Stint:
    spec, began, end = run.spec or job.spec, run.dispatched_at, max(end, run.dispatched_at)
    released = ready = min(job.submitted_at, began)
    # A time after the dispatch concerns other elements.
    for at in (job.released_at, spec.begin or 0):
        released = ready = at if released < at <= began else released
    for at in (job.dependency_met_at, job.requeued_at.get(run.attempt.index, 0)):
        ready = at if ready < at <= began else ready
    paused = run.paused_by(end)
    whose = spec.user, spec.project, spec.queue
    return Stint(run.attempt, *whose, run.allocation, released, ready, began, end, paused, outcome, cpu_ms, peak_memory)
