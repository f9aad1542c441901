"""python -m tests.fuzz [TARGET...]"""

import argparse
import logging
import random
import resource
import sys

from tests.fuzz import stored, written
from tests.fuzz.search import search

TARGETS = written.TARGETS | stored.TARGETS
MEMORY = 2 << 30


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.fuzz",
        description="Changes valid inputs at random. It fails if one is neither read rightly nor refused clearly.",
        epilog=f"targets: {' '.join(TARGETS)}",
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="the start of its name; by default all")
    parser.add_argument("--seconds", type=float, default=240, help="CPU time for all together (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default a new one")
    options = parser.parse_args()
    for start in options.targets:
        if not any(name.startswith(start) for name in TARGETS):
            parser.error(f"no target starts with '{start}'")
    names = [name for name in TARGETS if name.startswith(tuple(options.targets) or "")]
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    logging.disable()
    tried = found = 0
    for name in names:
        result = search(TARGETS[name], options.seed, options.seconds / len(names))
        print(f"{name:<26}{result.tried:>9,} tried{result.accepted:>9,} accepted", flush=True)
        for finding in result.findings:
            print(f"  {finding.place}: {finding.problem}\n    {finding.data!r}", flush=True)
        tried, found = tried + result.tried, found + len(result.findings)
    print(f"Seed {options.seed}: {found} found in {tried:,} inputs.")
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main())
