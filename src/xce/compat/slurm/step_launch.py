"""Running one step: its options, its wait for room, its tasks and their statuses."""

import os
import signal
import threading
import time
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple, Self

from xce.client.launch import Place, Task, launch, shell_status
from xce.compat.main import complain
from xce.compat.options import Given
from xce.compat.slurm import environment, steps
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.ledger import Ledger
from xce.compat.slurm.reading import number, value
from xce.compat.slurm.request import KILL_WAIT, read_folder
from xce.compat.slurm.shape import BAD_GRES, UNAVAILABLE, ceiling, no_more_nodes_than_tasks, read_gpus, read_hosts
from xce.compat.slurm.steps import Room, Step
from xce.compat.slurm.times import parse_limit
from xce.compat.slurm.values import NO_INDEX, fill_pattern, parse_node_count
from xce.model.element_ids import element_id
from xce.model.errors import BadInput

Variables = Mapping[str, str]


class StepOptions(NamedTuple):
    """Those that can be checked before there is a job."""

    cyclic: bool
    kill_on_failure: bool
    append: bool
    folder: str
    environment: dict[str, str]

    @classmethod
    def read(cls, given: Given) -> Self:
        if given.text("--mpi", "none") != "none":
            raise BadInput(f"--mpi={given.text('--mpi')} is not supported: there is no PMI. Start it with mpirun.")
        if given.text("--wait", "0") != "0":
            raise BadInput("--wait is not supported: srun waits for every task. See --kill-on-bad-exit.")
        if set(given.text("--cpu-bind", "none").lower().split(",")) - {"none", "no", "quiet", "q"}:
            given.warn("--cpu-bind is ignored: tasks are not bound to cores, sockets or memory.")
        return cls(
            environment.read_order(given) == "cyclic",
            "--kill-on-bad-exit" in given and given.text("--kill-on-bad-exit") != "0",
            environment.read_open_mode(given) == "append" or "SLURM_RESTART_COUNT" in os.environ,
            os.fsdecode(read_folder(given)),
            {os.fsdecode(name): os.fsdecode(text) for name, text in environment.exported(given).items()},
        )


def run_step(given: Given, options: StepOptions, place: Place, job: Variables) -> int:
    """`job` has the job's variables, as far as they are known here."""
    gpus = dict(zip(place.slots, job.get(environment.GPU_LISTS, "").split(), strict=False))
    rooms = {host: Room(cpus, gpus[host].split(",") if host in gpus else []) for host, cpus in place.slots.items()}
    step, limit = _fitted(given, job, rooms, place), value(given, "--time", parse_limit)
    ledger = Ledger(job.get(environment.LEDGER))
    step_number, counts, taken = _enter(given, ledger, step, rooms, place, nested="SLURM_STEP_ID" in job)
    hosts = steps.ranked(counts, cyclic=options.cyclic)
    tasks = []
    for rank, (host, variables) in enumerate(zip(hosts, steps.task_variables(hosts, step_number), strict=True)):
        variables |= _share(given, step, variables, rooms[host], taken[host])
        shares = counts[host] > 1 or given.last("--cpus-per-task", "--exact")
        if shares and options.environment.get("OMP_NUM_THREADS") == os.environ.get("XCE_CPUS"):
            variables["OMP_NUM_THREADS"] = str(step.cpus_per_task)  # XCE's default is for one process on the host
        label = f"{rank:>{len(str(len(hosts) - 1))}}: " * ("--label" in given)
        tasks.append(Task(host, variables, *_streams(given, place, job, variables), options.append, label))
    if limit:
        _stop_after(limit)
    codes = launch(
        place,
        given.operands,
        tasks,
        environment=options.environment,
        cwd=options.folder,
        terminal="--pty" in given,
        kill_on_failure=options.kill_on_failure,
        say=lambda text: complain(f"srun: {text}"),
    )
    _report(hosts, codes)
    return shell_status(codes)


