"""Reservations that last only for the first part of a run, such as a licence's until the job has checked it out."""

from xce.model.attempt import Run, Waning
from xce.state.cluster import State
from xce.state.effects import Effects, HoldingsChanged, JobEvent


def begin(state: State, run: Run) -> None:
    """They count from the news of the start, so a slow prolog does not use them up."""
    if run.spec and run.spec.extras.durations:
        run.waning = Waning(state.now)
        set_alarm(state, run)


def wane(state: State, run: Run, out: Effects) -> None:
    if run.waning is None:
        return
    ran, before = state.now - run.waning.since - run.paused_by(state.now), run.remaining
    with state.recharging(run):
        for name, at, left in _steps(run):
            if at <= ran:
                run.waning.tenths[name] = min(left, run.waning.tenths.get(name, 10))
    set_alarm(state, run)
    if run.remaining != before:
        out.append(HoldingsChanged(run.attempt))
        gone = before.shared.keys() - run.remaining.shared.keys()
        gone |= before.shares[0].amounts.keys() - run.remaining.shares[0].amounts.keys()
        if gone:
            detail = f"its reservation of {', '.join(sorted(gone))} has run out"
            out.append(JobEvent(run.attempt.job, run.attempt.index, state.now, "freed", detail))


def set_alarm(state: State, run: Run) -> None:
    """The time that a run is suspended does not count."""
    if (waning := run.waning) is None:
        return
    state.run_alarms.discard((waning.alarm, run.attempt))
    coming = [at for name, at, left in _steps(run) if left < waning.tenths.get(name, 10)]
    waning.alarm = waning.since + run.paused_for + min(coming) if coming and run.paused_since is None else 0
    if waning.alarm:
        state.run_alarms.add((waning.alarm, run.attempt))


def _steps(run: Run) -> list[tuple[str, int, int]]:
    """A resource, a run time, and the tenths of it that are left from then on."""
    durations = run.spec.extras.durations if run.spec else {}
    return [
        (name, duration * (10 - left) // 10, left)
        for name, (duration, decays) in durations.items()
        for left in range(10 if decays else 1)
    ]
