"""python -m tests.faultsim {soak,seed,planted}"""

import argparse
import contextlib
import gc
import multiprocessing
import sys
import time
from collections import Counter

from tests.faultsim import coverage
from tests.faultsim.cluster import simulate
from tests.faultsim.planted import PLANTED, SEEDS, catch

STORIES = 3
PROGRESS_EVERY = 100


def _summary(seed):
    run = simulate(seed)
    return seed, run.counts, run.problem, run.problem and run.tell(short=True)


def _since(began):
    return f"in {time.monotonic() - began:.0f}s"


def soak(options):
    seeds = range(options.first, options.first + options.seeds)
    counts, failed, began = Counter(), [], time.monotonic()
    gc.freeze()
    with multiprocessing.Pool(options.jobs) if options.jobs > 1 else contextlib.nullcontext() as pool:
        for seed, its_counts, problem, story in pool.imap(_summary, seeds, 5) if pool else map(_summary, seeds):
            counts.update(its_counts)
            if story:
                failed.append(seed)
                print(story if len(failed) <= STORIES else f"Seed {seed} failed: {problem}", flush=True)
            if (done := seed - seeds.start + 1) % PROGRESS_EVERY == 0:
                print(f"Seeds {seeds.start} to {seed}: {len(failed)} of {done} failed, {_since(began)}", flush=True)
    for name in sorted({*counts, *coverage.EXPECTED}):
        print(f"{counts[name]:>10,}  {name}")
    missing = coverage.missing(counts)
    if missing:
        print(f"Never seen: {', '.join(missing)}")
    if failed:
        print(f"Failed seeds: {' '.join(map(str, failed))}")
    print(f"{len(seeds) - len(failed):,} of {len(seeds):,} seeds passed, {_since(began)}.")
    return not (failed or missing)


def one_seed(options):
    run = simulate(options.number)
    print(run.tell(short=False))
    return run.problem is None


def planted(options):
    runs = {name: catch(name) for name in PLANTED}
    for name, run in runs.items():
        verdict = f"caught by seed {run.seed}: {run.problem[:120]}" if run else f"NOT CAUGHT in {len(SEEDS)} seeds"
        print(f"{name}: {verdict}")
    return all(runs.values())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faultsim", description="Simulates a cluster under faults.")
    commands = parser.add_subparsers(required=True)
    many = commands.add_parser("soak", help="run many seeds, and count what happened in them")
    many.add_argument("--seeds", type=int, default=20_000, help="how many (default: %(default)s)")
    many.add_argument("--first", type=int, default=0, help="the first seed (default: %(default)s)")
    many.add_argument("--jobs", type=int, default=2, help="processes (default: %(default)s)")
    many.set_defaults(command=soak)
    one = commands.add_parser("seed", help="replay one seed, and tell its whole story")
    one.add_argument("number", type=int)
    one.set_defaults(command=one_seed)
    commands.add_parser("planted", help="show that each planted fault is caught").set_defaults(command=planted)
    options = parser.parse_args()
    return 0 if options.command(options) else 1


if __name__ == "__main__":
    sys.exit(main())
