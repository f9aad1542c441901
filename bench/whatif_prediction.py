"""Whether a what-if predicts: a real run's history, simulated with its licences doubled, against a second real run.

Each run is a personal cluster of its own, which is given the same sleeping jobs at the same times: plain ones and
arrays, narrow and wide, most of them needing licences. The real waits are those that `xce jobs` shows.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

SLOTS, LICENCES = 12, 3
SUBMISSIONS, PAUSE = 24, 0.4
TARGET = 0.15


def xce(*arguments):
    command = [Path(sys.executable).with_name("xce"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def submissions(seed):
    chance = random.Random(seed)
    for _ in range(SUBMISSIONS):
        options = ["--cpus", chance.choice((1, 1, 2, 4)), "--time", f"{chance.choice((4, 6, 10))}s"]
        if licences := chance.choice((0, 1, 1, 1, 1, 2)):
            options += ["--resource", f"vcs={licences}"]
        if chance.random() < 0.4:
            options += ["--array", f"1-{chance.randint(3, 6)}"]
        yield [*options, "--output", "/dev/null", "--", "sleep", f"{chance.uniform(1, 2.5):.2f}"]


@contextmanager
def cluster(home, config):
    os.environ["XCE_HOME"] = str(home)
    xce("up", "--slots", SLOTS)
    try:
        xce("config", "apply", config)
        yield
    finally:
        xce("down")


def real_mean_wait(seed):
    began, ids = time.monotonic(), []
    for number, options in enumerate(submissions(seed)):
        time.sleep(max(began + number * PAUSE - time.monotonic(), 0))
        ids.append(xce("submit", *options))
    xce("wait", *ids)
    moment = datetime.fromisoformat
    jobs = json.loads(xce("jobs", "--all", "--json"))
    return statistics.fmean((moment(job["started_at"]) - moment(job["submitted_at"])).total_seconds() for job in jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    seed = parser.parse_args().seed
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        few, doubled = Path(name, "few.yaml"), Path(name, "doubled.yaml")
        few.write_text(f"shared_resources: {{vcs: {LICENCES}}}")
        doubled.write_text(f"shared_resources: {{vcs: {2 * LICENCES}}}")
        with cluster(Path(name, "first"), few):
            first = real_mean_wait(seed)
            comparison = json.loads(xce("sim", "compare", "--config", doubled, "--json"))
        with cluster(Path(name, "second"), doubled):
            second = real_mean_wait(seed)
    again, predicted = (comparison[side]["mean_wait_seconds"] for side in "ab")
    print(f"the mean wait of {comparison['b']['jobs']} jobs")
    print(f"with {LICENCES} licences: real {first:6.2f} s   simulated {again:6.2f} s   error {again / first - 1:+.1%}")
    error = predicted / second - 1
    print(f"with {2 * LICENCES} licences: real {second:6.2f} s   predicted {predicted:6.2f} s   error {error:+.1%}")
    print(f"the target for the prediction is {TARGET:.0%}")
    return abs(error) > TARGET


if __name__ == "__main__":
    sys.exit(main())
