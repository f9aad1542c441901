"""What another job's record says of a dependency on it. Once that job has ended, every leaf has its verdict."""

from collections.abc import Callable

from msgspec import structs

from xce.model.conditions import COMPARE, After, Condition, Count, Known, Leaf, Paired, Singleton, Timer, simplify
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.ranges import format_job
from xce.model.units import format_duration
from xce.state.cluster import State
from xce.state.jobs import by_name


def left_of(state: State, condition: Condition, find: Callable[[int], Job], now: int, own: Job | None) -> Condition:
    """Only `apply` gives the `own` job: no check can see the namesakes that are queued ahead of it."""

    def judge(leaf: Leaf) -> Leaf | Known:
        match leaf:
            case After():
                verdict = _after(state, find(leaf.job), leaf)
                return judge(verdict) if isinstance(verdict, Timer) else verdict
            case Count():
                return _count(find(leaf.job), leaf)
            case Paired():
                return _paired(find(leaf.job), leaf) if leaf.awaiting else leaf
            case Singleton():
                return leaf if own is None else _singleton(state, own, leaf)
            case Timer():
                return Known(True, leaf.because) if leaf.at <= now else leaf

    return simplify(condition, judge)


def _after(state: State, job: Job, leaf: After) -> After | Timer | Known:
    """An array is DONE if all its elements are, and has an exit code if any of them has."""
    index, name = leaf.index, f"job {format_job(job.id, leaf.index)}"
    ended = not job.unended if index is None else job.has_ended(index)
    if not ended and index is not None and not any(index in live for live in (job.pending, job.held, job.running)):
        # The array was modified between the check of the dependency and its commit.
        return Known(False, f"there is no element {format_job(job.id, index)}")
    if leaf.want == "started" and (ended or _has_started(state, job, index)):
        because = f"{name} {'ended' if ended else 'started'}"
        if not leaf.delay:
            return Known(True, because)
        # Elements have no times of their own here. The array's latest errs on the late side.
        began = max([job.last_start, *(dropped.at for dropped in job.dropped)]) or job.ended_at or state.now
        return Timer(began + leaf.delay, f"{name} began over {format_duration(leaf.delay)} ago")
    if not ended:
        return leaf
    done = not (job.failed or job.cancelled) if index is None else index in job.done
    met = leaf.want == "any" or done == (leaf.want == "done")
    if met and leaf.post_failed is not None:
        failed = bool(job.post_failed and (index is None or index in job.post_failed))
        if failed != leaf.post_failed:
            return Known(False, f"the post command of {name} {'failed' if failed else 'did not fail'}")
    if met and leaf.code:
        comparison, number = leaf.code
        codes = sorted(code for code, its in (job.exit_codes or {}).items() if its and (index is None or index in its))
        met = any(COMPARE[comparison](code, number) for code in codes)
        how = f"exit code {', '.join(map(str, codes))}" if codes else "no exit code"
        return Known(met, f"{name} ended EXIT with {how}")
    return Known(met, f"{name} ended {'DONE' if done else 'EXIT'}")


def _has_started(state: State, job: Job, index: int | None) -> bool:
    if index is not None:
        return index in job.running and state.runs[job.running[index]].started_at is not None
    newest_first = (state.runs[attempt] for attempt in reversed(job.running.values()))
    return not (job.pending or job.held) and all(run.started_at is not None for run in newest_first)


def _count(job: Job, leaf: Count) -> Count | Known:
    """It is met as soon as it holds, and fails once the elements that have not ended could not make it hold."""
    total, open_, done, running = job.size, job.unended, job.done.size, len(job.running)
    ended = total - open_
    now, least = {
        "done": (done, done),
        "exit": (ended - done, ended - done),
        "ended": (ended, ended),
        "started": (ended + running, ended),
        "running": (running, 0),
        "pending": (job.pending.size, 0),
        "held": (job.held.size, 0),
    }[leaf.of]
    holds, number = COMPARE[leaf.comparison], total if leaf.number is None else leaf.number
    within_reach = least, least + open_, min(max(number, least), least + open_)
    if holds(now, number) or not any(holds(count, number) for count in within_reach):
        return Known(holds(now, number), f"job {job.id} has {now} of its {total} elements {leaf.of}")
    return leaf


def _paired(job: Job, leaf: Paired) -> Paired | Known:
    partners = leaf.awaiting.shifted(leaf.shift)
    done, exited = partners & job.done, partners & job.failed | partners & job.cancelled
    if not job.unended:
        done, exited = (done, partners - done) if job.failed or job.cancelled else (partners, exited)
    unmet = {"done": exited, "exit": done}.get(leaf.want, IndexSet())
    awaiting, failed = (partners - done - exited).shifted(-leaf.shift), leaf.failed | unmet.shifted(-leaf.shift)
    if not awaiting and not failed:
        return Known(True, f"the last of its partners in job {job.id} ended")
    return structs.replace(leaf, awaiting=awaiting, failed=failed)


def _singleton(state: State, own: Job, leaf: Singleton) -> Singleton | Known:
    if leaf.job in state.jobs and state.jobs[leaf.job].unended:
        return leaf
    earlier = state.jobs.in_order(own.spec.user, by_name, (own.spec.name,), by_name(own), falling=True)
    for other in state.jobs.glance(number for _, number in earlier if number not in state.ended_jobs):
        if other.unended:
            return Singleton(other.id)
    return Known(True, "no earlier job of its name is left")
