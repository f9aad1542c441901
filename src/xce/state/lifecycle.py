"""The moves of an element between its job's sets, and what follows from an end."""

from msgspec import structs

from xce.model import conditions
from xce.model.attempt import Ending, Finding, Reason, Run, Standing, Status, Stop
from xce.model.conditions import AllOf, AnyOf, Condition, Known, Timer
from xce.model.indices import IndexSet
from xce.model.job import Dropped, Job
from xce.model.spec import JobSpec, output_paths
from xce.model.units import format_time
from xce.state import durations, fan_in, stints, verdicts
from xce.state.cluster import State
from xce.state.effects import AttemptEnded, Effects, EventName, HoldingsChanged, JobEnded, JobEvent, Steered, StintEnded


def note(
    state: State, job: Job, index: int | None, event: EventName, detail: str, out: Effects, at: int | None = None
) -> None:
    out.append(JobEvent(job.id, index, at or state.now, event, detail))


def note_many(state: State, job: Job, indices: IndexSet, event: EventName, detail: str, out: Effects) -> None:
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
    durations.set_alarm(state, run)


def within_deadline(spec: JobSpec, began: int) -> JobSpec:
    """With a run limit that ends by its deadline, so that the scheduler and the job's warning count on that."""
    if spec.rare is None or spec.rare.deadline is None:
        return spec
    left = max(spec.rare.deadline - began, 1)
    return structs.replace(spec, time_limit=min(spec.time_limit or left, left))


def is_overdue(state: State, job: Job) -> bool:
    deadline = job.spec.extras.deadline
    return deadline is not None and deadline <= state.now


def keep_ending(state: State, job: Job, run: Run, finding: Finding, out: Effects) -> None:
    outputs = output_paths(run.spec or job.spec, job.id, run.attempt.index, run.allocation.host)
    if finding.extra:
        finding = structs.replace(finding, extra=False, spec=None, allocation=None)
    pauses = run.paused_by(state.now), run.yielded_by(state.now)
    by = run.by if run.stop is Stop.CANCEL else None
    out.append(AttemptEnded(Ending(finding, run.allocation.hosts, outputs, run.allocation, *pauses, by)))


def end(state: State, job: Job, run: Run, finding: Finding, source: str, out: Effects) -> None:
    """The element's final outcome is that of its current attempt."""
    index = run.attempt.index
    if run.as_done and finding.reason is Reason.CANCELLED:
        finding = structs.replace(finding, reason=None, detail=f"cancelled by {run.by}, to count as DONE")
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
    code = finding.exit_code if finding.signal is None else 128 + finding.signal
    if finding.reason and code is not None:
        job.exit_codes = job.exit_codes or {}
        job.exit_codes.setdefault(code, IndexSet()).add(index)
    keep_ending(state, job, run, finding, out)
    verdict = f"EXIT {finding.reason}" if finding.reason else "DONE"
    if finding.post_failed:
        job.post_failed = job.post_failed or IndexSet()
        job.post_failed.add(index)
        source += "; its post command failed"
    note(state, job, index, "ended", f"{verdict}: {finding.describe()}{source}", out, finding.finished_at)
    settle(state, job, out)


def end_unobserved(state: State, job: Job, run: Run, reason: Reason, why: str, source: str, out: Effects) -> None:
    """Ends the element though nobody saw its attempt exit, so it has no exit code."""
    ended = max(state.now, run.started_at or 0)  # the clock may have been set back
    finding = Finding(run.attempt, Status.LOST, run.started_at, ended, reason=reason, detail=why)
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
    state: State, job: Job, indices: IndexSet, reason: Reason, why: str, out: Effects, *, by: str | None = None
) -> None:
    """Ends elements that are waiting. The caller settles the job."""
    if not indices:
        return
    job.pending -= indices
    job.held -= indices
    if by is not None:
        job.cancelled |= indices
    else:
        job.failed |= indices
    job.dropped += (Dropped(indices, reason, why, state.now, by),)
    note_many(state, job, indices, "ended", f"EXIT {reason}: {why}", out)


def wait_on(state: State, job: Job, condition: Condition | None, out: Effects) -> None:
    """Sets what is left of the job's dependency. The caller settles the job."""
    before, was_ready = job.waiting_on, job.ready
    state.unwatch(job)
    left = None if condition is None else verdicts.left_of(state, condition, state.jobs.__getitem__, state.now, job)
    job.waiting_on = left
    state.watch(job)
    if isinstance(left, Known) and left.met:
        job.waiting_on, job.dependency_met_at = None, state.now
        note(state, job, None, "ready", f"its dependency is met: {left.because}", out)
    elif isinstance(left, Known):
        if job.spec.stays_pending and left != before:
            note(state, job, None, "stuck", f"its dependency cannot be met: {left.because}", out)
    elif left is not None and (freed := job.ready - was_ready):
        job.dependency_met_at = state.now
        note_many(state, job, freed, "ready", "its dependency is met", out)


