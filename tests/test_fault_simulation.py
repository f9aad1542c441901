"""A fixed share of the fault simulation. `python -m tests.faultsim soak` runs far more of it."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.faultsim import coverage
from tests.faultsim.cluster import simulate
from tests.faultsim.planted import PLANTED, catch

SEEDS = 300
CHUNK = 25


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(CHUNK, SEEDS, CHUNK))])
def test_the_promises_hold_through_faults(first):
    for seed in range(first, first + CHUNK):
        run = simulate(seed)
        assert run.problem is None, run.tell(short=True)


@pytest.mark.slow
def test_the_fixed_seeds_meet_every_fault_and_every_kind_of_report_entry():
    counts = Counter()
    for seed in range(SEEDS):
        counts.update(simulate(seed).counts)
        if not coverage.missing(counts):
            break
    assert coverage.missing(counts) == []


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught_and_its_seed_is_told(name):
    run = catch(name)
    assert run is not None
    story = run.tell(short=True)
    assert story.endswith(f"python -m tests.faultsim seed {run.seed}")
    assert 2 < len(story.splitlines()) < 50


def test_a_seed_tells_the_same_story_whatever_the_hash_order():
    def replay(hash_seed):
        command = [sys.executable, "-m", "tests.faultsim", "seed", "7"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment, text=True)

    assert replay("1") == replay("2") == simulate(7).tell(short=False) + "\n"
