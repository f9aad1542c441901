"""What the clock alone brings about: the end of a dependency's delay, a deadline, a reservation that runs out.

The deadline of a running attempt is kept by its host.
"""

from xce.model.facts import Elapsed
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
            lifecycle.settle(state, job, out)
