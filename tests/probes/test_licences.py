"""Licences that others use too, in a cluster of real processes."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.faults.site import Site
from tests.harness import until
from tests.probes.licence_server import LATE_BY, LicenceServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "lmstat_probe.py"
SETTINGS = "allow_root_jobs: true\nshared_resources: {vcs: 5}\nresource_probe_interval: 100ms\n"
LMSTAT = """\
lmutil - Copyright (c) 1989-2021 Flexera. All Rights Reserved.
Flexible License Manager status on Mon 1/7/2030 09:30

License server status: 27000@lic1
      lic1: license server UP (MASTER) v11.18.1

Feature usage info:

Users of VCS_Net:  (Total of 20 licenses issued;  Total of 8 licenses in use)

  "VCS_Net" v2029.12, vendor: snpslmd, expiry: 31-dec-2030
  floating license

    ada node1.example.com /dev/pts/3 (v2029.06) (lic1/27000 101), start Mon 1/7 8:02
    bo desk7 desk7:0.0 Two words (v2029.06) (lic1/27000 202), start Mon 1/7 9:14, 4 licenses
    cy laptop laptop (v2029.06) (lic1/27000 303), start Fri 1/4 16:40 (linger: 604800 / 900000)
    2 RESERVATIONs for GROUP tapeout (lic1/27000)
    di node2 /dev/tty (v2029.06) (lic1/27000 404) queued for 1 license

Users of Viewer:  (Uncounted, node-locked)

    ed desk9 desk9 (v1.0) (lic1/27000 505), start Mon 1/7 9:00

Users of Expired:  (Error: 5 licenses, unsupported by licensed server)

Users of matlab:  (Total of 1 license issued;  Total of 0 licenses in use)
"""


@pytest.fixture
def server():
    with LicenceServer(total=5) as made:
        threading.Thread(target=made.serve_forever, args=(0.05,)).start()
        made.outside = [("bo", "desk7")] * 2
        yield made
        made.shutdown()


def script(path, text):
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path


def lmstat_probe(lmutil, *resources):
    return [sys.executable, "-S", str(EXAMPLE), "--lmutil", str(lmutil), "--server", "27000@lic1", *resources]


def start(cluster, probe):
    site = Site(cluster)
    cluster.configure(SETTINGS + f"resource_probe: {probe}")
    cluster.start_worker("w1", slots=8)
    return site


def submit(cluster, server, *options):
    return int(cluster.xce("submit", "--resource", "vcs=1", *options, "--", "bash", "-c", server.job).stdout)


@pytest.mark.parametrize("names_holders", [True, False])
def test_jobs_that_check_out_late_are_never_denied_and_leave_no_licence_free(cluster, server, names_holders):
    if names_holders:
        start(cluster, " ".join(lmstat_probe(script(cluster.work / "lmutil", server.lmutil), "vcs=VCS_Net")))
    else:
        start(cluster, script(cluster.work / "probe", server.counter))
    job = submit(cluster, server, "--array", "1-8")
    for _ in range(3):
        until(lambda: server.free == 0, "every licence to be checked out")
        server.let_reports_pass(LATE_BY + 1)  # time enough to count them twice, or to deny a job too many
        server.finish_a_job()
    until(lambda: server.free == 0, "every licence to be checked out")
    assert cluster.json("resources") == [
        {"name": "vcs", "total": 5, "used": 3, "outside": 2, "free": 0, "status": [], "detail": ""}
    ]
    assert "vcs=2 is in use outside the cluster" in cluster.xce("why", job).stdout

    if names_holders:  # or else it could as well be two jobs that have checked in
        server.outside = []
    for left in range(5, 0, -1):
        until(lambda left=left: len(server.jobs) == min(left, 5 - len(server.outside)), "the free licences to be used")
        server.finish_a_job()
    cluster.xce("wait", job)
    assert server.denied == 0
    cluster.xce("sim", "replay", "--verify")


def test_nothing_starts_on_a_report_that_fails_or_is_from_before_a_restart(cluster, server):
    site = start(cluster, " ".join(lmstat_probe(script(cluster.work / "lmutil", server.lmutil), "vcs=VCS_Net")))
    until(lambda: cluster.json("resources")[0]["outside"] == 2, "the first report")
    site.kill_primary()
    server.down = True
    site.start_controller()
    job = submit(cluster, server)
    problem = "the resource probe failed with exit code 1: Error getting status: Cannot connect to license server"
    until(lambda: f"No job that needs vcs starts, because {problem}" in cluster.xce("status").stdout, "the fault")
    (row,) = cluster.json("resources")
    assert (row["status"], row["free"], row["outside"]) == (["STALE"], 0, None)
    assert problem in row["detail"] and problem in cluster.xce("resources").stdout
    cluster.xce("wait", cluster.submit("true"))
    assert f"no vcs is given out, because {problem}" in cluster.xce("why", job).stdout

    server.down = False
    until(lambda: server.jobs, "the job to check out")
    assert cluster.json("status")["faults"] == []


def test_the_example_reads_what_lmstat_prints(tmp_path):
    (tmp_path / "sample").write_bytes(LMSTAT.replace("\n", "\r\n").encode().replace(b"Two", b"Tw\xf6"))
    lmutil = script(tmp_path / "lmutil", f'[ "$*" = "lmstat -a -c 27000@lic1" ] && cat {tmp_path}/sample')
    output = subprocess.check_output(lmstat_probe(lmutil, "vcs=VCS_Net", "matlab", "view=Viewer", "old=Expired"))
    holders = [("ada", "node1.example.com", 1), ("bo", "desk7", 4), ("cy", "laptop", 1)]
    assert json.loads(output) == {
        "vcs": {"total": 20, "free": 12, "holders": [{"user": u, "host": h, "count": n} for u, h, n in holders]},
        "matlab": {"total": 1, "free": 1, "holders": []},
    }
