"""What becomes of a job once its current attempt has an outcome."""

from msgspec import structs

from xce.model.attempt import Finding, Reason, Run, Status, Stop
from xce.model.host import Host
from xce.model.job import Job
from xce.state import lifecycle, preemption, retries
from xce.state.cluster import State
from xce.state.effects import Effects, HostChanged

FAULTS_THAT_CLOSE_A_HOST = 3
HOST_FAULTS_PER_ELEMENT = 10


def conclude(state: State, job: Job, run: Run, outcome: Finding, source: str, out: Effects) -> None:
    (_try_elsewhere if outcome.host_fault else _finished)(state, job, run, outcome, source, out)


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
    lifecycle.keep_ending(state, job, run, finding, out)
    lifecycle.requeue(state, job, run, why + source, out, finding)


def blame(host: Host, job: Job, finding: Finding, out: Effects) -> None:
    host.faults += host.disk_fault is None  # that closes it already, and only for as long as it lasts
    if host.faults >= FAULTS_THAT_CLOSE_A_HOST and host.closed is None:
        host.closed = f"{host.faults} launches in a row failed: {finding.detail}"
        out.append(HostChanged(host.name, f"closed: {host.closed}"))
    if host.name not in job.faulty_hosts:
        job.faulty_hosts += (host.name,)


def _try_elsewhere(state: State, job: Job, run: Run, finding: Finding, source: str, out: Effects) -> None:
    index = run.attempt.index
    job.host_faults[index] = job.host_faults.get(index, 0) + 1
    if job.host_faults[index] >= HOST_FAULTS_PER_ELEMENT:
        lifecycle.end(state, job, run, finding, source, out)
    else:
        lifecycle.abandon(state, run, finding.detail, source, out, may_have_started=False)