def settle(state: State, job: Job, out: Effects) -> None:
    """Draws the consequences of a change for the job itself. Its dependants hear of it from `tell_dependants`."""
    if job.waiting_on is not None and not job.spec.stays_pending:
        _drop_the_hopeless(state, job, out)
    if job.spec.rare and is_overdue(state, job):
        why = f"its deadline of {format_time(job.spec.rare.deadline or 0)} passed while it waited"
        drop(state, job, job.pending | job.held, Reason.TIMEOUT, why, out)
    limit = job.spec.max_failures
    if limit is not None and job.failures >= limit and (job.pending or job.held):
        why = f"the array stopped at its limit of {limit} failed"
        drop(state, job, job.pending | job.held, Reason.CANCELLED, why, out)
    if job.held.size and not job.held_since:
        job.held_since = state.now
    elif job.held_since and not job.held.size:
        job.held_for, job.held_since = job.held_for + max(state.now - job.held_since, 0), 0
    if job.alarm or job.waiting_on or job.spec.rare:
        state.set_alarm(job, _next_alarm(state, job) if job.unended else 0)
    if not job.unended and job.ended_at is None:
        _end_job(state, job, out)


def _drop_the_hopeless(state: State, job: Job, out: Effects) -> None:
    if isinstance(job.waiting_on, Known):  # an adopted element may come back to wait long after
        drop(state, job, job.pending | job.held, Reason.DEPENDENCY, job.waiting_on.because, out)
    for pair in conditions.pairs(job.waiting_on):
        why = f"its partner in job {pair.job} ended {'DONE' if pair.want == 'exit' else 'EXIT'}"
        drop(state, job, pair.failed & job.pending | pair.failed & job.held, Reason.DEPENDENCY, why, out)


def _next_alarm(state: State, job: Job) -> int:
    times = [leaf.at for leaf in conditions.walk(job.waiting_on) if isinstance(leaf, Timer)]
    deadline = job.spec.extras.deadline
    if deadline is not None and (deadline > state.now or deadline == job.alarm):  # or it has rung already
        times.append(deadline)
    return min(times, default=0)


def tell_dependants(state: State, out: Effects) -> None:
    """Passes on the news in `out`. It runs once for a whole fact, which may end hundreds that one job waits for."""
    told = 0
    while state.dependants and told < len(out):  # a loop, not recursion: a chain of dependencies may be any length
        news, told = out[told:], len(out)
        events = (effect for effect in news if isinstance(effect, JobEvent) and effect.job in state.dependants)
        cues = {(event.job, cue) for event in events for cue in _cues(state, event)}
        heard: dict[int, list[fan_in.News]] = {}
        for job, cue in cues:
            for number in state.dependants[job].get(cue, ()):
                heard.setdefault(number, []).append((job, cue))
        for number in sorted(heard):
            dependant = state.jobs[number]
            if not _narrowed(state, dependant, heard[number]):
                wait_on(state, dependant, dependant.waiting_on, out)
                settle(state, dependant, out)


def _narrowed(state: State, job: Job, heard: list[fan_in.News]) -> bool:
    """The short way for a dependency of many parts. False if the news does more than strike some of them out."""
    condition = job.waiting_on
    if not isinstance(condition, AllOf | AnyOf) or len(condition.parts) < fan_in.FEWEST_PARTS:
        return False
    if job.alarm and (job.alarm <= state.now or job.alarm != job.spec.extras.deadline):  # it is due, or a part's timer
        return False
    index = state.fan_ins.get(job.id) or state.fan_ins.setdefault(job.id, fan_in.FanIn(condition))
    over = index.narrow(heard, lambda part: verdicts.left_of(state, part, state.jobs.__getitem__, state.now, job))
    if over is None:
        return False
    job.waiting_on = index.condition
    state.stop_telling(job, over)
    return True


def _cues(state: State, event: JobEvent) -> list[conditions.Cue]:
    if event.event not in ("started", "ended"):
        return [conditions.ANY_CHANGE]
    job = state.jobs[event.job]
    cues: list[conditions.Cue] = [conditions.ANY_CHANGE]
    if event.event == "ended":
        cues.append(conditions.ANY_END)
    if event.index is not None:
        cues.append(event.index)
    else:
        cues += (cue for cue in state.dependants[job.id] if cue is not None and cue >= 0 and job.has_ended(cue))
    if not (job.pending or job.held):
        cues.append(conditions.LAST_START)
    return cues if job.unended else [*cues, None]


def _end_job(state: State, job: Job, out: Effects) -> None:
    job.ended_at = state.ended_jobs[job.id] = state.now
    if job.waiting_on is not None and not isinstance(job.waiting_on, Known):
        state.unwatch(job)
        paired = conditions.pairs(job.waiting_on)
        if paired and len(paired) == len(conditions.conjuncts(job.waiting_on)):  # its other elements can be requeued
            over = (structs.replace(each, awaiting=IndexSet(), failed=each.failed | each.awaiting) for each in paired)
            job.waiting_on = AllOf(tuple(over))
        else:
            job.waiting_on = Known(False, "it ended before its dependency was met")
    out.append(JobEnded(job, state.blobs_of(job)))


def reopen(state: State, job: Job) -> None:
    job.ended_at = None
    state.ended_jobs.pop(job.id, None)
