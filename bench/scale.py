"""Does XCE stay flat as it grows? Each row prints its target and whether that holds. Exits with 1 on a miss.

The daemons are real, with default settings but for the policies that a row names. To fill a cluster quickly, its
state is made with XCE's own `apply`, and saved as the controller would save it.
"""

import argparse
import signal
import sys

import scale_hosts
import scale_jobs

ROWS = {
    "array": scale_jobs.array,
    "memory": scale_jobs.memory,
    "backlog": scale_jobs.backlog,
    "stall": scale_jobs.stall,
    "restart": scale_jobs.restart,
    "hosts": scale_hosts.hosts,
}


def main():
    rows = "\n".join(f"  {name:<9}{row.__doc__.splitlines()[0]}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"rows:\n{rows}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default all")
    parser.add_argument("--jobs", type=int, default=1_000_000, help="the large number of jobs")
    parser.add_argument("--requested", type=int, default=30_000, help="how many more `memory` really submits")
    parser.add_argument("--shapes", type=int, default=1000)
    parser.add_argument("--hosts", type=int, default=10_000, help="the large number of hosts")
    parser.add_argument("--rate", type=int, default=1500, help="jobs a second that the stand-in hosts finish")
    parser.add_argument("--store", choices=("etcd", "sqlite"), default="etcd", help="for `stall` and `hosts`")
    parser.add_argument("--turns", type=int, default=5)
    sizes = parser.parse_args()
    if unknown := set(sizes.rows) - ROWS.keys():
        parser.error(f"there is no row '{min(unknown)}'")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no daemon is left behind
    missed = False
    for name in sizes.rows or ROWS:
        print(f"{name}: {ROWS[name].__doc__.splitlines()[0]}", flush=True)
        for holds, figure, target in ROWS[name](sizes):
            print(f"  {'holds ' if holds else 'MISSED'} {figure}; the target is {target}", flush=True)
            missed |= not holds
    return missed


if __name__ == "__main__":
    sys.exit(main())
