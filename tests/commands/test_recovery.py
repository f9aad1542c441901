"""A personal cluster that has lost a part is made whole by the next submission."""

import shutil

from tests.harness import kill
from xce.home import Home


def pids(cluster):
    return {daemon.role: daemon.pid for daemon in Home(str(cluster.home)).daemons()}


def test_run_replaces_a_dead_supervisor_and_needs_no_old_logs(cluster):
    cluster.xce("up")
    before = pids(cluster)
    shutil.rmtree(cluster.home / "logs")
    kill(before["scheduler"])
    assert cluster.xce("run", "--", "echo", "one").stdout == "one\n"

    shutil.rmtree(cluster.home / "logs")
    kill(before["supervisor"])
    kill(before["worker"])
    result = cluster.xce("run", "--", "echo", "two")
    assert (result.stdout, result.stderr) == ("two\n", "")
    assert pids(cluster)["controller"] == before["controller"]
