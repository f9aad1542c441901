"""Cancel, hold, suspend, requeue and the like. On a running attempt they commit an intent for its host."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

from xce.model.attempt import Reason, Run, Standing, Stop
from xce.model.conditions import Known
from xce.model.facts import Action, Answer, Controlled, Result, Target
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.state import lifecycle, parts
from xce.state.cluster import State
from xce.state.effects import Effects, EventName, Signalled

_EVERYTHING = IndexSet([0, 1 << 40], 1 << 40)


@dataclass(slots=True)
class _Order:
    """One action on the chosen elements of one job."""

    state: State
    fact: Controlled
    job: Job
    chosen: IndexSet
    out: Effects

    def runs(self) -> list[Run]:
        return [self.state.runs[attempt] for index, attempt in self.job.running.items() if index in self.chosen]

    def note(self, indices: IndexSet, event: EventName, detail: str = "") -> None:
        lifecycle.note_many(self.state, self.job, indices, event, f"{detail}by {self.fact.user}", self.out)

    def steer(self, runs: list[Run], event: EventName) -> None:
        for run in runs:
            lifecycle.steer(run, self.out)
        self.note(IndexSet.of(run.attempt.index for run in runs), event)

    def refuse(self, problem: str, cause: str) -> Result:
        """`problem` is said unless all the chosen elements have ended."""
        live = self.runs() or self.chosen & self.job.pending or self.chosen & self.job.held
        return Result(self.job.id, problem=problem, cause=cause) if live else _has_ended(self.job.id)


def _has_ended(job: int) -> Result:
    return Result(job, problem="has already ended", cause="ended")


def controlled(state: State, fact: Controlled, out: Effects) -> Answer:
    for job in fact.recalled:
        if job.id not in state.jobs:
            state.add_job(deepcopy(job), fact.blobs)
    return Answer(state.now, tuple(_control(state, fact, target, out) for target in fact.targets))


def hosts_to_act(state: State, job: Job, changed: int, runs: list[Run]) -> Result:
    hosts = tuple(sorted({host for run in runs for host in run.hosts}))
    return Result(job.id, changed, hosts, tuple(name for name in hosts if not state.hosts[name].connected))


def _control(state: State, fact: Controlled, target: Target, out: Effects) -> Result:
    job = state.jobs.get(target.job)
    if job is None:
        return _has_ended(target.job)
    chosen = _EVERYTHING if target.indices is None else target.indices
    if fact.states:
        chosen &= state.elements_in(job, fact.states)
        if not chosen:
            return Result(
                job.id, problem=f"is not {' or '.join(fact.states)}", cause="other" if job.unended else "ended"
            )
    result = _ACTIONS[fact.action](_Order(state, fact, job, chosen, out))
    lifecycle.settle(state, job, out)
    return result


def _cancel(order: _Order) -> Result:
    state, job, why = order.state, order.job, f"cancelled by {order.fact.user}"
    waiting, runs = order.chosen & (job.pending | job.held), order.runs()
    if not waiting and not runs:
        return _has_ended(job.id)
    lifecycle.drop(state, job, waiting, Reason.CANCELLED, why, order.out, by=order.fact.user)
    fresh = [run for run in runs if run.stop is not Stop.CANCEL]
    for run in fresh:
        run.stop, run.by, run.as_done = Stop.CANCEL, order.fact.user, order.fact.as_done
    order.steer(fresh, "cancelling")
    if order.fact.action is Action.FORCE_CANCEL:
        for run in runs:
            detail = f"{why}, without waiting for {', '.join(run.hosts)}"
            if run.parts:
                parts.write_off(state, run, run.parts, run.hosts, detail, order.out)
            else:
                lifecycle.set_standing(state, run, Standing.GIVEN_UP, order.out)
                lifecycle.abandon(state, run, detail, "", order.out, may_have_started=True)
    return hosts_to_act(state, job, len(waiting) + len(runs), runs)


def _hold(order: _Order) -> Result:
    job = order.job
    moved = order.chosen & job.pending
    if not moved and not order.chosen & job.held:
        return order.refuse("is running; `xce suspend` pauses a running job", "not_pending")
    job.pending -= moved
    job.held |= moved
    order.note(moved, "held")
    return Result(job.id, len(moved))


def _release(order: _Order) -> Result:
    job = order.job
    moved = order.chosen & job.held
    if not moved:
        return order.refuse("is not held", "not_held")
    job.held -= moved
    job.pending |= moved
    job.released_at = order.state.now
    order.note(moved, "released")
    return Result(job.id, len(moved))


def _suspend_or_resume(order: _Order) -> Result:
    suspend = order.fact.action is Action.SUSPEND
    runs = [run for run in order.runs() if run.stop is None]
    changed = [run for run in runs if run.suspended != suspend]
    if suspend and not runs:
        return order.refuse("is not running; `xce hold` keeps a pending job from starting", "not_running")
    if not suspend and not changed:
        preempted = any(run.preemption for run in runs)
        return order.refuse("is preempted, and resumes by itself" if preempted else "is not suspended", "not_suspended")
    for run in changed:
        run.suspended, run.by = suspend, order.fact.user if suspend else None
        lifecycle.time_pause(order.state, run)
    order.steer(changed, "suspended" if suspend else "resumed")
    return hosts_to_act(order.state, order.job, len(changed), changed)


def _signal(order: _Order) -> Result:
    runs = order.runs()
    if not runs:
        return order.refuse("is not running", "not_running")
    # A signal is not an intent: one that came hours late could do harm.
    result = hosts_to_act(order.state, order.job, len(runs), runs)
    if result.unreachable:
        return order.refuse(f"cannot be signalled while {result.unreachable[0]} is out of contact", "unreachable")
    order.out += (Signalled(run, order.fact.signal, order.fact.scope) for run in runs)
    order.note(IndexSet.of(run.attempt.index for run in runs), "signalled", f"signal {order.fact.signal} ")
    return result


def _requeue(order: _Order) -> Result:
    state, job = order.state, order.job
    only_failed = order.fact.action is Action.REQUEUE_FAILED
    ended = order.chosen & (job.failed if only_failed else job.failed | job.done)
    ended -= job.failed_by_partners
    runs = [] if only_failed else [run for run in order.runs() if run.stop is not Stop.CANCEL]
    if problem := _requeue_objection(order, bool(ended or runs)):
        cause = "no_rerun" if not job.spec.rerun else "not_running" if job.unended else "ended"
        return Result(job.id, problem=problem, cause=cause)
    for run in runs:
        run.stop = Stop.REQUEUE
    order.steer(runs, "requeueing")
    job.failures = 0
    if ended:
        job.done -= ended
        job.failed -= ended
        job.pending |= ended
        if job.exit_codes:
            job.exit_codes = {code: rest for code, its in job.exit_codes.items() if (rest := its - ended)} or None
        if job.post_failed:
            job.post_failed = (job.post_failed - ended) or None
        for dropped in job.dropped:
            dropped.indices -= ended
        job.dropped = tuple(dropped for dropped in job.dropped if dropped.indices)
        job.released_at = state.now
        lifecycle.reopen(state, job)
        order.note(ended, "requeued")
    return hosts_to_act(state, job, len(ended) + len(runs), runs)


def _requeue_objection(order: _Order, found_any: bool) -> str | None:
    job = order.job
    if not job.spec.rerun:
        return "cannot be requeued: it has --no-rerun"
    if isinstance(job.waiting_on, Known) and job.failed:
        return f"cannot be requeued: {job.waiting_on.because}. Submit it again"
    if job.spec.queue not in order.state.config.queues:
        return f"cannot be requeued: its queue '{job.spec.queue}' is gone"
    if lifecycle.is_overdue(order.state, job):
        return "cannot be requeued: its deadline has passed"
    if found_any:
        return None
    if order.chosen & job.failed_by_partners & job.failed:
        return "cannot be requeued: its dependency was not met. Submit it again"
    if order.chosen & job.cancelled or any(run.stop is Stop.CANCEL for run in order.runs()):
        return "was cancelled, and a cancelled job never runs again. Submit it again"
    return "has nothing that failed" if order.fact.action is Action.REQUEUE_FAILED else "has not started"


_ACTIONS: dict[Action, Callable[[_Order], Result]] = {
    Action.CANCEL: _cancel,
    Action.FORCE_CANCEL: _cancel,
    Action.HOLD: _hold,
    Action.RELEASE: _release,
    Action.SUSPEND: _suspend_or_resume,
    Action.RESUME: _suspend_or_resume,
    Action.SIGNAL: _signal,
    Action.REQUEUE: _requeue,
    Action.REQUEUE_FAILED: _requeue,
}
