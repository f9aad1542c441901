"""A licence server with a steady outside user, and the primary's probe of it."""

import json

from tests.faultsim.policies import LICENCE
from tests.faultsim.world import Violation

ISSUED, OUTSIDE = 4, 3
_OUTSIDERS = [{"user": "bo", "host": "desk", "count": 2}, {"user": "alice", "host": "h1"}]  # she has jobs there too


class Probe:
    """It lasts as long as one primary. At each report, any job may or may not have its licence checked out."""

    def __init__(self, node, flush):
        self._node, self._core, self._flush, self._world = node, node.core, flush, node.world
        self._after(0.1, self._begin)

    def _after(self, longest, step, *arguments):
        def unless_deposed():
            if self._node.core is self._core:
                step(*arguments)

        self._node.after(self._world.rng.uniform(0, longest), unless_deposed)

    def _begin(self):
        if not self._core.leading:
            self._after(0.1, self._begin)
        elif config := self._core.state.config.resource_probe:
            self._core.licences.begin(self._node.machine.wall)
            self._after(0.3, self._look, config)

    def _look(self, command):
        runs = [run for run in self._core.state.runs.values() if LICENCE in run.holdings.shared and run.spec]
        holders = [{"user": run.spec.user, "host": run.allocation.host} for run in runs if self._world.chance(0.7)]
        holders = holders[: ISSUED - OUTSIDE]
        report = {"total": ISSUED, "free": ISSUED - OUTSIDE - len(holders)}
        if command.endswith("holders"):
            report["holders"] = _OUTSIDERS + holders
        self._after(0.3, self._end, report)

    def _end(self, report):
        if self._world.chance(0.1):
            self._core.licences.failed("the resource probe failed")
        else:
            self._core.licences.reported(json.dumps({LICENCE: report}).encode())
        self._after(0.3, self._begin)
        self._flush()


def check_report(world, fact):
    use = fact.uses[LICENCE]
    world.counts["seen: stale licences" if use.problem else "seen: licences used outside"] += 1
    if not use.problem and use.outside != OUTSIDE:
        raise Violation(f"{use.outside} licences are taken to be in use outside, and {OUTSIDE} are")


def check_dispatch(state, run):
    if state.config.resource_probe and LICENCE in run.allocation.shared:
        if state.shared_used[LICENCE] + OUTSIDE > ISSUED:
            raise Violation(f"{run.attempt} is given a licence that is in use outside", run.attempt.job)
        if state.outside_use[LICENCE].problem:
            raise Violation(f"{run.attempt} is given a licence on a stale report", run.attempt.job)
