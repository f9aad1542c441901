"""The further fields of a job's row, from which commands make their long listings. They are not public."""

from itertools import islice

from msgspec import msgpack, to_builtins

from xce.model import conditions, windows
from xce.model.attempt import Ending, Run, Stop
from xce.model.conditions import After, Count, Known, OnJob, Paired
from xce.model.job import Job, JobState
from xce.model.placing import ANYWHERE
from xce.model.resources import GPUS, MEMORY, SLOTS, Allocation, is_gpu, lacking
from xce.model.spec import Command, JobSpec
from xce.model.units import format_time
from xce.state.cluster import State
from xce.state.views import Row

COMMAND_CHARACTERS = 4096
SHOWN = 100  # of an array's ranges, and of a dependency's leaves


class Details:
    """Serves one page."""

    def __init__(self, state: State, now: int) -> None:
        self._state, self._now = state, now
        self._common: dict[int, tuple[Row, tuple[str, str]]] = {}

    def add(self, row: Row, job: Job) -> None:
        """A row that still needs its ending then goes to `finish`."""
        if job.id not in self._common:
            self._common[job.id] = _request(job), self._why_ready_ones_wait(job)
        common, (waits, why) = self._common[job.id]
        index = row["indices"][0] if "indices" in row else row["index"] or 0
        row |= common | {"restarts": max(row["attempt"] - 1, 0)} | self._times(job, self._now)
        if attempt := job.running.get(index):
            row |= self._running(job, self._state.runs[attempt])
        elif row["state"] is JobState.HELD:
            row["waits"] = "held"
        elif row["state"] is JobState.PEND and index in job.ready:
            row |= {"waits": waits, "detail": row["detail"] or why}
        elif row["state"] is JobState.PEND:
            never = isinstance(job.waiting_on, Known) or index in job.failed_by_partners
            row["waits"] = "never" if never else "dependency"
        elif dropped := next((each for each in job.dropped if index in each.indices), None):
            row |= {"by": dropped.by} | self._times(job, dropped.at)

    def finish(self, row: Row, job: Job, ending: Ending) -> None:
        finding = ending.finding
        end = finding.finished_at or job.ended_at or self._now
        row |= {"by": ending.by} | self._times(job, finding.started_at or end, end, ending.paused, ending.yielded)
        if ending.allocation:
            row |= _placed(job.spec, ending.allocation)

    def _running(self, job: Job, run: Run) -> Row:
        now = self._now
        return {
            **_placed(job.spec, run.allocation),
            **self._times(job, run.started_at or now, now, run.paused_by(now), run.yielded_by(now)),
            "by": run.by if run.suspended or run.stop is Stop.CANCEL else None,
            "preempted": run.yielded,
        }

    def _times(self, job: Job, began: int, ended: int = 0, paused: int = 0, yielded: int = 0) -> Row:
        """An array has one time for which any of its elements was held."""
        waited, took = max(began - job.submitted_at, 0), max(ended - began, 0)
        held = min(job.held_for + (max(self._now - job.held_since, 0) if job.held_since else 0), waited)
        paused = min(paused, took)
        yielded = min(yielded, paused)
        times = {"pending": waited - held, "held": held, "run": took - paused}
        times |= {"suspended": paused - yielded, "preempted": yielded}
        return {f"{name}_seconds": time / 1000 for name, time in times.items()}

    def _why_ready_ones_wait(self, job: Job) -> tuple[str, str]:
        """As far as the state alone can tell. `xce why` asks the scheduler."""
        state, spec = self._state, job.spec
        queue = state.config.queues.get(spec.queue)
        if not job.pending:
            return "", ""
        if spec.queue in state.paused_queues:
            return "queue_paused", ""
        if spec.begin is not None and spec.begin > self._now:
            return "begin", ""
        if state.awaited_hosts:
            return "restore", ""
        if spec.max_running is not None and len(job.running) >= spec.max_running:
            return "array_cap", f"its array is at its cap of {spec.max_running} running"
        if queue and not windows.status(queue.run_window, state.config.time_zone, self._now)[0]:
            return "window", "the run window of its queue is closed"
        lacks = [
            each.shared and lacking(each.shared, state.shared_capacity, state.shared_used) for each in spec.variants()
        ]
        if all(lacks):
            return "shared", f"too little {lacks[0]} is free"
        return "resources", "waits for room, or for its turn"


def _request(job: Job) -> Row:
    spec, extras, placing, left = job.spec, job.spec.extras, job.spec.placing or ANYWHERE, job.waiting_on
    return {
        "uid": spec.uid,
        "cwd": spec.cwd.decode(errors="backslashreplace"),
        "submit_host": spec.submit_host,
        "host_count": spec.hosts,
        "exclusive": spec.exclusive,
        "select": spec.select,
        "on_hosts": placing.on_hosts,
        "not_on_hosts": placing.not_on_hosts,
        "resources": _other_resources(spec),
        "gpu_type": next((name.partition(":")[2] for name in spec.needs if is_gpu(name) and name != GPUS), None),
        "tasks": placing.tasks.count if placing.tasks else None,
        "slots": [],
        "begin": None if spec.begin is None else format_time(spec.begin),
        "deadline": None if extras.deadline is None else format_time(extras.deadline),
        "rerun": spec.rerun,
        "array": spec.array if spec.array is None else spec.array[:SHOWN],
        "max_running": spec.max_running,
        "dependency": [_leaf(leaf) for leaf in islice(conditions.leaves(left), SHOWN)],
        "dependency_text": "" if left is None else conditions.describe(left),
        "handling": to_builtins(spec.handling) if spec.handling else {},
        "argv": None,
        "script": None,
        "waits": None,
        "by": None,
        "preempted": False,
    }


def _leaf(leaf: OnJob) -> tuple[str, int, int | None]:
    if isinstance(leaf, After):
        return leaf.want, leaf.job, leaf.index
    return "each" if isinstance(leaf, Paired) else "count" if isinstance(leaf, Count) else "singleton", leaf.job, None


def _other_resources(spec: JobSpec) -> dict[str, int]:
    return {
        name: n for name, n in (spec.needs | spec.shared).items() if name not in (SLOTS, MEMORY) and not is_gpu(name)
    }


def _placed(spec: JobSpec, allocation: Allocation) -> Row:
    slots = [share.amounts.get(SLOTS, 0) for share in allocation.shares]
    return {
        "host_count": len(slots),
        "slots": slots,
        "total_cpus": sum(slots),
        "resources": _other_resources(spec.with_alternative(allocation.alternative)),
    }


def command(packed: bytes) -> Row:
    """Only for the job's owner and for operators."""
    found, words, room = msgpack.decode(packed, type=Command), [], COMMAND_CHARACTERS
    for word in found.argv:
        if room > 0:
            words.append(word[:room].decode(errors="backslashreplace"))
            room -= len(word) + 1
    script = None if found.script is None else found.script[:COMMAND_CHARACTERS].decode(errors="backslashreplace")
    return {"argv": words, "script": script}
