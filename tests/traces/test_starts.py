"""Each start on three logs of the Parallel Workloads Archive, against those of an independent simulator."""

import csv
import gzip
import json
import subprocess
from pathlib import Path

import pytest

from tests.harness import BIN

TRACES = Path(__file__).parents[3] / "shared" / "traces"
KTH, CTC, NASA = "KTH-SP2-1996-2.1-cln", "CTC-SP2-1996-3.1-cln", "NASA-iPSC-1993-3.1-cln"


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("log", "policy", "jobs", "skipped", "wait", "slowdown"),
    [
        (CTC, "easy", 77_205, 17, 13_942.0, 48.83),
        (KTH, "easy", 28_467, 9, 6_837.5, 92.73),
        (NASA, "easy", 18_066, 173, 4.1, 1.01),
        (CTC, "fcfs", 77_205, 17, 655_548.5, 3_652.00),
        (KTH, "fcfs", 28_467, 9, 353_949.9, 6_818.32),
        (NASA, "fcfs", 18_066, 173, 8.1, 1.03),
    ],
)
def test_every_start_is_the_expected_one(tmp_path, log, policy, jobs, skipped, wait, slowdown):
    assert TRACES.is_dir(), f"The logs and their expected starts must be in {TRACES}."
    starts = tmp_path / "starts.csv"
    command = [BIN / "xce", "sim", "run", TRACES / f"{log}.swf.gz", "--policy", policy, "--starts", starts, "--json"]
    summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    with starts.open() as ours, gzip.open(TRACES / f"{log}.{policy}.csv.gz", "rt") as theirs:
        pairs = list(zip(csv.reader(ours), csv.reader(theirs), strict=True))
    assert [pair for pair in pairs if pair[0] != pair[1]][:5] == []
    assert (len(pairs) - 1, summary["jobs"], sum(summary["skipped"].values())) == (jobs, jobs, skipped)
    assert summary["mean_wait_seconds"] == pytest.approx(wait, abs=0.051)
    assert summary["mean_slowdown"] == pytest.approx(slowdown, abs=0.0051)
