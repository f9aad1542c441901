"""Telling the cluster's own checkouts from other people's, with no I/O.

A job may check out late, check in early or never check out. So of what a report shows in use, anything from none to all
that jobs were given may be theirs. That bounds the outside use, and the estimate moves only as far as the bounds force
it. Where the report names holders, this is done for each user on each host, which nearly always leaves no doubt.
"""

from collections import Counter
from collections.abc import Callable

import msgspec
from msgspec import Struct, structs

from xce.controller.pipeline import Pipeline
from xce.model.attempt import Attempt
from xce.model.decoding import UNDECODABLE
from xce.model.facts import ResourcesProbed
from xce.model.limits import MIB
from xce.model.outside_use import OutsideUse
from xce.model.setting_types import Count, Word
from xce.model.units import parse_duration
from xce.state import effects
from xce.state.cluster import State

_REPORT_BYTES = 4 * MIB
_ANYONE = ""

Claim = tuple[str, str]  # a resource, and user@host or _ANYONE


class Holder(Struct, frozen=True, forbid_unknown_fields=True):
    user: Word
    host: Word
    count: Count = 1


class Report(Struct, frozen=True, forbid_unknown_fields=True):
    total: Count
    free: Count
    holders: list[Holder] | None = None

    def __post_init__(self) -> None:
        if self.free > self.total:
            raise ValueError("`free` is more than `total`")


def _short(host: str) -> str:
    """A licence server may know a host with or without its domain."""
    return host if host.replace(".", "").isdigit() else host.partition(".")[0].lower()


class _Claims:
    """What jobs are given while the probe runs. Its report may be of any moment in that time."""

    def __init__(self, state: State, now: int) -> None:
        self._state, self._probed = state, state.config.probed
        self._runs: dict[Attempt, dict[Claim, int]] = {}
        self._current: Counter[Claim] = Counter()
        self.peak: Counter[Claim] = Counter()
        for attempt, run in state.runs.items():
            if run.allocation.shared:
                self.follow(attempt)
        self._old: set[Attempt] = set()
        if within := state.config.checkout_within:
            began_by = now - parse_duration(within)
            runs = (state.runs[attempt] for attempt in self._runs)
            # One that was preempted may have only just resumed.
            self._old = {run.attempt for run in runs if run.dispatched_at <= began_by and not run.preemptions}

    def follow(self, attempt: Attempt) -> None:
        self._current.subtract(self._runs.pop(attempt, {}))
        run = self._state.runs.get(attempt)
        if run is None or not run.allocation.shared:
            return
        places = [f"{run.spec.user}@{_short(host)}" for host in run.allocation.hosts] if run.spec else []
        held = run.holdings.shared
        claims = {(name, place): held[name] for name in held if name in self._probed for place in (_ANYONE, *places)}
        self._runs[attempt] = claims
        self._current.update(claims)
        for claim in claims:
            self.peak[claim] = max(self.peak[claim], self._current[claim])

    def taken_as_checked_out(self) -> Counter[Claim]:
        found: Counter[Claim] = Counter()
        for attempt in self._old:
            found.update(self._runs.get(attempt, {}))
        return found


class Licences:
    """For each run of the probe, call `begin`, and then `reported` or `failed`."""

    def __init__(self, state: State, pipeline: Pipeline) -> None:
        self._state, self._pipeline = state, pipeline
        self._claims: _Claims | None = None

    def begin(self, now: int) -> None:
        self._claims = _Claims(self._state, now)

    def follow(self, happened: effects.Effects) -> None:
        if self._claims is None:
            return
        for effect in happened:
            match effect:
                case effects.Dispatched(changed) | effects.OrderJudged(changed):
                    self._claims.follow(changed.attempt)
                case effects.HoldingsChanged(attempt):
                    self._claims.follow(attempt)
                case effects.ConfigChanged():
                    self._claims = None  # the probe is run afresh
                    return

    def failed(self, problem: str) -> None:
        self._conclude(lambda name, last: structs.replace(last, problem=problem))

    def reported(self, output: bytes) -> None:
        if len(output) > _REPORT_BYTES:
            return self.failed("the resource probe printed more than 4M")
        try:
            reports = msgspec.json.decode(output.decode("utf-8-sig", "replace"), type=dict[str, msgspec.Raw])
        except UNDECODABLE as error:
            return self.failed(f"the resource probe printed no JSON object: {error}")
        if (claims := self._claims) is None:
            return None
        certain = claims.taken_as_checked_out()

        def judge(name: str, last: OutsideUse) -> OutsideUse:
            if name not in reports:
                return structs.replace(last, problem=f"the resource probe said nothing of {name}")
            try:
                report = msgspec.json.decode(reports[name], type=Report)
            except UNDECODABLE as error:
                return structs.replace(last, problem=f"the resource probe's report of {name} is bad: {error!s:.200}")
            return _estimate(last, report, lambda place: (certain[name, place], claims.peak[name, place]))

        return self._conclude(judge)

    def _conclude(self, judge: Callable[[str, OutsideUse], OutsideUse]) -> None:
        """Only a change is worth a fact. One that is missed here comes again with the next report."""
        if self._claims is None:
            return
        self._claims, known = None, self._state.probed_resources
        if changed := {name: use for name, last in known.items() if (use := judge(name, last)) != last}:
            self._pipeline.propose(ResourcesProbed(changed), once=ResourcesProbed)


def _estimate(last: OutsideUse, report: Report, own: Callable[[str], tuple[int, int]]) -> OutsideUse:
    """`own` gives the least and the most that jobs can have had checked out in a place."""

    def outside_of(place: str, used: int, before: int) -> int:
        least, most = own(place)
        return max(min(before, used - least), used - most, 0)

    used = report.total - report.free
    if report.holders is None:
        return OutsideUse(report.total, outside_of(_ANYONE, used, last.outside))
    held: Counter[str] = Counter()
    for holder in report.holders:  # on any machine, since one may join or be forgotten between two reports
        held[f"{holder.user}@{_short(holder.host)}"] += holder.count
    beside = {place: outside_of(place, count, last.beside_jobs.get(place, 0)) for place, count in sorted(held.items())}
    # A job on several hosts has a claim on each, but only once in all.
    with_jobs = min(held.total() - sum(beside.values()), own(_ANYONE)[1], used)
    return OutsideUse(report.total, used - with_jobs, {place: count for place, count in beside.items() if count})
