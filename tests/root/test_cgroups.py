"""The keeper, with cgroups."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.faults.keeper_cases import LEAVE_DESCENDANTS, KeeperCases, descendants
from tests.faults.site import end, keeper_pid, note_of, outcome
from tests.field import test_processes, test_storage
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
    test_14_what_a_job_leaves = staticmethod(
        test_processes.test_14_what_a_job_leaves_is_dead_before_its_end_is_told_and_its_slots_are_reused
    )
    test_22_a_damaged_file = staticmethod(
        test_storage.test_22_a_worker_sets_a_damaged_file_aside_and_its_jobs_do_not_run_on_unseen
    )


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


@pytest.fixture
def groups():
    """Those of a job with a memory limit."""
    parents = cgroups.discover()
    if not all(parents):
        pytest.skip(f"needs cgroups, but {parents.describe()}")
    name = f"xce-test-{os.urandom(4).hex()}"
    made = tuple(f"{parent}/{name}" for parent in cgroups.parents_for(parents, limited=True, anothers=False))
    for group in made:
        os.mkdir(group)
    yield made
    cgroups.remove(made)


def test_a_process_in_a_cgroup_that_its_job_made_is_still_a_member(groups):
    os.mkdir(inner := f"{groups[0]}/inner")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=lambda: cgroups.join((inner,))) as process:
        assert cgroups.members(groups) == [process.pid]


def test_a_job_at_its_memory_limit_cannot_swap_whether_or_not_swap_is_accounted(groups):
    assert cgroups.limit_memory(groups, 64 << 20)
    files = [file for name in ("memory.swap.max", "memory.swappiness") for file in Path(groups[-1]).glob(name)]
    assert [file.read_text() for file in files] == ["0\n"]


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


def test_a_worker_in_a_delegated_cgroup_enables_its_controllers_and_can_be_restarted_there(cluster, site):
    """As with systemd's Delegate=yes. On a hybrid host the controllers stay in v1, and there is none to enable."""
    parents = cgroups.discover()
    if not all(parents) or not Path(parents.tracking, "cgroup.controllers").exists():
        pytest.skip(f"needs cgroup v2, but {parents.describe()}")
    unit, latch = Path(parents.tracking, f"xce-test-{os.urandom(4).hex()}"), cluster.latch()
    daemons = unit / "xce-daemons" if parents.memory == parents.tracking else unit

    def start_in(group):
        return cluster.start_worker(preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))

    def start_job():
        job = cluster.submit(f"{latch.wait}; head -c 1G /dev/zero | tail > /dev/null", "--mem", "32M")
        groups = note_of(cluster, job)[1].cgroups
        assert Path(groups[0]).parent == unit
        assert {"memory.max", "memory.limit_in_bytes"} & set(os.listdir(groups[-1]))
        return job

    unit.mkdir()
    try:
        worker = start_in(unit)
        first, keeper = start_job(), keeper_pid(cluster)
        assert {worker.pid, keeper} < set(cgroups.members((str(daemons),)))
        end(worker)
        kill(keeper)
        start_in(daemons)
        second = start_job()
        latch.open()
        assert [cluster.ended(job)["reason"] for job in (first, second)] == ["memory"] * 2
    finally:
        procs.send(cluster.processes(), signal.SIGKILL)
        until(lambda: "populated 0" in (unit / "cgroup.events").read_text(), "the cgroup to empty")
        cgroups.remove((str(unit),))
