"""The account of an attempt: when it became ready, and how long it held what."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from xce.model.attempt import Attempt, Finding, Reason, Run, Standing, Stop
from xce.model.job import Job
from xce.model.past import Outcome, Stint
from xce.state.cluster import State

_OUTCOMES: dict[Reason | None, Outcome] = {None: "done", Reason.CANCELLED: "cancelled", Reason.LOST: "lost"}


class Reading(Protocol):
    """A host's latest word on what an attempt has used."""

    @property
    def cpu_ms(self) -> int: ...

    @property
    def peak_memory(self) -> int: ...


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
        now = min(now, finding.finished_at)  # the news may have waited for a controller
    return _stint(job, run, now, outcome, finding.cpu_ms, finding.peak_memory)


def so_far(state: State, attempts: Iterable[Attempt], now: int, readings: Mapping[Attempt, Reading]) -> list[Stint]:
    """Of those attempts that are still their jobs' current ones."""
    found = []
    for run in filter(None, map(state.runs.get, attempts)):
        if run.standing is Standing.CURRENT:
            reading = readings.get(run.attempt)
            used = (reading.cpu_ms, reading.peak_memory) if reading else (None, None)
            found.append(_stint(state.jobs[run.attempt.job], run, now, "running", *used))
    return found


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
