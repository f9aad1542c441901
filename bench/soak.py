"""Do memory, open files and logs stay flat under a steady load? Exits with 1 if any grows.

A personal cluster with default settings is given the same mix each second: an array, separate jobs, failures, retries,
dependencies, cancellations, and reads by commands and over HTTP.

Request keys are kept for 15 minutes and a worker's spool for 10, so both grow at first. What follows the warm-up is
cut in two halves. Memory and open files are flat if the second half's median is within their margin of the first's.
Files are trimmed in steps, so their peaks are compared. The history, and the recording up to its limit, grow by design.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

from scale_site import QUIET, require, resident_bytes, site

SLOTS, SAMPLE_EVERY = 16, 2
# How each half is summed up, and the margin: a share, plus an amount.
TESTS = {
    "memory": (median, 0.02, 1e6),
    "open files": (median, 0, 3),
    "messages": (max, 0, 32e3),
    "log": (max, 0.15, 1e6),
}


def one_second(cluster, second, elements):
    """Returns the jobs that it has submitted."""
    array = cluster.queue(array=[[1, elements, 1]])
    each = (([b"/bin/true", b"%d.%d" % (second, n)], {"name": f"job-{second}-{n}", **QUIET}) for n in range(20))
    separate = cluster.queue_all(each)
    failing = cluster.queue(b"/bin/false", retries=1, environment=[b"SECOND=%d" % second])
    dependant = cluster.queue(after=[["done", [array]]], output=os.fsencode(cluster.work / "shared.out"))
    cancelled = [cluster.queue(b"sleep", b"60"), cluster.queue(hold=True), cluster.queue(resources={"slots": 99})]
    cluster.call("Why", job=[cancelled[-1]])
    cluster.call("ListJobs", jobs=[[job] for job in separate])
    cluster.call("Story", job=[failing])
    cluster.get(("/api/v1/status", "/api/v1/jobs", "/metrics", f"/api/v1/jobs/{array}/story")[second % 4])
    cluster.write("Control", action="cancel", jobs=[[job] for job in cancelled])
    if second % 5 == 0:
        cluster.xce(("jobs", "hosts", "queues", "status")[second // 5 % 4])
    return [array, *separate, failing, dependant, *cancelled]


def size_of(folder, pattern):
    total = 0
    for path in Path(folder).glob(pattern):
        with suppress(FileNotFoundError):  # it has just been trimmed
            total += path.stat().st_size
    return total


def sample(cluster, pids):
    found = {}
    for role, pid in pids.items():
        found[role, "memory"] = resident_bytes(pid)
        found[role, "open files"] = len(os.listdir(f"/proc/{pid}/fd"))
        found[role, "messages"] = os.stat(f"/proc/{pid}/fd/2").st_size
    found["controller", "log"] = size_of(cluster.home, "state/log.db*") + size_of(cluster.home, "state/snapshot")
    found["keeper", "log"] = size_of(cluster.home, "workers/*/spool/*")
    return found


def run(seconds, elements):
    """Returns the samples of each measure, with their times."""
    samples = defaultdict(list)
    with site() as cluster:
        cluster.run_all(SLOTS)
        pids = {role: daemon.pid for role, daemon in cluster.daemons.items()}
        pids["keeper"] = next(each["keeper_pid"] for each in cluster.call("Status")["daemons"] if "keeper_pid" in each)
        began, second = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds:
            if second % SAMPLE_EVERY == 0:
                for measure, value in sample(cluster, pids).items():
                    samples[measure].append((elapsed, value))
            jobs = one_second(cluster, second, elements)
            counts = cluster.call("Wait", jobs=[[job] for job in jobs], seconds=60)
            done, failed = (sum(each.get(state, 0) for each in counts) for state in ("DONE", "EXIT"))
            require((done, failed) == (elements + 21, 4), f"{done} jobs were DONE and {failed} EXIT.")
            second += 1
            time.sleep(max(began + second - time.monotonic(), 0))
        history, recording = (size_of(cluster.home, files) / 1e6 for files in ("state/history.db*", "recording/*"))
    print(f"{second * (elements + 25):,} jobs in {seconds:.0f} s, {second / seconds:.0%} of the load that was meant")
    require(second >= seconds / 2, "The cluster took less than half of the load.")
    print(f"the history has {history:,.0f} MB and the recording {recording:,.0f} MB")
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--warm-up", type=float, default=16, help="minutes of those")
    parser.add_argument("--elements", type=int, default=200, help="of each second's array")
    options = parser.parse_args()
    if options.minutes < options.warm_up + 0.5:
        parser.error("the soak must go on for half a minute after its --warm-up")
    start, middle, grew = options.warm_up * 60, (options.warm_up + options.minutes) * 30, False
    samples = run(options.minutes * 60, options.elements)
    print(f"{'':<24}{'first half':>14}{'second half':>14}{'allowed':>14}")
    for (role, what), values in sorted(samples.items()):
        summary, share, amount = TESTS[what]
        first = summary(value for at, value in values if start <= at < middle)
        second, allowed = summary(value for at, value in values if at >= middle), first * (1 + share) + amount
        verdict, grew = "flat" if second <= allowed else "GROWS", grew or second > allowed
        print(f"{role:<12}{what:<12}{first:>14,.0f}{second:>14,.0f}{allowed:>14,.0f}  {verdict}")
    return grew


if __name__ == "__main__":
    sys.exit(main())
