"""The state as users see it. The keys of these dictionaries are the public JSON fields."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from xce.model import host_settings, windows
from xce.model.attempt import Ending, Run, Standing, Stop
from xce.model.conditions import Known, describe
from xce.model.indices import IndexSet
from xce.model.job import Job, JobState
from xce.model.resources import GPUS, MEMORY, SLOTS
from xce.model.spec import JobSpec, output_paths
from xce.model.text import count
from xce.model.units import format_time
from xce.state import preemption
from xce.state.cluster import State, resting_elements

Row = dict[str, Any]


def counts(state: State, job: Job, chosen: IndexSet | None) -> Counter[str]:
    found: Counter[str] = Counter()
    for name, indices in resting_elements(job):
        if size := (indices if chosen is None else indices & chosen).size:
            found[name] += size
    for index, attempt in job.running.items():
        if chosen is None or index in chosen:
            found[state.state_of(state.runs[attempt])] += 1
    return found


class Page:
    """Rows of jobs. Elements that are alike share one, which has `indices`: half-open bounds.

    The rows in `unfinished` still need their ending from the history.
    """

    def __init__(self, state: State, size: int, *, brief: bool = False) -> None:
        self.rows: list[Row] = []
        self.unfinished: dict[tuple[int, int], Row] = {}
        self._state, self._size, self._element = state, size, _brief if brief else _element

    @property
    def full(self) -> bool:
        return len(self.rows) >= self._size

    def add(self, job: Job, chosen: IndexSet | None, states: Sequence[JobState], start: int) -> int | None:
        """Adds the elements from `start` on. Returns the index at which the next page must go on, if any."""
        if job.spec.array is None:
            self._add_plain(job, states)
            return None
        wanted = self._state.elements_in(job, states or JobState)
        if chosen is not None:
            wanted &= chosen
        if start:
            wanted -= IndexSet([0, start], start)
        # Only an element that was dispatched has anything of its own to show.
        stop = next(islice(wanted & job.dispatched, self._size - len(self.rows), None), None)
        if stop is not None:
            wanted &= IndexSet([0, stop], stop)
        for indices, fields in self._resting(job):
            alike = indices & wanted
            singles = alike & job.dispatched
            self.rows += (self._element(job, index) | fields for index in singles)
            if alike := alike - singles:
                self.rows.append(_base(job, job.spec) | _common_paths(job) | fields | {"indices": alike.bounds})
            wanted -= indices
        for index in wanted:
            row = self._element(job, index)
            if attempt := job.running.get(index):
                row |= self._running(job, self._state.runs[attempt])
            else:
                self.unfinished[job.id, index] = row
            self.rows.append(row)
        return stop

    def _add_plain(self, job: Job, states: Sequence[JobState]) -> None:
        """Arithmetic on sets would cost several times what the row does."""
        if attempt := job.running.get(0):
            fields = self._running(job, self._state.runs[attempt])
        else:
            fields = {}
            for indices, its in self._resting(job):
                if indices.size:
                    fields = its
        if not states or fields.get("state", JobState.DONE if job.done.size else JobState.EXIT) in states:
            self.rows.append(row := self._element(job, 0) | fields)
            if not fields:
                self.unfinished[job.id, 0] = row

    def _resting(self, job: Job) -> Iterator[tuple[IndexSet, Row]]:
        if ready := job.ready:
            yield ready, {"state": JobState.PEND, "detail": self._waits_for(job)}
        if job.waiting_on is not None:
            kept_back = job.pending - ready
            never = kept_back if isinstance(job.waiting_on, Known) else kept_back & job.failed_by_partners
            why = job.waiting_on.because if isinstance(job.waiting_on, Known) else "its partner ended otherwise"
            yield never, {"state": JobState.PEND, "detail": f"its dependency cannot be met: {why}"}
            yield kept_back - never, {"state": JobState.PEND, "detail": f"waits for {describe(job.waiting_on)}"}
        if job.held:
            yield job.held, {"state": JobState.HELD}
        for dropped in job.dropped:
            fields = {"reason": dropped.reason, "detail": dropped.detail, "finished_at": format_time(dropped.at)}
            yield dropped.indices, {"state": JobState.EXIT, **fields}

    def _waits_for(self, job: Job) -> str:
        if job.spec.queue in self._state.paused_queues:
            return "its queue is paused"
        if job.spec.begin is not None and job.spec.begin > self._state.now:
            return f"not before {format_time(job.spec.begin)}"
        return "waits for hosts to report after the restore" if self._state.awaited_hosts else ""

    def _running(self, job: Job, run: Run) -> Row:
        spec = run.spec or job.spec
        return {
            **_requests(spec),
            **_paths(output_paths(spec, job.id, run.attempt.index, run.allocation.host)),
            "state": self._state.state_of(run),
            "hosts": run.allocation.hosts,
            "started_at": _time(run.started_at),
            "detail": _intent(run),
        }


def _intent(run: Run) -> str:
    if run.stop is not None:
        return "being cancelled" if run.stop is Stop.CANCEL else "being requeued"
    if run.parts and run.parts.ending:
        return f"being stopped on {', '.join(run.hosts)}"
    if run.preemption is not None:
        return f"{'preempted' if run.yielded else 'being preempted'} {preemption.cause(run)}"
    return ""


def finish(row: Row, ending: Ending) -> None:
    finding = ending.finding
    row |= {
        **_paths(ending.outputs),
        "state": JobState.EXIT if finding.reason else JobState.DONE,
        "reason": finding.reason,
        "exit_code": finding.exit_code,
        "signal": finding.signal,
        "hosts": ending.hosts,
        "started_at": _time(finding.started_at),
        "finished_at": _time(finding.finished_at),
        "cpu_seconds": None if finding.cpu_ms is None else finding.cpu_ms / 1000,
        "peak_memory_bytes": finding.peak_memory,
        "detail": finding.describe() if finding.reason else "",
    }


def _base(job: Job, spec: JobSpec) -> Row:
    return {
        "id": job.id,
        "index": None,
        "state": None,
        "reason": None,
        "exit_code": None,
        "signal": None,
        "name": spec.name,
        "user": spec.user,
        "queue": spec.queue,
        "hosts": [],
        "attempt": 0,
        "submitted_at": format_time(job.submitted_at),
        "started_at": None,
        "finished_at": None,
        "cpu_seconds": None,
        "peak_memory_bytes": None,
        "detail": "",
        **_requests(spec),
        "labels": spec.extras.labels,
        "output": None,
        "error": None,
    }


def _brief(job: Job, index: int) -> Row:
    spec = job.spec
    return {"id": job.id, "index": job.public_index(index), "name": spec.name, "user": spec.user, "queue": spec.queue}


def _element(job: Job, index: int) -> Row:
    last = job.last_attempt(index)
    own = {"index": job.public_index(index), "attempt": last.number if last else 0}
    return _base(job, job.spec) | own | _paths(output_paths(job.spec, job.id, index))


def _requests(spec: JobSpec) -> Row:
    return {
        "priority": spec.priority,
        "project": spec.project or None,
        "cpus": spec.needs.get(SLOTS, 0),
        "total_cpus": spec.total_slots,
        "gpus": spec.needs.get(GPUS, 0),
        "memory_bytes": spec.needs.get(MEMORY),
        "time_limit_seconds": None if spec.time_limit is None else spec.time_limit / 1000,
    }


def _paths(paths: tuple[bytes, bytes]) -> Row:
    output, error = (path.decode(errors="backslashreplace") if path.startswith(b"/") else None for path in paths)
    return {"output": output, "error": error}


def _common_paths(job: Job) -> Row:
    """Those that do not depend on the index."""
    one, other = (_paths(output_paths(job.spec, job.id, index)) for index in (0, 1))
    return {name: path for name, path in one.items() if path == other[name]}


def _time(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else format_time(milliseconds)


def hosts(state: State, now: int, names: Sequence[str] | None = None) -> list[Row]:
    rows = []
    for host in filter(None, map(state.hosts.get, sorted(state.hosts) if names is None else names)):
        name = host.name
        capacity, used = host.info.capacity, state.host_used[name]
        reasons = [("closed", why) for why in (host.closed, host.unhealthy, host.disk_fault)]
        reasons += ("locked", host.locked), ("busy", host.busy)
        notes = [f"{what} ({why})" for what, why in reasons if why]
        if leftover := sum(run.standing is not Standing.CURRENT for run in state.host_runs[name].values()):
            notes.append(f"still charged for {count(leftover, 'attempt')} left behind")
        runs = [run for run in state.host_runs[name].values() if run.standing is Standing.CURRENT]
        paused = (run for run in runs if run.paused_since is not None)
        rows.append(
            {
                "name": name,
                "status": host_settings.flags(state.config, host, now),
                "slots": capacity.get(SLOTS, 0),
                "slots_used": used.get(SLOTS, 0),
                "jobs": len(runs),
                "suspended_slots": sum(run.allocation.share_on(name).amounts.get(SLOTS, 0) for run in paused),
                "memory_bytes": capacity.get(MEMORY, 0),
                "memory_reserved_bytes": used.get(MEMORY, 0),
                "resources": [
                    _resource(name, total, used) for name, total in capacity.items() if name not in (SLOTS, MEMORY)
                ],
                "variables": host_settings.own_variables(state.config, host),
                "groups": host_settings.groups_of(state.config, name),
                "type": host.info.type,
                "model": host.info.model,
                "detail": "; ".join(notes),
            }
        )
    return rows


def whole(job: Job) -> Row:
    """What all the elements of an array have in common."""
    return _base(job, job.spec) | _common_paths(job)


def queues(state: State, now: int) -> list[Row]:
    counted = "pending", "running", "pending_slots", "running_slots", "suspended_slots"
    totals: defaultdict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(counted, 0))
    for name, backlog in state.jobs.backlogs().items():
        totals[name] |= {"pending": backlog.elements, "pending_slots": backlog.slots}
    for run in state.runs.values():
        if run.spec and run.standing is Standing.CURRENT:
            its, paused = totals[run.spec.queue], run.paused_since is not None
            its["running"] += 1
            for share in run.allocation.shares:
                its["suspended_slots" if paused else "running_slots"] += share.amounts.get(SLOTS, 0)
    return [
        {
            "name": name,
            "priority": queue.priority,
            "default": name == state.config.default_queue,
            "status": ["CLOSED"] * (name in state.closed_queues)
            + ["PAUSED"] * (name in state.paused_queues)
            + ["LOCKEDW"] * (not windows.status(queue.run_window, state.config.time_zone, now)[0]),
            **totals[name],
            "description": queue.description,
        }
        for name, queue in sorted(state.config.queues.items(), key=lambda item: (-item[1].priority, item[0]))
    ]


def resources(state: State) -> list[Row]:
    totals = dict.fromkeys(state.shared_used, 0) | state.config.shared_resources
    rows, capacity, probed = [], state.shared_capacity, state.probed_resources
    for name, total in sorted(totals.items()):
        row, use = _resource(name, total, state.shared_used), probed.get(name)
        row |= {"outside": None, "free": max(capacity.get(name, 0) - row["used"], 0), "status": [], "detail": ""}
        if use and use.problem:
            row |= {"status": ["STALE"], "detail": use.problem}
        elif use:
            row |= {"outside": use.outside, "detail": f"the probe reports {use.total} in all" * (use.total != total)}
        rows.append(row)
    return rows


def _resource(name: str, total: int, used: dict[str, int]) -> Row:
    return {"name": name, "total": total, "used": used.get(name, 0)}
