"""Taking an attempt that the state did not expect as its job's current one."""

from msgspec import structs

from xce.model.attempt import Finding, Part, Parts, Reason, Run, Standing, Status, Stop
from xce.model.host import Host
from xce.model.job import Job
from xce.model.resources import Allocation, Share
from xce.state import lifecycle
from xce.state.cluster import State
from xce.state.effects import Effects

_ADOPTABLE = (Status.RUNNING, Status.FINISHED_OK, Status.FINISHED_FAIL)


def adopt(state: State, host: Host, finding: Finding, run: Run | None, source: str, out: Effects) -> Run | None:
    """Returns the attempt's run, now current, or None if it is stale. Capacity is no ground for refusing."""
    if finding.status not in _ADOPTABLE or finding.host_fault or finding.reason is Reason.CANCELLED:
        return None
    if _is_a_mere_part(host, finding, run) or (finding.attempt, host.name) in state.ignored_outcomes:
        return None
    if run is None:
        job = _job_from_before_restore(state, finding, out)
        if job is None:
            return None
        run = run_of(state, host, finding)
        state.add_run(run)
    elif _still_wanted(state, run):
        job = state.jobs[run.attempt.job]
    else:
        return None

    index = run.attempt.index
    if older := job.running.get(index):
        lifecycle.set_standing(state, state.runs[older], Standing.STALE, out)
        lifecycle.steer(state.runs[older], out)
    lifecycle.set_standing(state, run, Standing.CURRENT, out)
    lifecycle.reopen(state, job)
    lifecycle.begin(job, run)
    lifecycle.note(state, job, index, "adopted", f"attempt {run.attempt.number} on {host.name}{source}", out)
    return run


def _is_a_mere_part(host: Host, finding: Finding, run: Run | None) -> bool:
    """Of an attempt on several hosts only a success is adopted, since no one host can say that it is still whole."""
    if run is not None:
        return run.parts is not None
    given = finding.allocation
    if given is None or len(given.shares) < 2:
        return False
    return given.host != host.name or finding.status is not Status.FINISHED_OK


def run_of(state: State, host: Host, finding: Finding) -> Run:
    """The record of an attempt that only its host knows. If that has no allocation, none is invented."""
    given = finding.allocation
    if given is None or host.name not in given.hosts:
        allocation = Allocation((Share(host.name, {}),))
    else:
        allocation = Allocation(tuple({share.host: share for share in given.shares}.values()), given.shared)
    info, began = host.info, finding.started_at or state.now
    run = Run(finding.attempt, allocation, finding.spec, info.boot_id, info.spool_id, dispatched_at=began)
    run.preemptions = finding.preemption
    if len(allocation.shares) > 1:
        run.parts = Parts({host.name: Part(ready=True)}, ending=True)  # each other host must speak for itself
    return run


def _still_wanted(state: State, run: Run) -> bool:
    """Given up after `lost_after`, and its job has done nothing but wait since."""
    job, index = state.jobs.get(run.attempt.job), run.attempt.index
    return (
        run.standing is Standing.GIVEN_UP
        and run.stop is None
        and job is not None
        and (index in job.pending or index in job.held)
        and job.last_attempt(index) == run.attempt
    )


def _job_from_before_restore(state: State, finding: Finding, out: Effects) -> Job | None:
    attempt = finding.attempt
    if attempt.generation >= state.generation:
        return None
    job = state.jobs.get(attempt.job)
    if job is None:
        if attempt.job not in state.skipped_jobs or finding.spec is None:
            return None
        # Its command and environment were lost with the log, so it cannot run again.
        spec = structs.replace(finding.spec, rerun=False, retries=0, requeue_on=(), after=None)
        job = Job(attempt.job, spec, finding.started_at or state.now, attempt.generation)
        state.add_job(job, {})
        lifecycle.note(state, job, None, "submitted", f"by {spec.user}, after the backup that was restored", out)
        return job
    last, current = job.last_attempt(attempt.index), job.running.get(attempt.index)
    if job.has_ended(attempt.index) or (last is not None and attempt <= last):
        return None
    if current is not None:
        cancelled = state.runs[current].stop is Stop.CANCEL  # which comes too late for a success
        return None if cancelled and finding.status is not Status.FINISHED_OK else job
    waiting = attempt.index in job.pending or attempt.index in job.held
    return job if waiting or job.id in state.skipped_jobs else None
