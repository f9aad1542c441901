"""Judging what a host says of its attempts. Live updates and rejoin rounds both come through here."""

from xce.model.attempt import Attempt, Finding, Run, Standing, Status
from xce.model.facts import Reported
from xce.model.host import Host
from xce.state import adoption, clocks, durations, endings, lifecycle, parts, preemption, restoration
from xce.state.cluster import State
from xce.state.effects import Effects, HostChanged, JobEvent, Judged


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
    if run is not None and not _speaks_for(state, host, run, finding, out):
        return
    finding = clocks.aligned(finding, run, state.now)
    if run is not None and finding.epilog_failure is not None:
        _epilog_failed(state, host, finding.attempt, finding.epilog_failure, out)
    if run is None or run.standing is not Standing.CURRENT:
        adopted = adoption.adopt(state, host, finding, run, source, out)
        if adopted is None:
            _stale(state, host, finding, run, source, out)
            return
        run = adopted

    job, first = state.jobs[run.attempt.job], host.name == run.allocation.host
    if first and run.started_at is None and finding.started_at is not None:
        run.started_at = finding.started_at
        job.last_start = max(job.last_start, min(finding.started_at, state.now))
        host.faults = 0
        durations.begin(state, run)
        detail = f"attempt {run.attempt.number} on {host.name}{source}"
        lifecycle.note(state, job, run.attempt.index, "started", detail, out, finding.started_at)
    if finding.status is Status.RUNNING:
        _running(state, host, run, finding, source, out)
        return

    parts.vacate(state, run, host.name, out)
    rebooted = first and run.boot_id != host.info.boot_id
    if finding.status is Status.UNRECOGNIZED or (finding.status is Status.LOST and rebooted):
        _gone(state, host, run, finding, source, out)
        return
    if finding.host_fault:
        endings.blame(host, job, finding, out)
    if run.parts:
        parts.ended(state, run, run.parts, host.name, finding, source, out)
    else:
        endings.conclude(state, job, run, finding, source, out)


def _speaks_for(state: State, host: Host, run: Run, finding: Finding, out: Effects) -> bool:
    """A worker speaks only for its own host."""
    if run.attempt in state.host_runs[host.name]:
        return True
    if run.parts and finding.extra and finding.status is Status.RUNNING and host.name in run.allocation.hosts:
        parts.came_back(state, run, run.parts, host.name, out)
        return True
    return False


def _running(state: State, host: Host, run: Run, finding: Finding, source: str, out: Effects) -> None:
    if run.parts:
        run.parts.hosts[host.name].written_off = False
        if finding.started_at is not None:
            parts.started(run, run.parts, host, out)
    if finding.preemption:
        preemption.suspended(state, run, host.name, finding, source, out)
    # After a restore, the host may be obeying a suspension that the state has forgotten.
    if source and (run.steered or finding.preemption or run.attempt.generation < state.generation):
        lifecycle.steer(run, out, host.name)


def _gone(state: State, host: Host, run: Run, finding: Finding, source: str, out: Effects) -> None:
    """The host has no outcome to give."""
    if run.parts and host.name != run.allocation.host:
        parts.lost(state, run, run.parts, f"{host.name} does not have its part of the job", source, out)
        return
    doubt, unrecognized = _why_it_may_have_started(state, host, run), finding.status is Status.UNRECOGNIZED
    why = f"{host.name} {doubt or 'never received the dispatch'}"
    if run.parts:
        run.parts.unrecognized, run.parts.may_have_started = unrecognized, doubt is not None
        parts.lost(state, run, run.parts, why, source, out)
    elif not (unrecognized and restoration.hold_if_unaccounted_for(state, run, why + source, out)):
        lifecycle.abandon(state, run, why, source, out, may_have_started=doubt is not None)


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


def _stale(state: State, host: Host, finding: Finding, run: Run | None, source: str, out: Effects) -> None:
    """The attempt's job has moved on. Its outcome is ignored, and while it lives it is charged and told to die."""
    attempt = finding.attempt
    name = f"attempt {attempt.number} on {host.name}"
    if finding.status is not Status.RUNNING:
        if run is not None:
            parts.vacate(state, run, host.name, out)
            if attempt.generation < state.generation:  # if it came again, it would pass for one that the backup lacks
                state.ignored_outcomes.add((attempt, host.name))
            detail = f"{name} is over, and its outcome is ignored: {finding.describe() or finding.status}{source}"
            out.append(JobEvent(attempt.job, attempt.index, state.now, "freed", detail))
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
    lifecycle.steer(run, out, host.name)
