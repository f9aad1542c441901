"""The keeper, with cgroups."""

import re
from pathlib import Path

import pytest

from tests.faults.keeper_cases import LEAVE_DESCENDANTS, KeeperCases, descendants
from tests.faults.site import end, keeper_pid, note_of, outcome
from tests.harness import kill, until
from xce.worker.keeper import cgroups, procs


@pytest.fixture
def host(cluster, site):
    """Afterwards, no cgroup of a job that has ended may be left."""
    parents = cgroups.discover()
    if not all(parents):
        pytest.skip(f"needs cgroups, but {parents.describe()}")
    yield cluster.start_worker()
    prefixes = re.findall(r"named (xce-[0-9a-f]+-)", cluster.logs())
    assert prefixes
    assert [path for parent in parents for prefix in prefixes for path in Path(parent).glob(f"{prefix}*")] == []


class TestWithCgroups(KeeperCases):
    pass


def test_a_job_runs_in_cgroups_of_its_own_with_its_memory_limit(cluster, host):
    latch = cluster.latch()
    job = cluster.submit(latch.wait, "--mem", "64M")
    _, note = note_of(cluster, job)
    for group in note.cgroups:
        assert cgroups.members((group,)) == [note.main[0]]
    (limit,) = (file for name in ("memory.max", "memory.limit_in_bytes") for file in Path(note.cgroups[-1]).glob(name))
    until(lambda: limit.read_text() == f"{64 << 20}\n", "the limit to be set")
    latch.open()
    cluster.xce("wait", job)


def test_a_cgroup_finds_a_daemon_that_no_keeper_or_launcher_ever_saw(cluster, host):
    first, second = cluster.latch(), cluster.latch()
    job = cluster.submit(f"{first.wait}\n{LEAVE_DESCENDANTS}{second.wait}")
    note, keeper = note_of(cluster, job)[1], keeper_pid(cluster)
    end(host)
    kill(keeper)
    kill(note.launcher[0])
    first.open()
    left = descendants(cluster)
    second.open()
    cluster.start_worker()
    assert outcome(cluster.ended(job)) == ("EXIT", "lost", None, 1)
    assert not any(map(procs.is_alive, left))
