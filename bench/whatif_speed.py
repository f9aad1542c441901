"""The speed of a what-if: the KTH log under EASY, beside a loop that only counts processors.

Both are given jobs that are already read, and must come to the same starts. They take turns, and their CPU time is
measured. Then the whole command, reading and figures included, runs on the log and on ten copies of it, end to end.
"""

import argparse
import bisect
import gzip
import heapq
import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from xce.sim.whatif import swf
from xce.sim.whatif.scenario import scenario
from xce.sim.whatif.simulation import simulate

KTH = Path(__file__).resolve().parents[2] / "shared" / "traces" / "KTH-SP2-1996-2.1-cln.swf.gz"
RATE, SHARE = 10_000, 0.15  # either will do
COPIES, MOST_GROWTH = 10, 12


def bare_easy(jobs, free):
    """`jobs` are (submit, run, size, estimate), in order. Returns their starts."""
    starts, queue, ends, expected, arrived = [None] * len(jobs), [], [], [], 0

    def start(number):
        nonlocal free
        _, run, size, estimate = jobs[number]
        starts[number], free = now, free - size
        heapq.heappush(ends, (now + run, now + estimate, size))
        bisect.insort(expected, (now + estimate, size))

    while ends or arrived < len(jobs):
        now = min(ends[0][0] if ends else math.inf, jobs[arrived][0] if arrived < len(jobs) else math.inf)
        while ends and ends[0][0] == now:
            _, limit, size = heapq.heappop(ends)
            expected.remove((limit, size))
            free += size
        while arrived < len(jobs) and jobs[arrived][0] == now:
            queue.append(arrived)
            arrived += 1
        while queue and jobs[queue[0]][2] <= free:
            start(queue.pop(0))
        if not queue or not free:
            continue
        extra, shadow = free - jobs[queue[0]][2], None
        for limit, size in expected:
            if extra >= 0 and limit > shadow:
                break
            extra, shadow = extra + size, limit
        for number in queue[1:]:
            _, _, size, estimate = jobs[number]
            if size <= free and (now + estimate <= shadow or size <= extra):
                extra -= size if now + estimate > shadow else 0
                queue.remove(number)
                start(number)
    return starts


def timed(work, *arguments):
    began = time.process_time()
    result = work(*arguments)
    return time.process_time() - began, result


def side_by_side(log, turns):
    with log.open("rb") as file:
        workload = swf.read(file, log.name, None, None, None, lambda _: None)
    easy = scenario(workload, "", policy="easy")
    jobs = [(task.due, task.run, task.spec.needs["slots"], task.spec.time_limit) for task in workload.tasks]
    rates, shares = [], []
    for _ in range(turns):
        bare, starts = timed(bare_easy, jobs, easy.capacity["slots"])
        ours, result = timed(simulate, workload, easy)
        if [course.start for course in result.finished] != starts:
            sys.exit("The two do not come to the same starts.")
        del result
        rates.append(len(jobs) / ours)
        shares.append(bare / ours)
        print(f"bare {len(jobs) / bare:7.0f} jobs/s   xce {rates[-1]:6.0f} jobs/s   share {shares[-1]:.3f}")
    return statistics.median(rates), statistics.median(shares)


def write_copies(log, path):
    with gzip.open(log, "rt") as file:
        lines = file.readlines()
    rows = [line.split() for line in lines if line.strip() and not line.startswith(";")]
    last_id, length = (max(int(row[field]) for row in rows) for field in (0, 1))
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(line for line in lines if line.startswith(";"))
        for copy in range(COPIES):
            for number, submit, *rest in rows:
                print(int(number) + copy * last_id, int(submit) + copy * length, *rest, file=file)


def whole_command(log):
    """Returns its CPU time."""

    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, command = spent(), [Path(sys.executable).with_name("xce"), "sim", "run", log, "--policy", "easy", "--json"]
    jobs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["jobs"]
    seconds = spent() - before
    print(f"the whole command: {jobs:,} jobs in {seconds:.1f} s, {jobs / seconds:.0f} jobs/s")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--log", type=Path, default=KTH, help="a gzipped SWF file")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    rate, share = side_by_side(arguments.log, arguments.turns)
    print(f"median {rate:.0f} jobs/s, share {share:.3f}; the target is {RATE:,} jobs/s or a share of {SHARE}")
    with tempfile.TemporaryDirectory() as folder:
        write_copies(arguments.log, copies := Path(folder, "copies.swf.gz"))
        once = whole_command(arguments.log)
        growth = whole_command(copies) / once
    print(f"{COPIES} times the jobs take {growth:.1f} times as long; the target is at most {MOST_GROWTH}")
    return (rate < RATE and share < SHARE) or growth > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
