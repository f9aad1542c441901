"""The rows of peers.py: what each system is asked to do, and what XCE must reach."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import peers_systems as systems
from peers_systems import BARE_JOBS, SLOTS

RELATIONS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le, "under": operator.lt}
SLURMS_SHARE = 20  # it gets a twentieth of the jobs, or it would take most of the run
LATENCY_SAMPLES, COMMAND_RUNS = 3, 20


class Entry(NamedTuple):
    name: str
    start: Callable  # a context manager that yields a System; the entries of a row that name the same one share it
    measure: Callable  # of that System; it gives a figure in the row's unit
    jobs: int | None  # what the CPU time is divided by; None where most of that is idling
    prepare: Callable  # it runs once, untimed


class Target(NamedTuple):
    """Of one entry's figure against another's in the same turn."""

    entry: str
    against: str
    relation: str
    ratio: float


class Row(NamedTuple):
    title: str
    unit: str
    entries: list[Entry]
    targets: list[Target]


def rate(name, start, method, jobs, *arguments):
    def run(system, count=jobs):
        return count / system.call(method, count, *arguments)

    return Entry(name, start, run, jobs, lambda system: run(system, min(jobs, 4 * SLOTS)))


def latency(name, start):
    def run(system, samples=LATENCY_SAMPLES):
        return 1000 * system.call("latency", samples)

    return Entry(name, start, run, None, lambda system: run(system, 1))


def command(name, start, *argv):
    def run(system, runs=COMMAND_RUNS):
        return 1000 * system.call("command", argv, runs)[0]

    return Entry(name, start, run, COMMAND_RUNS, lambda system: run(system, 1))


def listing(name, start, jobs, *argv):
    def run(system):
        seconds, lines = system.call("command", argv)
        if lines != jobs + 1:
            raise RuntimeError(f"{name} printed {lines} lines for {jobs} jobs")
        return seconds

    return Entry(name, start, run, jobs, lambda system: system.call("hold", jobs))


def rows(jobs, listed):
    personal = systems.personal_cluster
    bare = Entry("bare loop", systems.bare_loop, lambda loop: BARE_JOBS / loop.spawn(), BARE_JOBS, lambda _: None)
    ahead = Target("XCE", "HyperQueue", "over", 1)

    def arrays(files):
        return [
            rate("XCE", personal, "array", jobs, files),
            rate("HyperQueue", systems.hyperqueue, "array", jobs, files),
            rate("Slurm", systems.slurm, "array", max(jobs // SLURMS_SHARE, 1), files),
        ]

    return {
        "array": Row(
            "An array with no output, in a personal cluster",
            "jobs/s",
            [*arrays(files=False), bare],
            [Target("XCE", "bare loop", "at least", 0.4), ahead],
        ),
        "files": Row("An array with an output file for each job", "jobs/s", arrays(files=True), [ahead]),
        "root": Row(
            "An array on a root worker, with a cgroup and a change of user",
            "jobs/s",
            [rate("XCE", systems.root_site, "array", jobs, False), bare],
            [Target("XCE", "bare loop", "at least", 0.25)],
        ),
        "etcd": Row(
            "An array with the log in three etcd members",
            "jobs/s",
            [rate("XCE", systems.etcd_site, "array", jobs, False), bare],
            [Target("XCE", "bare loop", "at least", 0.15)],
        ),
        "separate": Row(
            "Separate jobs from the Python client",
            "jobs/s",
            [
                rate("XCE, an array", personal, "array", jobs, False),
                rate("XCE, submit_nowait", personal, "separate", jobs),
                rate("XCE, submit", personal, "one_by_one", max(jobs // 4, 1)),
            ],
            [Target("XCE, submit_nowait", "XCE, an array", "at least", 0.5)],
        ),
        "latency": Row(
            "From submission to start, on an idle cluster",
            "ms",
            [latency("XCE", personal), latency("HyperQueue", systems.hyperqueue), latency("Slurm", systems.slurm)],
            [Target("XCE", "HyperQueue", "at most", 1)],
        ),
        "commands": Row(
            "A submitting command's whole process",
            "ms",
            [
                command("bare Python", personal, "python", "-c", "pass"),
                command("XCE, xce submit", personal, "xce", "submit", "--hold", "--", "/bin/true"),
                command("XCE, bsub", personal, "bsub", "-H", "/bin/true"),
                command("XCE, sbatch", personal, "sbatch", "--hold", "--wrap=/bin/true"),
                command("Slurm", systems.slurm, "sbatch", "--hold", "--wrap=/bin/true"),
            ],
            [Target(f"XCE, {name}", "bare Python", "at most", 3) for name in ("xce submit", "bsub", "sbatch")],
        ),
        "listing": Row(
            f"Listing {listed:,} held jobs",
            "s",
            [listing("XCE", personal, listed, "xce", "jobs"), listing("Slurm", systems.slurm, listed, "squeue", "-r")],
            [Target("XCE", "Slurm", "under", 1)],
        ),
    }
