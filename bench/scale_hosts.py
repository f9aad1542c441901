"""The row of bench/scale.py that has many hosts. They are the stand-ins of scale_stand_ins.py."""

import json
import math
import re
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from scale_site import PATIENCE, await_words, cpu_seconds, note, require, resident_bytes, said, site, until

from xce.controller.sessions import BEATS_PER_SECOND
from xce.model.config import Config
from xce.model.units import parse_duration

FEW, SLOTS = 100, 2
PER_PROCESS = 5000  # each has two connections, and a process may have only so many files
WINDOW = 12  # seconds


class StandIns:
    def __init__(self, cluster, count, mean_seconds):
        script, pipes = Path(__file__).with_name("scale_stand_ins.py"), {"stdin": subprocess.PIPE, "stderr": None}
        self._processes = [
            cluster.popen(
                script, first, min(PER_PROCESS, count - first), SLOTS, mean_seconds, program="python", **pipes
            )
            for first in range(0, count, PER_PROCESS)
        ]

    def counts(self, order=""):
        for process in self._processes:
            print(order, file=process.stdin, flush=True)
        return sum((Counter(json.loads(process.stdout.readline())) for process in self._processes), Counter())


def _await_hosts(controller, count):
    def ready():
        words = said(controller)
        require("is over" not in words, "A primary has lost its lease.")
        require("UNAVAIL" not in words, "A host was given up.")
        return len(set(re.findall(r"host (\S+): READY", words))) >= count

    until(ready, "the hosts to join", PATIENCE)


@contextmanager
def _joined(count, sizes):
    """Jobs last just so long that either number of hosts is full, and finishes the same number a second."""
    with site(in_etcd=sizes.store == "etcd") as cluster:
        primary = cluster.run_controller()
        cluster.run_standby()
        cluster.run_scheduler()
        stand_ins = StandIns(cluster, count, count * SLOTS / sizes.rate)
        stand_ins.counts()
        _await_hosts(primary, count)
        yield cluster, stand_ins


def _cpu_over(cluster, seconds):
    pids = [cluster.daemons[role].pid for role in ("controller", "scheduler")]
    before = [*map(cpu_seconds, pids)]
    time.sleep(seconds)
    return [cpu_seconds(pid) - earlier for pid, earlier in zip(pids, before, strict=True)]


def _cost_of_a_job(cluster, stand_ins, count):
    """In microseconds, with all that the daemons do meanwhile."""
    idle = sum(_cpu_over(cluster, 4)) / 4
    cluster.queue(array=[[1, 1_000_000, 1]])
    until(lambda: stand_ins.counts()["ended"] >= count * SLOTS // 4, "the hosts to fill", PATIENCE)
    before = stand_ins.counts()["ended"]
    used = _cpu_over(cluster, WINDOW)
    jobs = stand_ins.counts()["ended"] - before
    controller, scheduler = (1e6 * seconds / jobs for seconds in used)
    note(
        f"{count:,} hosts, {jobs / WINDOW:,.0f} jobs a second: {controller:.0f} µs a job in the controller and "
        f"{scheduler:.0f} in the scheduler; {idle:.2f} cores when idle"
    )
    return controller + scheduler


def _fail_over(cluster, stand_ins, count):
    old, new = cluster.daemons["controller"], cluster.daemons["standby"]
    stand_ins.counts("hold")
    until(lambda: stand_ins.counts()["running"] == count * SLOTS, "every slot to be taken", PATIENCE)
    note(f"the controller has {resident_bytes(old.pid) / 1e6:,.0f} MB; it is killed while every host holds jobs")
    waiting, began = cluster.total("pending"), time.perf_counter()
    old.kill()
    await_words(new, "primary for term")
    elected = time.perf_counter() - began
    _await_hosts(new, count)
    note(f"the standby led after {elected:.1f} s, and all had rejoined after {time.perf_counter() - began:.1f} s")
    config = Config()
    stretch = math.ceil(count / BEATS_PER_SECOND / (parse_duration(config.heartbeat_interval) / 1000))
    time.sleep(config.silence_limit * stretch + 1)  # for a host or a job to be given up
    counts = stand_ins.counts()
    _await_hosts(new, count)
    lost = said(old).count("UNAVAIL") + said(new).count("UNAVAIL") + counts["hang-ups"]
    rerun = counts["reruns"] + counts["stops"] + cluster.total("pending") - waiting
    holds = not (lost or rerun) and cluster.total("running") == count * SLOTS
    return holds, f"the failover lost {lost} hosts and reran {rerun} of {count * SLOTS:,} jobs", "none"


def hosts(sizes):
    """CPU time for a job with many stand-in hosts, which launch nothing, against 100. Then a failover."""
    with _joined(FEW, sizes) as (cluster, stand_ins):
        few = _cost_of_a_job(cluster, stand_ins, FEW)
    with _joined(sizes.hosts, sizes) as (cluster, stand_ins):
        ratio = _cost_of_a_job(cluster, stand_ins, sizes.hosts) / few
        yield ratio <= 2, f"{ratio:.2f} times the CPU time for a job", "2"
        yield _fail_over(cluster, stand_ins, sizes.hosts)
