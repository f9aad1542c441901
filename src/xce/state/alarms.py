"""What the clock alone brings about: the end of a dependency's delay, a deadline, a reservation that runs out."""

from msgspec import structs

from xce.model.facts import Elapsed
from xce.model.job import Job
from xce.state import durations, lifecycle
from xce.state.cluster import State
from xce.state.effects import Effects

AT_ONCE = 5000


def next_alarm(state: State) -> int | None:
    return min((alarms[0][0] for alarms in (state.job_alarms, state.run_alarms) if alarms), default=None)


def elapsed(state: State, fact: Elapsed, out: Effects) -> None:
    for at, attempt in state.run_alarms[:AT_ONCE]:
        if at <= state.now:
            durations.wane(state, state.runs[attempt], out)
    for at, number in state.job_alarms[:AT_ONCE]:
        if at <= state.now:
            job = state.jobs[number]
            state.set_alarm(job, 0)
            lifecycle.wait_on(state, job, job.waiting_on, out)
            if lifecycle.is_overdue(state, job):
                _stop_those_that_paused(state, job, out)
            lifecycle.settle(state, job, out)


def _stop_those_that_paused(state: State, job: Job, out: Effects) -> None:
    """Each run's limit was cut to end at the deadline, but a pause puts a limit off."""
    for attempt in job.running.values():
        run = state.runs[attempt]
        if paused := run.paused_by(state.now):
            run.spec = structs.replace(run.spec or job.spec, time_limit=max(state.now - run.dispatched_at - paused, 1))
            lifecycle.steer(run, out)
