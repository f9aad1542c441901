"""An attempt on several hosts. The end of any part stops the others, and the job moves on once all have ended.

It waits for them because a command often fails for a cause that only another host knows, and says later.
"""

from msgspec import structs

from xce.model.attempt import Finding, Part, Parts, Reason, Run, Standing, Status
from xce.model.host import Host
from xce.state import endings, lifecycle, restoration
from xce.state.cluster import State
from xce.state.effects import Effects, HoldingsChanged


def started(run: Run, parts: Parts, host: Host, out: Effects) -> None:
    """The first host holds the command back until the others are past their prologs."""
    if not parts.hosts[host.name].ready:
        parts.hosts[host.name].ready, host.faults = True, 0
        if parts.all_ready and not parts.ending:
            lifecycle.steer(run, out, run.allocation.host)


def came_back(state: State, run: Run, parts: Parts, host: str, out: Effects) -> None:
    """A host runs a part that the state had let go, or never knew."""
    with state.recharging(run):
        parts.hosts[host] = Part(ready=True)
    state.host_runs[host][run.attempt] = run
    out.append(HoldingsChanged(run.attempt))


def vacate(state: State, run: Run, host: str, out: Effects) -> None:
    """Frees what any run holds on that host."""
    if run.parts is None or len(run.parts.hosts) == 1:
        lifecycle.release(state, run, out)
        if run.parts:
            run.parts.hosts.clear()
        return
    with state.recharging(run):
        del run.parts.hosts[host]
    del state.host_runs[host][run.attempt]
    out.append(HoldingsChanged(run.attempt))


def ended(state: State, run: Run, parts: Parts, host: str, finding: Finding, source: str, out: Effects) -> None:
    """Call it, like `lost`, once the host is vacated."""
    parts.cpu_ms += finding.cpu_ms or 0
    parts.peak_memory = max(parts.peak_memory, finding.peak_memory or 0)
    if host == run.allocation.host:
        parts.outcome = finding
    elif finding.status is Status.LOST:
        parts.loss = parts.loss or f"{host} lost its part of the job"
    elif parts.mishap is None and (finding.reason is not Reason.CANCELLED or finding.preemption):
        parts.mishap = _mishap(host, finding)
    _wind_up(state, run, parts, source, out)


def _mishap(host: str, finding: Finding) -> Finding:
    if finding.reason is Reason.MEMORY:
        return structs.replace(finding, detail=f"on {host}, {finding.detail}")
    if finding.reason in (None, Reason.FAILED):
        return structs.replace(finding, reason=Reason.FAILED, detail=f"on {host}, its placeholder was killed")
    return finding


def lost(state: State, run: Run, parts: Parts, why: str, source: str, out: Effects) -> None:
    parts.loss = parts.loss or why
    _wind_up(state, run, parts, source, out)


def write_off(state: State, run: Run, parts: Parts, hosts: list[str], why: str, out: Effects) -> None:
    """The job waits no longer for these hosts. They stay charged."""
    for host in hosts:
        parts.hosts[host].written_off = True
    lost(state, run, parts, why, "", out)


def _wind_up(state: State, run: Run, parts: Parts, source: str, out: Effects) -> None:
    if not parts.ending:
        parts.ending = True
        lifecycle.steer(run, out)
        if cause := parts.mishap.detail if parts.mishap else parts.loss:
            lifecycle.note(state, state.jobs[run.attempt.job], run.attempt.index, "stopping", cause + source, out)
    if all(part.written_off for part in parts.hosts.values()):
        if parts.hosts:
            lifecycle.set_standing(state, run, Standing.GIVEN_UP, out)
        _move_on(state, run, parts, source, out)


def _move_on(state: State, run: Run, parts: Parts, source: str, out: Effects) -> None:
    job, outcome, mishap = state.jobs[run.attempt.job], parts.outcome, parts.mishap
    if outcome is None:
        if not (parts.unrecognized and restoration.hold_if_unaccounted_for(state, run, parts.loss + source, out)):
            lifecycle.abandon(state, run, parts.loss, source, out, may_have_started=parts.may_have_started)
        return
    outcome = structs.replace(outcome, cpu_ms=parts.cpu_ms or outcome.cpu_ms, peak_memory=parts.peak_memory or None)
    blameless = outcome.reason in (Reason.FAILED, Reason.CANCELLED) and run.stop is None and not outcome.preemption
    if blameless and mishap:
        outcome = structs.replace(
            outcome,
            reason=mishap.reason,
            detail=mishap.detail,
            host_fault=mishap.host_fault and outcome.started_at is None,
            preemption=mishap.preemption,
        )
    elif blameless and parts.loss:
        outcome = structs.replace(outcome, reason=Reason.LOST, detail=parts.loss)
        if outcome.started_at is None or lifecycle.may_run_again(job, run):
            lifecycle.keep_ending(state, job, run, outcome, out)
            lifecycle.requeue(state, job, run, parts.loss + source, out, outcome)
            return
    endings.conclude(state, job, run, outcome, source, out)
