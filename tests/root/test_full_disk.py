"""A disk that fills, and is freed again."""

import errno
import os
import subprocess

import pytest

from tests.faults.site import Site, await_log, end, outcome
from tests.harness import until

NO_LINE_ENDS = bytes.maketrans(b"\0\r\n!", b"xxxx")


class Disk:
    def __init__(self, folder):
        self._ballast = folder / "ballast"

    def fill(self, leave=0):
        with self._ballast.open("wb", buffering=0) as file:
            with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
                while True:
                    file.write(bytes(1 << 20))
            file.truncate(file.tell() - leave)

    def free(self):
        self._ballast.unlink()


@pytest.fixture
def small_disk(cluster):
    """Puts a folder, and what is in it, on a file system of its own."""
    mounted = []

    def mount(folder):
        folder.mkdir(parents=True, exist_ok=True)
        contents = {path.name: path.read_bytes() for path in folder.iterdir()}
        command = ["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs", folder]
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            pytest.skip(f"needs to mount a tmpfs: {result.stderr}")
        mounted.append(folder)
        for name, data in contents.items():
            (folder / name).write_bytes(data)
        return Disk(folder)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


def faults(cluster):
    return " ".join(cluster.json("status")["faults"])


def test_a_full_log_acknowledges_nothing_until_space_is_freed(cluster, small_disk):
    disk = small_disk(cluster.home / "state")
    site, latch = Site(cluster), cluster.latch()
    cluster.start_worker()
    running = cluster.submit(f"{latch.wait}; echo $XCE_JOB_ID >> runs; exit 7")
    cluster.await_state(running, "RUN")

    disk.fill()
    patient = cluster.popen("submit", "--", "sh", "-c", "echo $XCE_JOB_ID >> runs")
    until(lambda: "log.db cannot be used: database or disk is full" in faults(cluster), "the fault to show")
    latch.open()
    cluster.await_lines("runs")
    impatient = cluster.xce("hold", running, env={"XCE_CONNECT_TIMEOUT": "1s"}, status=1)
    assert "may still take effect" in impatient.stderr
    assert patient.poll() is None
    assert cluster.charged() == {"w1": 1}

    disk.free()
    assert patient.communicate() == ("2\n", "")
    until(lambda: not faults(cluster), "the fault to clear")
    cluster.xce("wait", 2)
    site.start_controller(site.kill_primary())
    assert [outcome(cluster.ended(job)) for job in (1, 2)] == [("EXIT", "failed", 7, 1), ("DONE", None, 0, 1)]
    assert cluster.lines("runs") == ["1", "2"]


def test_a_snapshot_that_does_not_fit_leaves_the_last_one_and_is_tried_again(cluster, small_disk):
    disk = small_disk(cluster.home / "state")
    site, snapshot = Site(cluster), cluster.home / "state" / "snapshot"

    def submit_large():
        (cluster.work / "large.sh").write_bytes(
            b"#" + os.urandom(3 << 20).translate(NO_LINE_ENDS)
        )  # it cannot be compressed
        cluster.xce("submit", "large.sh")

    submit_large()
    submit_large()
    await_log(site.primary, "saved a snapshot")
    first = snapshot.read_bytes()
    disk.fill(leave=10 << 20)  # enough for the log, which reuses what was trimmed, but not for all four scripts
    submit_large()
    submit_large()
    cluster.submit("true", "--env", "MORE=" + "x" * 100_000)
    until(lambda: "snapshot cannot be written" in faults(cluster), "the fault to show")
    assert snapshot.read_bytes() == first

    disk.free()
    until(lambda: "snapshot" not in faults(cluster), "the fault to clear")
    assert snapshot.stat().st_size > len(first)
    site.start_controller(site.kill_primary())
    assert [row["id"] for row in cluster.json("jobs")] == [1, 2, 3, 4, 5]


def test_a_full_spool_keeps_outcomes_closes_its_host_and_mends_when_freed(cluster, site, small_disk):
    disk, latch = small_disk(cluster.home / "workers" / "w1" / "spool"), cluster.latch()
    worker = cluster.start_worker(slots=400)
    # Enough that their outcomes cannot fit in what is left of the spool's last page.
    running = cluster.submit(f"echo >> runs; {latch.wait}; exit 7", "--array", "1-100", "--output", "/dev/null")
    cluster.await_lines("runs", 100)

    disk.fill()
    end(worker)
    latch.open()
    until(lambda: "No space left on device" in cluster.logs(), "the spool to fail")
    cluster.start_worker(slots=400)
    cluster.xce("wait", running, status=1)
    assert {outcome(row) for row in cluster.json("jobs", running)} == {("EXIT", "failed", 7, 1)}

    refused = cluster.submit("true", "--array", "1-100", "--output", "/dev/null")
    cluster.await_host("w1", ["CLOSED"])
    assert "cannot write the spool: No space left on device" in cluster.host("w1")["detail"]
    disk.free()
    cluster.xce("wait", refused)
