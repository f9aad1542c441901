"""Backups of a cluster whose log is in etcd, or is to be."""

import pytest

from tests.faults.site import await_log, end, outcome
from tests.harness import free_port


@pytest.mark.slow
def test_a_cluster_moves_from_sqlite_to_etcd_and_is_restored_there_while_a_job_runs(machines, etcd):
    head = machines.new("head1")
    (head.address,) = head.init()
    head.run_controller()
    node = machines.node()
    latch = node.latch()
    old, running = node.ended(node.submit("exit 2")), node.submit(f"echo ran >> runs; {latch.wait}; exit 3")
    node.await_lines("runs")
    head.xce("backup", "first")
    end(head.controller)

    nowhere = f"etcd://127.0.0.1:{free_port()}"
    assert "etcd" in head.xce("restore", "first", "--force", "--store", nowhere, status=1).stderr
    assert not list(head.home.glob("re[ps]*"))
    assert "Its log is in etcd" in head.xce("restore", "first", "--force", "--store", etcd.url).stdout
    head.run_controller()
    other = machines.another_head()
    moved = node.ended(node.submit("true"))

    other.xce("backup", "second")
    forgotten = node.ended(node.submit("exit 4"))
    end(other.controller)
    end(head.controller)
    other.xce("restore", "second", "--force")
    other.run_controller()
    await_log(other.controller, "primary for term")
    head.run_controller()
    await_log(head.controller, "standing by")
    assert outcome(node.ended(node.submit("true"))) == ("DONE", None, 0, 1)
    end(other.controller)

    latch.open()
    assert outcome(node.ended(running)) == ("EXIT", "failed", 3, 1)
    assert [node.job(row["id"]) for row in (old, moved)] == [old, moved]
    assert outcome(node.job(forgotten["id"])) == outcome(forgotten)
    assert node.lines("runs") == ["ran"]
