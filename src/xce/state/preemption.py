"""A running attempt makes way for another job, and comes back. Only its host's word frees what it holds."""

from xce.model.attempt import Finding, Run, Standing
from xce.model.config import Queue
from xce.model.facts import Preempt, Resume
from xce.model.host import Contact
from xce.model.resources import fits, fits_again, part_of
from xce.state import lifecycle
from xce.state.cluster import State
from xce.state.effects import Effects, HoldingsChanged, OrderJudged


def is_in_contact(state: State, run: Run) -> bool:
    return all(state.hosts[host].contact is Contact.READY for host in run.hosts)


def is_steerable(state: State, run: Run) -> bool:
    return run.standing is Standing.CURRENT and not run.is_stopping and is_in_contact(state, run)


def preempt(state: State, fact: Preempt, out: Effects) -> None:
    out.append(OrderJudged(fact))
    run = state.runs.get(fact.attempt)
    if run is None or run.preemption or not is_steerable(state, run) or fact.number != run.preemptions + 1:
        return
    job = state.jobs[fact.attempt.job]
    if fact.how == "requeue" and not job.spec.can_be_requeued:
        return
    queue = state.config.queues.get((run.spec or job.spec).queue, Queue())
    run.preemptions = fact.number
    run.preemption = queue.preemption(fact.number, fact.how, fact.for_job, state.config.releasable)
    lifecycle.steer(run, out)
    lifecycle.note(state, job, fact.attempt.index, "preempting", f"to {fact.how} it {cause(run)}", out)


def cause(run: Run) -> str:
    for_job = run.preemption and run.preemption.for_job
    return f"for job {for_job}" if for_job else "while its run window is closed"


def suspended(state: State, run: Run, host: str, finding: Finding, source: str, out: Effects) -> None:
    """The host says that a preemption has suspended the attempt. One that is over since may still be reported."""
    preemption = run.preemption
    if run.parts:
        run.parts.hosts[host].obeyed = finding.preemption
        if any(part.obeyed != finding.preemption for part in run.parts.hosts.values()):
            return
    if preemption and preemption.number == finding.preemption and preemption.how == "suspend" and not run.yielded:
        with state.recharging(run):
            run.yielded = True
        lifecycle.time_pause(state, run)
        out.append(HoldingsChanged(run.attempt))
        lifecycle.note(state, state.jobs[run.attempt.job], run.attempt.index, "suspended", cause(run) + source, out)


def resume(state: State, fact: Resume, out: Effects) -> None:
    out.append(OrderJudged(fact))
    run = state.runs.get(fact.attempt)
    if run is None or not run.yielded or not run.preemption or run.preemption.number != fact.number:
        return
    freed = part_of(run.remaining, run.preemption.frees)
    has_room = fits(freed.shared, state.shared_capacity, state.shared_used) and all(
        fits_again(share.amounts, state.hosts[share.host].info.capacity, state.host_used[share.host])
        for share in freed.shares
    )
    if has_room and is_steerable(state, run):
        run.yielded_for = run.yielded_by(state.now)
        with state.recharging(run):
            run.yielded, run.preemption = False, None
        lifecycle.time_pause(state, run)
        lifecycle.steer(run, out)
        detail = "its preemption is over" + ", but its own suspension is not" * run.suspended
        lifecycle.note(state, state.jobs[run.attempt.job], run.attempt.index, "resumed", detail, out)