def _count(job: Variables, name: str) -> int | None:
    text = job.get(name, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None


def _fitted(given: Given, job: Variables, rooms: dict[str, Room], place: Place) -> Step:
    """The step that the options ask for. What they leave open follows the job, as far as that fits."""
    opening = f"Unable to create step for job {element_id(place.job, place.index)}"
    required, excluded = read_hosts(given)
    candidates = [host for host in list(rooms)[number(given, "--relative", 0) :] if host not in excluded]
    if not candidates or set(required) - set(candidates):
        raise Rejected(f"{opening}: {UNAVAILABLE}", f"The job's nodes are {', '.join(rooms)}.")
    per_node, tasks = number(given, "--ntasks-per-node"), number(given, "--ntasks")
    asked = value(given, "--nodes", parse_node_count)
    if asked and asked[0] > len(candidates):
        raise Rejected(f"Only allocated {len(candidates)} nodes asked for {asked[0]}")
    nodes = max(min(asked[1], len(candidates)) if asked else len(candidates), len(required))
    if per_node and tasks and not asked:
        nodes = min(nodes, max(ceiling(tasks, per_node), len(required)))
    inherited_per_node = _count(job, "SLURM_NTASKS_PER_NODE")
    tasks = tasks or (per_node and per_node * nodes) or _count(job, "SLURM_NTASKS") or nodes
    nodes = no_more_nodes_than_tasks(given, nodes, tasks) if asked and asked[0] > tasks else min(nodes, tasks)
    gpus, cpus = read_gpus(given), number(given, "--cpus-per-task")
    if gpus.total % nodes and not gpus.per_task:
        raise Rejected(f"{opening}: {BAD_GRES}", f"{gpus.total} GPUs do not divide evenly among {nodes} nodes.")
    on_each = 0 if gpus.per_task else gpus.per_node or gpus.total // nodes
    plain = Step(tasks, nodes, candidates, required[:nodes], cpus or 1, per_node, gpus.per_task, on_each)
    plain = plain._replace(overcommit="--overcommit" in given)
    wide = plain._replace(cpus_per_task=cpus or _count(job, "SLURM_CPUS_PER_TASK") or 1)
    for step in (wide._replace(per_node=per_node or inherited_per_node), wide, plain):
        if step.spread(rooms):
            return step
    if plain._replace(gpus_per_task=0, gpus_per_node=0).spread(rooms):
        raise Rejected(f"{opening}: {BAD_GRES}", "The job does not have that many GPUs.")
    raise Rejected(f"{opening}: More processors requested than permitted")


def _enter(
    given: Given, ledger: Ledger, step: Step, rooms: dict[str, Room], place: Place, *, nested: bool
) -> tuple[int, dict[str, int], dict[str, Room]]:
    """Waits for room. Returns the step's number, and its tasks and what it has taken on each host."""
    overlaps = nested or step.overcommit or "--overlap" in given  # the step around a nested one would never make room
    counts: dict[str, int] = {}
    taken: dict[str, Room] = {}

    def choose(free: dict[str, Room]) -> dict[str, Room] | None:
        usable = rooms if overlaps else free
        if (found := step.spread(usable)) is None:
            return None
        counts.update(found)
        taken.update(step.takes(found, usable))
        return {} if overlaps else taken

    job, began, pause = element_id(place.job, place.index), time.monotonic(), 0.0
    patience = (given.text("--immediate") and number(given, "--immediate")) or 0
    while (step_number := ledger.enter(rooms, choose)) is None:
        if "--immediate" in given and time.monotonic() - began >= patience:
            raise Rejected(f"Unable to create step for job {job}: Requested nodes are busy")
        if not pause and "--quiet" not in given:
            complain(f"srun: Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)")
        time.sleep(pause := min(pause + 0.05, 1))
    if pause and "--quiet" not in given:
        complain(f"srun: Step created for job {job}")
    return step_number, counts, taken


def _share(given: Given, step: Step, task: Variables, room: Room, taken: Room) -> dict[str, str]:
    """The variables for a task's CPUs and GPUs."""
    variables = {"SLURM_CPUS_ON_NODE": str(room.cpus)}
    if "--cpus-per-task" in given:
        variables = {"SLURM_CPUS_ON_NODE": str(taken.cpus), "SLURM_CPUS_PER_TASK": str(step.cpus_per_task)}
    if taken.gpus:
        first = int(task["SLURM_LOCALID"]) * step.gpus_per_task
        own = taken.gpus[first : first + step.gpus_per_task] or taken.gpus
        variables |= {"CUDA_VISIBLE_DEVICES": ",".join(own), "SLURM_STEP_GPUS": ",".join(taken.gpus)}
        variables["SLURM_GPUS_ON_NODE"] = str(len(taken.gpus))
    return variables


def _streams(given: Given, place: Place, job: Variables, task: Variables) -> tuple[str | None, str | None, str | None]:
    number_of_job, rank = element_id(place.job, place.index), task["SLURM_PROCID"]
    known: dict[str, int | str] = {
        "j": number_of_job,
        "J": f"{number_of_job}.{task['SLURM_STEP_ID']}",
        "A": place.job,
        "a": NO_INDEX if place.index is None else place.index,
        "s": int(task["SLURM_STEP_ID"]),
        "t": int(rank),
        "n": int(task["SLURM_NODEID"]),
        "N": task["SLURMD_NODENAME"],
        "x": job.get("SLURM_JOB_NAME", ""),
        "u": job.get("SLURM_JOB_USER", ""),
    }

    def path(key: str, own: str | None) -> str | None:
        """`own` is what stands for srun's own stream."""
        text = given.text(key, "all")
        if text.lower() == "all" or text == rank:
            return own
        if text.lower() == "none" or text.isdecimal():
            return os.devnull
        return fill_pattern(text, known).lstrip("" if text.startswith("/") else "/")  # a job's name may start with one

    output = path("--output", None)
    return path("--input", "-"), output, path("--error", None) if "--error" in given else output


def _stop_after(seconds: int) -> None:
    """The launch passes a SIGTERM on to the tasks, and they are killed if this process is."""

    def expire() -> None:
        time.sleep(seconds)
        complain("srun: error: *** STEP CANCELLED DUE TO TIME LIMIT ***")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(KILL_WAIT)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=expire, daemon=True).start()


def _report(hosts: list[str], codes: list[int]) -> None:
    failed = ((rank, outcome) for rank, outcome in enumerate(zip(hosts, codes, strict=True)) if outcome[1])
    for (_, (host, code)), run in groupby(enumerate(failed), lambda each: (each[1][0] - each[0], each[1][1])):
        first, *more = (rank for _, (rank, _) in run)
        how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
        complain(f"srun: error: {host}: {f'tasks {first}-{more[-1]}' if more else f'task {first}'}: {how}")
