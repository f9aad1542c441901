"""XCE against HyperQueue, Slurm and a bare loop, which take turns so that all meet the same machine.

Every job is /bin/true on one of 16 slots, with an environment of a few variables. An ordinary user submits it: you, or
under root an account that is made for the run. Each row has clusters of its own, warmed by a few jobs. A rate is timed
from the submission until the client knows that all have ended well. A target is judged by the median of the turns'
ratios. CPU time includes what a system puts off until after its turn.

bare loop   Two processes that only start and reap 4,000 jobs, with 16 in flight between them, and no output files.
XCE         Default settings: every commit synced, recording on, the API server running, every descendant tracked.
            With etcd it has one controller. Commands submit held jobs, so that no job competes with them.
HyperQueue  The server and worker of its Python package, which cannot keep a journal, so nothing is durable. A task
            opens one output file or none, as XCE's jobs do. Its client asks every 10 ms whether all have ended.
Slurm       Tuned for speed, with no accounting, and given a twentieth of the jobs. Its times include the start of
            sbatch, and squeue asks every 100 ms. It needs root.

HyperQueue is installed from PyPI on the first run. Both peers run in networks that have only loopback.
"""

import argparse
import json
import os
import platform
import re
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))

import peers_cpu
import peers_systems
from peers_ground import Unavailable, ground
from peers_plot import figure, plot
from peers_rows import RELATIONS, rows

PEERS = {"hyperqueue": peers_systems.hyperqueue, "slurm": peers_systems.slurm}
LEFT_OUT = "was left out"


def summary(values):
    return {"median": statistics.median(values), "least": min(values), "most": max(values), "turns": values}


def one_turn(entry, system):
    """Returns the figure, and the microseconds of CPU time for each job, by role."""
    os.sync()  # or one system's commits would pay for the files of the last
    before = system.cpu()
    value = entry.measure(system)
    seconds = peers_cpu.spent(before, peers_cpu.at_rest(system.cpu))
    return value, {role: each * 1e6 / entry.jobs for role, each in seconds.items() if entry.jobs}


def take_turns(row, place, turns, without):
    """Returns the turns of each entry, and why the others have none."""
    systems, skipped = {}, {}
    with ExitStack() as stack:
        for entry in row.entries:
            try:
                if entry.start in without:
                    raise Unavailable(LEFT_OUT)
                if entry.start not in systems:
                    systems[entry.start] = stack.enter_context(entry.start(place))
            except Unavailable as problem:
                skipped[entry.name] = str(problem)
        entries = [entry for entry in row.entries if entry.name not in skipped]
        if not any(entry.name.startswith("XCE") for entry in entries):
            return {}, skipped
        for entry in entries:
            entry.prepare(systems[entry.start])
            peers_cpu.at_rest(systems[entry.start].cpu)
        taken = {entry.name: [] for entry in entries}
        for _ in range(turns):
            for entry in entries:
                taken[entry.name].append(one_turn(entry, systems[entry.start]))
            entries.append(entries.pop(0))  # so that none is always first
    return taken, skipped


def measure(row, place, turns, without):
    taken, skipped = take_turns(row, place, turns, without)
    entries, targets = {}, []
    for name, each in taken.items():
        values, cpus = zip(*each, strict=True)
        cpu = {role: statistics.median(turn.get(role, 0) for turn in cpus) for role in set().union(*cpus)}
        entries[name] = summary(values) | {"cpu_microseconds": dict(sorted(cpu.items(), key=lambda pair: -pair[1]))}
    for target in row.targets:
        measured = holds = None
        if {target.entry, target.against} <= entries.keys():
            measured = summary([a[0] / b[0] for a, b in zip(taken[target.entry], taken[target.against], strict=True)])
            holds = RELATIONS[target.relation](measured["median"], target.ratio)
        targets.append(target._asdict() | {"measured": measured, "holds": holds})
    return {"title": row.title, "unit": row.unit, "entries": entries, "skipped": skipped, "targets": targets}


def passes(result):
    """A target that could not be measured fails, unless its peer was left out on purpose."""
    return all(each["holds"] or result["skipped"].get(each["against"]) == LEFT_OUT for each in result["targets"])


def spread(result):
    return f"{figure(result['median'])} ({figure(result['least'])} to {figure(result['most'])})"


def show(result):
    for name, entry in result["entries"].items():
        cpu = entry["cpu_microseconds"]
        parts = ", ".join(f"{role} {each:,.0f}" for role, each in cpu.items() if round(each))
        cost = f"{sum(cpu.values()):>7,.0f} µs of CPU a job: {parts}" if cpu else ""
        print(f"  {name:<19}{spread(entry):<25} {cost}".rstrip())
    for name, why in result["skipped"].items():
        print(f"  {name:<19}{why}")
    for target in result["targets"]:
        verdict = {True: "holds", False: "MISSED", None: "not measured"}[target["holds"]]
        measured = f"{spread(target['measured'])}; " if target["measured"] else ""
        wanted = f"the target is {target['relation']} {target['ratio']}"
        print(f"  {verdict}: {target['entry']} / {target['against']}: {measured}{wanted}", flush=True)


def machine(place):
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    python = subprocess.run([place.python, "-V"], capture_output=True, text=True, check=True).stdout.strip()
    return f"{len(os.sched_getaffinity(0))} cores of {models[0]}, Linux {platform.release()}, {python}"


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main():
    names = list(rows(1, 1))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(names)}; by default all")
    parser.add_argument("--turns", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--jobs", type=positive, default=2000, help="in each turn of a rate; default: %(default)s")
    parser.add_argument("--listed", type=positive, default=100_000, metavar="JOBS", help="default: %(default)s")
    parser.add_argument("--without", action="append", choices=PEERS, default=[], help="leave a peer out")
    parser.add_argument("--json", type=Path, default="peers.json", metavar="PATH", help="default: %(default)s")
    parser.add_argument("--plot", type=Path, default="peers.svg", metavar="PATH", help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows).difference(names):
        parser.error(f"there is no row '{min(unknown)}'; choose from {', '.join(names)}")
    for path in (arguments.json, arguments.plot):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that all is cleared up
    os.umask(0o022)
    every_row, without = rows(arguments.jobs, arguments.listed), [PEERS[name] for name in arguments.without]
    with ground() as place:
        results = {"machine": machine(place), "jobs": arguments.jobs, "turns": arguments.turns, "rows": {}}
        print(f"{results['machine']}; medians of {arguments.turns} turns, with the least and the most")
        for name in arguments.rows or names:
            print(f"\n{name}: {every_row[name].title}, in {every_row[name].unit}", flush=True)
            results["rows"][name] = measure(every_row[name], place, arguments.turns, without)
            show(results["rows"][name])
            arguments.json.write_text(json.dumps(results, indent=1) + "\n")
            arguments.plot.write_text(plot(results))
    return not all(map(passes, results["rows"].values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
