"""The moves of an element between its job's sets, and what follows from an end."""

from msgspec import structs

from xce.model.attempt import Ending, Finding, Reason, Run, Standing, Status, Stop
from xce.model.conditions import After, Condition, Known, simplify
from xce.model.indices import IndexSet
from xce.model.job import Dropped, Job
from xce.model.spec import output_paths
from xce.state import stints
from xce.state.cluster import State
from xce.state.effects import AttemptEnded, Effects, HoldingsChanged, JobEnded, JobEvent, Steered, StintEnded


def note(
    state: State, job: Job, index: int | None, event: str, detail: str, out: Effects, at: int | None = None
) -> None:
    out.append(JobEvent(job.id, index, at or state.now, event, detail))


def note_many(state: State, job: Job, indices: IndexSet, event: str, detail: str, out: Effects) -> None:
    if len(indices) == 1:
        note(state, job, indices.bounds[0], event, detail, out)
    elif indices:
        note(state, job, None, event, f"elements {indices}: {detail}", out)


def begin(job: Job, run: Run) -> None:
    """Makes `run` the current attempt of its element."""
    attempt, index = run.attempt, run.attempt.index
    job.pending.discard(index)
    job.held.discard(index)
    job.running[index] = attempt
    job.dispatched.add(index)
    if attempt.number > 1 or attempt.generation != job.generation:
        job.later_attempts[index] = attempt


def steer(run: Run, out: Effects, host: str | None = None) -> None:
    run.steered = True
    out.append(Steered(run, host))


def release(state: State, run: Run, out: Effects) -> None:
    state.remove_run(run)
    out.append(HoldingsChanged(run.attempt))


def set_standing(state: State, run: Run, standing: Standing, out: Effects) -> None:
    with state.recharging(run):
        run.standing = standing
    out.append(HoldingsChanged(run.attempt))


def time_pause(state: State, run: Run) -> None:
    """Call it when the run may have stopped or gone on: a pause puts off its expected end."""
    if run.suspended or run.yielded:
        run.paused_since = state.now if run.paused_since is None else run.paused_since
    elif run.paused_since is not None:
        run.paused_for, run.paused_since = run.paused_for + max(state.now - run.paused_since, 0), None


def keep_ending(job: Job, run: Run, finding: Finding, out: Effects) -> None:
    outputs = output_paths(run.spec or job.spec, job.id, run.attempt.index, run.allocation.host)
    if finding.extra:
        finding = structs.replace(finding, extra=False, spec=None, allocation=None)
    out.append(AttemptEnded(Ending(finding, run.allocation.hosts, outputs)))


def end(state: State, job: Job, run: Run, finding: Finding, source: str, out: Effects) -> None:
    """The element's final outcome is that of its current attempt."""
    index = run.attempt.index
    out.append(StintEnded(stints.ended(job, run, finding, state.now)))
    del job.running[index]
    job.requeued_at.pop(index, None)
    job.retries_used.pop(index, None)
    job.host_faults.pop(index, None)
    job.free_requeues.pop(index, None)
    if finding.reason is None:
        job.done.add(index)
        job.memory.pop(index, None)
    elif run.stop is Stop.CANCEL or finding.reason is Reason.CANCELLED:
        job.cancelled.add(index)
    else:
        job.failed.add(index)
        job.failures += 1
    keep_ending(job, run, finding, out)
    verdict = f"EXIT {finding.reason}" if finding.reason else "DONE"
    note(state, job, index, "ended", f"{verdict}: {finding.describe()}{source}", out, finding.finished_at)
    settle(state, job, out)


def end_unobserved(state: State, job: Job, run: Run, reason: Reason, why: str, source: str, out: Effects) -> None:
    """Ends the element though nobody saw its attempt exit, so it has no exit code."""
    finding = Finding(run.attempt, Status.LOST, run.started_at, state.now, reason=reason, detail=why)
    end(state, job, run, finding, source, out)


def requeue(state: State, job: Job, run: Run, why: str, out: Effects, finding: Finding | None = None) -> None:
    index = run.attempt.index
    out.append(StintEnded(stints.ended(job, run, finding, state.now)))
    del job.running[index]
    job.requeued_at[index] = state.now
    job.pending.add(index)
    note(state, job, index, "requeued", why, out)
    settle(state, job, out)


