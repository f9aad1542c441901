"""The job rate of a personal cluster with default settings, as a share of the bare spawn rate.

The bare rate is that of two processes which do nothing but start /bin/true and reap it, with 16 in flight between
them. XCE's is that of an array of /bin/true on 16 slots with --output /dev/null, from the start of `xce submit` to
the end of `xce wait`. They take turns, so that both meet the same machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SLOTS, SPAWNERS, BARE_JOBS = 16, 2, 4000
TARGET = 0.2

SPAWNER = """
import os, sys
jobs, slots = map(int, sys.argv[1:])
print(flush=True)
input()
for started in range(jobs + slots):
    if started >= slots and os.wait()[1]:
        sys.exit("/bin/true failed")
    if started < jobs:
        os.posix_spawn("/bin/true", ["/bin/true"], {"PATH": "/usr/bin:/bin"})
print(flush=True)
"""


def bare_rate():
    command = [sys.executable, "-I", "-S", "-c", SPAWNER, str(BARE_JOBS // SPAWNERS), str(SLOTS // SPAWNERS)]
    spawners = [subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(SPAWNERS)]
    for spawner in spawners:
        spawner.stdout.readline()  # Python's own start is not timed
    began = time.perf_counter()
    for spawner in spawners:
        spawner.stdin.write(b"\n")
    for spawner in spawners:
        spawner.stdout.readline()
    elapsed = time.perf_counter() - began
    if any(spawner.wait() for spawner in spawners):
        sys.exit("A spawner failed.")
    return BARE_JOBS / elapsed


def xce(*arguments):
    command = [Path(sys.executable).with_name("xce"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def xce_rate(jobs):
    began = time.perf_counter()
    job = xce("submit", "--array", f"1-{jobs}", "--output", "/dev/null", "--", "/bin/true")
    xce("wait", job)
    elapsed = time.perf_counter() - began
    done = json.loads(xce("jobs", job, "--state", "DONE", "--json"))
    if len(done) != jobs:
        sys.exit(f"Only {len(done)} of {jobs} elements are DONE.")
    return jobs / elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=4000)
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    shares = []
    # Not /tmp, which is often in memory: every commit must really be synced.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        os.environ["XCE_HOME"] = home
        xce("up", "--slots", SLOTS)
        try:
            print(next(Path(home).glob("workers/*/keeper.log")).read_text().partition(" INFO ")[2].strip())
            for _ in range(arguments.turns):
                bare, ours = bare_rate(), xce_rate(arguments.jobs)
                shares.append(ours / bare)
                print(f"bare {bare:6.0f}/s   xce {ours:6.0f}/s   share {shares[-1]:.2f}")
        finally:
            xce("down")
    median = statistics.median(shares)
    print(f"median share {median:.2f} (from {min(shares):.2f} to {max(shares):.2f}); the target is {TARGET}")
    return median < TARGET


if __name__ == "__main__":
    sys.exit(main())
