"""`xce backup` of a live cluster, and carrying on from it."""

import json
import shutil
import stat
import zipfile

import pytest

from tests.faults.site import Site, await_log, end, freeze, outcome, thaw
from tests.harness import until
from xce.model.errors import Damaged
from xce.store import backup


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_jobs_dispatched_after_the_backup_are_adopted_and_no_id_is_used_twice(cluster):
    site, latch = Site(cluster), cluster.latch()
    cluster.start_worker("busy", "--resource", "busy=9")
    idle = cluster.start_worker("idle", "--resource", "idle=9")
    on_busy, on_idle = ("--resource", "busy=1", "--resource", "licence=3"), ("--resource", "idle=1")
    old = cluster.ended(cluster.submit("exit 2"))
    cluster.xce("queue", "pause", "normal")
    running = cluster.submit(f"echo running >> runs; {latch.wait}; exit 3", "--cpus", 2, *on_busy)
    ended = cluster.submit("echo ended >> runs; exit 4", *on_idle)
    doubtful = cluster.submit("echo doubtful >> runs", "--no-rerun", "--after", running)
    cluster.xce("backup", "saved")
    cluster.xce("queue", "resume", "normal")
    young = cluster.submit(f"echo young >> runs; {latch.wait}; exit 5", *on_busy)
    young_ended = cluster.submit("echo young_ended >> runs; exit 6", *on_idle)
    before = [cluster.ended(job) for job in (ended, young_ended)]
    cluster.await_lines("runs", 4)

    assert "Stop every controller" in cluster.xce("restore", "saved", "--force", status=1).stderr
    address = site.kill_primary()
    shutil.rmtree(cluster.home / "state")
    freeze(idle.pid)
    cluster.xce("restore", "saved")
    site.start_controller(address)
    cluster.xce("queue", "resume", "normal")
    cluster.await_host("busy")
    fresh = cluster.submit("true")
    assert fresh > young_ended + 1000
    assert "until the restored cluster has heard from idle," in cluster.xce("status").stdout
    assert cluster.job(fresh)["detail"] == "waits for hosts to report after the restore"
    assert cluster.charged() == {"busy": 3, "licence": 6}

    thaw(idle.pid)
    assert cluster.ended(fresh)["state"] == "DONE"
    assert cluster.job(old["id"]) == old
    for was in before:
        assert cluster.job(was["id"]) | {"submitted_at": None} == was | {"submitted_at": None}
    assert cluster.job(doubtful)["state"] == "HELD"
    latch.open()
    assert [outcome(cluster.ended(job)) for job in (running, young)] == [("EXIT", "failed", code, 1) for code in (3, 5)]
    assert sorted(cluster.lines("runs")) == ["ended", "running", "young", "young_ended"]
    assert cluster.charged() == {}
    cluster.xce("sim", "replay", "--verify")


def test_a_restore_overwrites_nothing_unasked_and_a_damaged_backup_changes_nothing(personal, tmp_path):
    first = personal.ended(personal.submit("true"))
    personal.xce("backup", "saved")
    saved = personal.work / "saved"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    for wrong, said in (".", "is not a plain file"), ("missing/saved", "its folder is missing"):
        assert said in personal.xce("backup", wrong, status=2).stderr
    assert "nothing to release" in personal.xce("restore", "--release", status=1).stderr
    assert "Run `xce down` first" in personal.xce("restore", "saved", "--force", status=1).stderr
    personal.xce("down")

    whole = saved.read_bytes()
    (personal.work / "cut").write_bytes(whole[:-30])
    (personal.work / "flipped").write_bytes(whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:])
    with zipfile.ZipFile(personal.work / "newer", "w") as archive:
        archive.writestr(backup.MANIFEST, json.dumps({"format": backup.FORMAT + 1}))
    as_it_was = files_of(personal.home)
    assert "Add --force" in personal.xce("restore", "saved", status=1).stderr
    assert "stopped" in personal.xce("backup", "saved", status=1).stderr
    for name, said in ("cut", "not a whole"), ("flipped", "not a whole"), ("newer", "Upgrade"), ("no", "Cannot read"):
        assert said in personal.xce("restore", name, "--force", status=None).stderr
    assert (files_of(personal.home), saved.read_bytes()) == (as_it_was, whole)

    other = {"XCE_HOME": str(tmp_path / "other")}
    personal.xce("run", "--", "true", env=other)
    personal.xce("down", env=other)
    assert "another cluster" in personal.xce("restore", "saved", "--force", env=other, status=1).stderr

    used = [first["id"]]
    for _ in range(2):
        assert "What was there is now in" in personal.xce("restore", "saved", "--force").stdout
        personal.xce("up")
        used.append(personal.ended(personal.submit("true"))["id"])
        assert personal.job(first["id"]) == first
        personal.xce("down")
    assert used == sorted(set(used))


def test_damage_to_any_byte_is_noticed_unless_it_changes_nothing(personal, tmp_path):
    personal.xce("backup", path := tmp_path / "saved")
    whole, intact = path.read_bytes(), unpacked(path, tmp_path / "members")
    assert intact is not None
    for place in [*range(60), *range(60, len(whole), 50), *range(len(whole) - 400, len(whole))]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        assert unpacked(path, tmp_path / "members") in (None, intact)


def unpacked(path, folder):
    try:
        manifest = backup.read_manifest(str(path))
        backup.unpack(str(path), folder)
    except Damaged:
        return None
    return manifest, {path.name: data for path, data in files_of(folder).items()}


@pytest.mark.parametrize("initialised", [False, True])
def test_a_cluster_moves_to_a_new_home_and_is_released_without_its_old_host(cluster, tmp_path, initialised):
    site = Site(cluster)
    worker = cluster.start_worker("old")
    held = cluster.submit("echo $GREETING", "--hold", "--env", "GREETING=hello")
    cluster.xce("backup", "saved")
    for daemon in worker, site.scheduler, site.primary:
        end(daemon)
    cluster.home.rename(tmp_path / "lost")

    address = cluster.init()[0] if initialised else site.addresses[0]
    assert "Its log is in SQLite" in cluster.xce("restore", "saved").stdout
    assert not list(cluster.home.glob("re[ps]*"))
    await_log(cluster.start("controller"), f"listening on {address}")
    cluster.start("scheduler")
    cluster.start_worker("new")
    cluster.xce("release", held)
    until(lambda: "has yet to hear from 1 of its hosts" in cluster.xce("sim", "replay", status=None).stdout)
    cluster.xce("restore", "--release")
    assert cluster.ended(held)["hosts"] == ["new"]
    assert cluster.xce("logs", held).stdout == "hello\n"
