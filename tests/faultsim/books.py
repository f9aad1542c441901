"""The books, added up afresh and held against the running totals."""

import math

from tests.faultsim.world import Violation
from xce.model.attempt import Standing
from xce.model.host import Contact


def _add(total, amounts, freed, tenths):
    for name, amount in amounts.items():
        if name not in freed and (left := math.ceil(amount * tenths[name] / 10) if name in tenths else amount):
            total[name] = total.get(name, 0) + left


def _totals(runs):
    hosts, shared = {}, {}
    for run in runs:
        freed = {"slots", *run.preemption.releasable} if run.yielded else ()
        tenths = run.waning.tenths if run.waning else {}
        charged = run.hosts
        for share in run.allocation.shares:
            if share.host in charged:
                _add(hosts.setdefault(share.host, {}), share.amounts, freed, tenths)
        if run.standing is not Standing.GIVEN_UP:
            _add(shared, run.allocation.shared, freed, tenths)
    return hosts, shared


def check_state(state):
    hosts, shared = _totals(state.runs.values())
    if state.host_used != {name: hosts.get(name, {}) for name in state.hosts} or state.shared_used != shared:
        raise Violation(f"the books say {state.host_used} and {state.shared_used}; the attempts hold {hosts}, {shared}")
    current = {attempt for attempt, run in state.runs.items() if run.standing is Standing.CURRENT}
    running = {attempt for job in state.jobs.glance() for attempt in job.running.values()}
    if current != running:
        attempt = min(current ^ running)
        problem = "holds an allocation, and its job does not run it" if attempt in current else "holds no allocation"
        raise Violation(f"{attempt} {problem}", attempt.job)


def _excess(used, capacity):
    return {name: amount - capacity.get(name, 0) for name, amount in used.items() if amount > capacity.get(name, 0)}


def check_dispatch(state, run):
    hosts, shared = _totals(state.runs.values())
    job = state.jobs[run.attempt.job]
    for host in map(state.hosts.get, run.allocation.hosts):
        over = _excess(hosts[host.name], host.info.capacity)
        over |= _excess({name: shared[name] for name in run.allocation.shared}, state.config.shared_resources)
        # Only what it asks for: an adoption may have taken something else past its capacity.
        if over.keys() & (run.spec.needs.keys() | run.spec.shared.keys()):
            raise Violation(f"the dispatch of {run.attempt} exceeds capacity by {over}", job.id)
        if host.contact is not Contact.READY or host.closed or host.locked or host.unhealthy:
            raise Violation(f"{run.attempt} is dispatched to {host.name}, which is {host.flags}", job.id)
    if len(job.running) > (job.spec.max_running or len(job.running)):
        raise Violation(f"{run.attempt} takes its array past its cap", job.id)


def check_scheduler(scheduler):
    expected, charged = scheduler.state.runs.keys() | scheduler.unconfirmed.keys(), scheduler.books.charges.keys()
    if expected != charged:
        attempt = min(expected ^ charged)
        raise Violation(f"the scheduler's books and its mirror disagree about {attempt}", attempt.job)
