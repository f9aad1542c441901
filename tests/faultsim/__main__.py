"""python -m tests.faultsim {soak,seed,planted}"""

import argparse
import sys

from tests.faultsim.cluster import simulate
from tests.faultsim.planted import PLANTED, SEEDS, catch
from tests.faultsim.soak import Soak


def soak(options):
    return Soak(range(options.first, options.first + options.seeds)).run(options.jobs)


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
