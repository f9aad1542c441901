"""Obstacles and explanations in words. They hold names that users chose, so whoever prints them must escape them."""

import shlex
import time
from collections.abc import Iterable, Iterator

from xce.model.resources import GPUS, MEMORY, SLOTS, format_amount, is_gpu
from xce.model.spec import JobSpec
from xce.model.text import count
from xce.model.units import format_duration, format_size
from xce.scheduler import decisions
from xce.scheduler.decisions import Obstacle, Shortage
from xce.scheduler.explanation import Explanation, Holding, Reason


def clock(at: int) -> str:
    """Local time, in a form that `goto` reads."""
    try:
        return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.localtime(at // 1000))}.{at % 1000:03}"
    except (OverflowError, OSError, ValueError):
        return f"{at}ms"  # past any calendar


def _second(at: int) -> str:
    return clock(at).partition(".")[0]


def quantity(resource: str, amount: int) -> str:
    return format_size(amount) if resource == MEMORY else str(amount)


def obstacle(what: Obstacle) -> str:
    match what:
        case decisions.SharedShort(shortages):
            return f"needs shared {_shortages(shortages)}"
        case decisions.HostsShort(open_hosts, nearest, shortages, 1):
            among = "the only open host" if open_hosts == 1 else f"the nearest of {open_hosts} open hosts"
            return f"needs {_shortages(shortages)} on {nearest}, {among}"
        case decisions.HostsShort(open_hosts, nearest, shortages, wanted, fitting):
            next_best = f"on {nearest}, the nearest{' other' * bool(fitting)}, it needs {_shortages(shortages)}"
            return f"needs {wanted} hosts, and fits on {fitting} of {open_hosts}; {next_best}"
        case decisions.FewHosts(wanted, allowed, open_hosts):
            some = f"{allowed} of the {open_hosts} open match its queue and its --select"
            every = f"only {allowed} {'is' if allowed == 1 else 'are'} open"
            return f"needs {count(wanted, 'host')}, and {every if allowed == open_hosts else some}"
        case decisions.NoOpenHost(known):
            return f"needs a host, with 0 of {known} open"
        case decisions.QueuePaused(queue):
            return f"its queue {queue} is paused"
        case decisions.WindowClosed(queue, opens):
            return f"the run window of queue {queue} is closed" + (f" until {_second(opens)}" if opens else "")
        case decisions.LimitReached(limit, whose, shortages):
            return f"needs {_shortages(shortages)} under the limit {_limit(limit, whose)}"
        case decisions.LimitAwaited(limit, whose, job):
            return f"is behind job {job} under the limit {_limit(limit, whose)}"
        case decisions.Reserved(name, thing, start, end):
            return f"would run into the reservation {name}, which has {thing} from {_second(start)} to {_second(end)}"
        case decisions.Promised(job, None):
            return f"fits now, but has no time limit, and would take what job {job} waits for"
        case decisions.Promised(job, int(at)):
            return f"fits now, but could delay job {job}, which is due to start by {_second(at)}"
        case decisions.Behind(job):
            return f"may not pass job {job}, because the policy is fcfs"
        case decisions.KeptForSuspended(job):
            return f"fits now, but the preempted job {job} resumes first"
        case decisions.Preempting(hosts):
            return f"waits for the jobs that make way for it on {', '.join(hosts)}"
        case decisions.Backlog(unconfirmed):
            return f"the controller has yet to answer {unconfirmed} decisions"
        case decisions.Restoring(awaited):
            return f"the cluster was restored, and has yet to hear from {awaited} of its hosts"
        case decisions.Dependency(_, 0):
            return "its dependency has a delay to run, or cannot be met"
        case decisions.Dependency(first, number):
            return f"depends on job {first}" + (f" and {number - 1} more" if number > 1 else "")
        case decisions.NotBefore(at):
            return f"may not begin before {clock(at)}"
        case decisions.ArrayCap(cap):
            return f"its array is at its cap of {cap} running"
    raise TypeError(f"there are no words for {what}")


def _limit(name: str, whose: str) -> str:
    return f"{name} for {whose}" if whose else name


def _shortages(shortages: Iterable[Shortage]) -> str:
    return " and ".join(
        f"{format_amount(each.resource, each.need)} with {quantity(each.resource, max(each.total - each.used, 0))} "
        f"of {quantity(each.resource, each.total)} free"
        for each in shortages
    )


def reason(explanation: Explanation, one: Reason) -> str:
    if isinstance(one.obstacle, decisions.Dependency) and explanation.never:
        return f"its dependency cannot be met: {explanation.awaits}"
    if isinstance(one.obstacle, decisions.Dependency) and explanation.awaits:
        return f"waits for {explanation.awaits}"
    outside = (
        f"no {name} is given out, because {use.problem}"
        if use.problem
        else f"{name}={use.outside} is in use outside the cluster"
        for name, use in one.outside.items()
        if use.problem or use.outside
    )
    return "; ".join((obstacle(one.obstacle), *outside))


def lines(explanation: Explanation) -> Iterator[str]:
    for one in explanation.reasons:
        yield reason(explanation, one)
        yield from (f"  {_holding(holding)}" for holding in one.holdings)
        if isinstance(one.obstacle, decisions.NoOpenHost | decisions.FewHosts | decisions.HostsShort):
            if isinstance(one.obstacle, decisions.HostsShort) and explanation.ruled_out:
                yield f"  its queue and its --select rule out {count(explanation.ruled_out, 'other open host')}"
            yield from (
                f"  {name} takes no jobs: it is {','.join(its)}" for name, its in explanation.shut_hosts.items()
            )
            if rest := explanation.more_shut_hosts:
                yield f"  nor {'do' if rest > 1 else 'does'} {count(rest, 'other host')}"
    if explanation.reasons and (placing := explanation.spec.placing):
        if placing.alternatives:
            words = (" ".join(format_amount(*pair) for pair in one.needs + one.shared) for one in placing.alternatives)
            yield f"needs only one of its alternatives: {' or '.join(one or 'nothing' for one in words)}"
        if placing.tasks and placing.tasks.layout == "free":
            yield f"starts sooner if its {count(placing.tasks.count, 'task')} fit on the hosts in any other way"
    if any(one.hopeless for one in explanation.reasons):
        yield "cannot start as the cluster is now, however many jobs end; it holds up no other job"
    elif explanation.place:
        yield f"is number {explanation.place} of {count(explanation.waiting, 'job')} waiting"
    for each in explanation.standings:
        shares, use = (f"{thousandths / 10:.0f}%" for thousandths in (each.shares, each.use))
        yield f"{each.kind} {each.name} has {shares} of the shares, and {use} of recent use"
    if explanation.starts is not None and explanation.reasons:
        wait = format_duration(-(-(explanation.starts - explanation.at) // 1000) * 1000)
        yield f"should start by {_second(explanation.starts)}, in {wait}, if no new job comes ahead of it"
    if remedy := explanation.remedy:
        given = shlex.join(options(explanation.spec, remedy.spec))
        yield f"with {given} it starts now on {', '.join(remedy.hosts)}"


def _holding(holding: Holding) -> str:
    amount = format_amount(holding.resource, holding.amount)
    if holding.job is None:
        return f"{amount} is with {count(holding.jobs, 'other job')}"
    return f"job {holding.job}{f' ({holding.name}) of {holding.user}' if holding.user else ''} holds {amount}"


def options(old: JobSpec, new: JobSpec) -> list[str]:
    """Those with which `xce modify` makes the one into the other."""
    words = []
    for name, amount in (new.needs | new.shared).items():
        if not is_gpu(name) and amount != (old.needs | old.shared)[name]:
            exact = format_size(amount) if amount % (1 << 30) == 0 else f"{amount >> 20}M"
            words += {SLOTS: ["--cpus", str(amount)], MEMORY: ["--mem", exact]}.get(
                name, ["--resource", f"{name}={amount}"]
            )
    old_gpus, new_gpus = ({name: n for name, n in spec.needs.items() if is_gpu(name)} for spec in (old, new))
    if new_gpus != old_gpus:
        words += "--gpus", f"{max(new_gpus)}:{new_gpus[GPUS]}".removeprefix(f"{GPUS}:")
    if new.hosts != old.hosts:
        words += "--hosts", str(new.hosts)
    if new.select != old.select:
        words += "--select", new.select
    if new.time_limit != old.time_limit:
        words += "--time", format_duration(new.time_limit or 0)
    return words + ["--no-exclusive"] * (new.exclusive != old.exclusive)
