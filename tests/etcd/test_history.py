"""Each controller keeps a history of its own, while etcd keeps only the end of the log."""

import shutil
import signal

import pytest

from tests.etcd.machines import IMPATIENT
from tests.etcd_cluster import Etcd
from tests.faults.site import await_log, end, freeze, thaw
from tests.harness import PATIENCE, until

FORGETFUL = "from xce.controller import core\ncore.KEEP_ENDED_JOBS_MS, core.PURGE_EVERY_MS = 0, 10"


def everything(machine):
    jobs = machine.json("jobs", "--all")
    return jobs, [machine.story(job) for job in sorted({row["id"] for row in jobs})]


def trim_the_log(primary):
    """That takes two snapshots. The first may have been under way."""
    wanted = primary.times_said("saved a snapshot") + 3
    while primary.times_said("saved a snapshot") < wanted:
        primary.xce("cancel", primary.submit_a_large_script())


def test_a_controller_with_an_empty_disk_takes_over_with_the_whole_history(machines, etcd):
    first, node = machines.first_head(etcd.url), machines.node()
    node.xce("wait", node.submit("exit $XCE_ARRAY_INDEX", "--array", "0-2"), status=1)
    before, second = everything(node), machines.another_head()
    end(first.controller)
    assert everything(second) == before
    assert not second.times_said("fetched the history")


def test_a_joined_controller_restarts_on_its_own_address_whatever_host_is_revoked(machines, etcd):
    first, second = machines.first_head(etcd.url), machines.another_head()
    machines.token("local")  # the name in every controller's certificate
    assert "forget" not in first.xce("host", "revoke", "local").stdout
    end(second.controller)
    await_log(second.start("controller"), f"listening on {second.address}")
    assert second.json("status")["primary"] == first.address


@pytest.mark.slow
def test_a_new_controller_and_one_that_slept_fetch_what_was_trimmed(machines, etcd):
    first, sleeper = machines.first_head(etcd.url, patch=FORGETFUL), machines.another_head("sleeper")
    freeze(sleeper.controller.pid)
    node = machines.node()
    node.xce("wait", node.submit("exit $XCE_ARRAY_INDEX", "--array", "0-2"), status=1)
    trim_the_log(first)
    before, new = everything(node), machines.another_head("new")
    await_log(new.controller, "fetched the history")
    end(first.controller)
    assert everything(new) == before

    thaw(sleeper.controller.pid)  # it has never heard of the one that leads now
    await_log(sleeper.controller, "fetched the history")
    end(new.controller)
    assert everything(node) == before
    node.xce("requeue", 1, "--failed")
    node.xce("wait", 1, status=1)
    assert [row["attempt"] for row in node.json("jobs", 1)] == [1, 2, 2]


@pytest.mark.slow
def test_after_a_restore_the_other_controllers_take_the_restored_history(machines, etcd):
    first, stale = machines.first_head(etcd.url), machines.another_head("stale")
    first.xce("cancel", first.submit("true"))
    first.xce("backup", "saved")
    saved = everything(first)
    first.xce("cancel", first.submit("true"))
    end(first.controller, signal.SIGTERM)
    assert everything(stale) != saved
    assert "Stop every controller" in first.xce("restore", "saved", "--force", status=1).stderr
    end(stale.controller)  # its lease lasts a little longer
    first.xce("restore", "saved", "--force")

    stale.run_controller()
    await_log(stale.controller, "has a gap that only a primary can fill")
    assert "has a gap" in stale.why_no_primary()
    first.run_controller()
    await_log(stale.controller, "fetched the history")
    new = machines.another_head("new")
    await_log(new.controller, "fetched the history")

    end(first.controller)
    freeze(new.controller.pid)
    assert everything(stale) == saved
    end(stale.controller)
    thaw(new.controller.pid)
    assert everything(new) == saved
    assert new.submit("true") > 2


@pytest.mark.slow
def test_etcd_keeps_only_the_end_of_the_log(machines, etcd):
    head, jobs = machines.first_head(etcd.url, patch=FORGETFUL), 30
    for _ in range(jobs):
        head.xce("cancel", head.submit_a_large_script())
    half_of_the_log = jobs * (3 << 20) // 2
    until(lambda: etcd.size(etcd.members[0])[1] < half_of_the_log, "etcd to be compacted")
    end(head.controller)
    head.run_controller()
    assert [row["reason"] for row in head.json("jobs", "--all")] == ["cancelled"] * jobs


def test_a_full_etcd_acknowledges_nothing_and_status_gives_the_remedy(machines, tmp_path):
    with Etcd(tmp_path / "etcd", options=[f"--quota-backend-bytes={400 << 10}"]) as etcd:
        head = machines.first_head(etcd.url)
        (head.work / "large.sh").write_text("#" * (3 << 20))
        waiting = head.popen("submit", "large.sh")

        def says_why():
            status = head.xce("status", status=None, env=IMPATIENT)
            return "raise its quota" in status.stdout + status.stderr

        until(says_why, "status to give the remedy")
        assert waiting.poll() is None


def test_a_controller_stops_if_etcd_has_lost_the_log(machines, etcd):
    head = machines.first_head(etcd.url)
    head.xce("cancel", head.submit("true"))
    head.story(1)  # so the history has it
    etcd.close()
    shutil.rmtree(etcd.members[0].data)
    etcd.start()
    assert head.controller.wait(PATIENCE) == 1
    assert head.times_said("xce restore")
    assert "xce restore" in head.xce("controller", status=1).stderr