def abandon(state: State, run: Run, why: str, source: str, out: Effects, *, may_have_started: bool) -> None:
    """The job moves on from a current attempt that will give no outcome."""
    job = state.jobs[run.attempt.job]
    if run.stop is Stop.CANCEL:
        end_unobserved(state, job, run, Reason.CANCELLED, why, source, out)
    elif may_have_started and not may_run_again(job, run):
        end_unobserved(state, job, run, Reason.LOST, why, source, out)
    else:
        requeue(state, job, run, why + source, out)


def may_run_again(job: Job, run: Run) -> bool:
    return job.spec.reruns_when_lost or run.stop is Stop.REQUEUE


def gives_up_on(state: State, run: Run, host: str) -> bool:
    """Whether `lost_after` of silence from that host lets the job move on."""
    if run.standing is not Standing.CURRENT:
        return False
    rerunnable, parts = may_run_again(state.jobs[run.attempt.job], run), run.parts
    if parts is None:
        return rerunnable
    return not parts.hosts[host].written_off and (rerunnable or run.allocation.host not in parts.hosts)


def drop(
    state: State, job: Job, indices: IndexSet, reason: Reason, why: str, out: Effects, *, by_user: bool = False
) -> None:
    """Ends elements that are waiting. The caller settles the job."""
    if not indices:
        return
    job.pending -= indices
    job.held -= indices
    if by_user:
        job.cancelled |= indices
    else:
        job.failed |= indices
    job.dropped += (Dropped(indices, reason, why, state.now),)
    note_many(state, job, indices, "ended", f"EXIT {reason}: {why}", out)


def wait_on(state: State, job: Job, condition: Condition | None, out: Effects) -> None:
    """Sets what is left of the job's dependency. The caller settles the job."""

    def judge(leaf: After) -> After | Known:
        return state.jobs[leaf.job].judge(leaf)

    state.unwatch(job)
    job.waiting_on = left = None if condition is None else simplify(condition, judge)
    state.watch(job)
    if isinstance(left, Known) and left.met:
        job.waiting_on, job.dependency_met_at = None, state.now
        note(state, job, None, "ready", f"its dependency is met: {left.because}", out)


def settle(state: State, job: Job, out: Effects) -> None:
    """Draws the consequences of a change for the job itself. Its dependants hear of it from `tell_dependants`."""
    if isinstance(job.waiting_on, Known):  # it cannot be met. An adopted element may come back to wait long after.
        drop(state, job, job.pending | job.held, Reason.DEPENDENCY, job.waiting_on.because, out)
    limit = job.spec.max_failures
    if limit is not None and job.failures >= limit and (job.pending or job.held):
        why = f"the array stopped at its limit of {limit} failed"
        drop(state, job, job.pending | job.held, Reason.CANCELLED, why, out)
    if not job.unended and job.ended_at is None:
        _end_job(state, job, out)


def tell_dependants(state: State, out: Effects) -> None:
    """Passes on the ends in `out`. It runs once for a whole fact, which may end hundreds that one job waits for."""
    told = 0
    while state.dependants and told < len(out):  # a loop, not recursion: a chain of dependencies may be any length
        news, told = out[told:], len(out)
        ends = (effect for effect in news if isinstance(effect, JobEvent) and effect.event == "ended")
        for number in sorted({number for end in ends for number in _waiting_for(state, end)}):
            dependant = state.jobs[number]
            wait_on(state, dependant, dependant.waiting_on, out)
            settle(state, dependant, out)


def _waiting_for(state: State, end: JobEvent) -> list[int]:
    job, watched = state.jobs[end.job], state.dependants.get(end.job, {})
    concerned = watched if end.index is None else (end.index, None)
    decided = (index for index in concerned if (not job.unended if index is None else job.has_ended(index)))
    return [number for index in decided for number in watched.get(index, ())]


def _end_job(state: State, job: Job, out: Effects) -> None:
    job.ended_at = state.now
    state.ended_jobs.add(job.id)
    if job.waiting_on is not None and not isinstance(job.waiting_on, Known):
        state.unwatch(job)
        job.waiting_on = Known(False, "it ended before its dependency was met")
    out.append(JobEnded(job, state.blobs_of(job)))


def reopen(state: State, job: Job) -> None:
    job.ended_at = None
    state.ended_jobs.discard(job.id)
