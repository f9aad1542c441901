"""Judging what a host says of its attempts. Live updates and rejoin rounds both come through here."""

from msgspec import structs

from xce.model.attempt import Attempt, Finding, Reason, Run, Standing, Status, Stop
from xce.model.facts import Reported
from xce.model.host import Host
from xce.model.job import Job
from xce.state import adoption, lifecycle, preemption, restoration, retries
from xce.state.cluster import State
from xce.state.effects import Effects, HostChanged, JobEvent, Judged

FAULTS_THAT_CLOSE_A_HOST = 3
HOST_FAULTS_PER_ELEMENT = 10


def reported(state: State, fact: Reported, out: Effects) -> None:
    host = state.hosts.get(fact.host)
    if host is None:
        return
    source = f" (found by rejoin round {fact.round} of {host.name})" if fact.round else ""
    for finding in fact.findings:
        _judge(state, host, finding, source, out)
    if over := [finding.attempt for finding in fact.findings if finding.status is not Status.RUNNING]:
        out.append(Judged(host.name, over))


def _judge(state: State, host: Host, finding: Finding, source: str, out: Effects) -> None:
    run = state.runs.get(finding.attempt)
    if run is not None and run.allocation.host != host.name:
        return  # a worker speaks only for its own host
    if run is not None and finding.epilog_failure is not None:
        _epilog_failed(state, host, finding.attempt, finding.epilog_failure, out)
    if run is None or run.standing is not Standing.CURRENT:
        adopted = adoption.adopt(state, host, finding, run, source, out)
        if adopted is None:
            _stale(state, host, finding, run, source, out)
            return
        run = adopted

    job = state.jobs[run.attempt.job]
    if run.started_at is None and finding.started_at is not None:
        run.started_at = finding.started_at
        host.faults = 0
        detail = f"attempt {run.attempt.number} on {host.name}{source}"
        lifecycle.note(state, job, run.attempt.index, "started", detail, out, finding.started_at)
    if finding.status is Status.RUNNING:
        if finding.preemption:
            preemption.suspended(state, run, finding, source, out)
        # After a restore, the host may be obeying a preemption that the state has forgotten.
        if source and (run.steered or finding.preemption):
            lifecycle.steer(run, out)
        return

    lifecycle.release(state, run, out)
    rebooted = run.boot_id != host.info.boot_id
    if finding.status is Status.UNRECOGNIZED or (finding.status is Status.LOST and rebooted):
        doubt = _why_it_may_have_started(state, host, run)
        why = f"{host.name} {doubt or 'never received the dispatch'}"
        if finding.status is Status.LOST or not restoration.hold_if_unaccounted_for(state, run, why + source, out):
            lifecycle.abandon(state, run, why, source, out, may_have_started=doubt is not None)
    elif finding.host_fault:
        _host_fault(state, host, job, run, finding, source, out)
    else:
        _finished(state, job, run, finding, source, out)


def _epilog_failed(state: State, host: Host, attempt: Attempt, failure: str, out: Effects) -> None:
    """The host closes in the fact that frees the slots, so no job meets what the epilog should have cleared away."""
    out.append(JobEvent(attempt.job, attempt.index, state.now, "epilog", f"on {host.name}, {failure}"))
    if host.closed is None:
        host.closed = f"after job {attempt.job}, {failure}"
        out.append(HostChanged(host.name, f"closed: {host.closed}"))


def _why_it_may_have_started(state: State, host: Host, run: Run) -> str | None:
    """None if an attempt that its host does not know is sure never to have started."""
    if run.boot_id != host.info.boot_id:
        return "rebooted"
    if run.spool_id != host.info.spool_id:
        return "lost its spool"
    # The log that a restore threw away may have taken its outcome, and let the host forget it.
    if run.started_at is not None or run.attempt.generation < state.generation:
        return "no longer knows the attempt"
    return None


def _finished(state: State, job: Job, run: Run, finding: Finding, source: str, out: Effects) -> None:
    if finding.status is Status.LOST:
        finding = structs.replace(finding, reason=Reason.CANCELLED if run.stop is Stop.CANCEL else Reason.LOST)
    why = "as requested" if run.stop is Stop.REQUEUE else None
    if run.stop is None and finding.preemption:
        why = f"preempted {preemption.cause(run)}" if run.preemption else "preempted"
    elif run.stop is None:
        why = retries.grant(state, job, run, finding)
    if why is None:
        lifecycle.end(state, job, run, finding, source, out)
        return
    lifecycle.keep_ending(job, run, finding, out)
    lifecycle.requeue(state, job, run, why + source, out, finding)


def _host_fault(state: State, host: Host, job: Job, run: Run, finding: Finding, source: str, out: Effects) -> None:
    host.faults += 1
    if host.faults >= FAULTS_THAT_CLOSE_A_HOST and host.closed is None:
        host.closed = f"{host.faults} launches in a row failed: {finding.detail}"
        out.append(HostChanged(host.name, f"closed: {host.closed}"))
    if host.name not in job.faulty_hosts:
        job.faulty_hosts += (host.name,)
    index = run.attempt.index
    job.host_faults[index] = job.host_faults.get(index, 0) + 1
    if job.host_faults[index] >= HOST_FAULTS_PER_ELEMENT:
        lifecycle.end(state, job, run, finding, source, out)
    else:
        lifecycle.abandon(state, run, finding.detail, source, out, may_have_started=False)


def _stale(state: State, host: Host, finding: Finding, run: Run | None, source: str, out: Effects) -> None:
    """The attempt's job has moved on. Its outcome is ignored, and while it lives it is charged and told to die."""
    attempt = finding.attempt
    name = f"attempt {attempt.number} on {host.name}"
    if finding.status is not Status.RUNNING:
        if run is not None:
            lifecycle.release(state, run, out)
            detail = f"{name} is over, and its outcome is ignored: {finding.describe() or finding.status}{source}"
            out.append(JobEvent(attempt.job, attempt.index, state.now, "released", detail))
        return
    if run is None and not finding.extra:
        return  # a repeat of a start that has since ended
    if run is None or run.standing is not Standing.STALE:
        if run is None:
            run = adoption.run_of(state, host, finding)
            state.add_run(run)
        lifecycle.set_standing(state, run, Standing.STALE, out)
        out.append(
            JobEvent(attempt.job, attempt.index, state.now, "stale", f"{name} still runs, and is being killed{source}")
        )
    lifecycle.steer(run, out)
