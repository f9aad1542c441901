"""The rows of bench/scale.py that have many jobs. Each yields whether a target holds, the figure, and the target."""

import os
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from statistics import median

import scale_fill
from scale_fill import FREE_SLOTS, LICENCES, POLICIES, PROJECTS, SLOTS_OF_HOST
from scale_site import (
    PATIENCE,
    QUIET,
    await_words,
    cpu_seconds,
    note,
    require,
    resident_bytes,
    said,
    site,
    spread,
    until,
)

from xce.client.connection import Connection
from xce.controller.primary import SNAPSHOT_AFTER_BYTES
from xce.net.runtime import TRIM_EVERY

ROLES = ("controller", "scheduler", "api")
ARRAY_THAT_RUNS = 3000
FEW_ENDED = 10_000
REALLY_RUN = 3000  # of the ended jobs, so that there is some log to replay


def _timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def array(sizes):
    """Submitting and cancelling a large array from a connected client, against one job. No slot is free."""
    with site() as cluster:
        cluster.run_all(slots=1)
        cluster.queue(b"sleep", b"1d")
        until(lambda: cluster.total("running"))

        def both(elements, options):
            (result,) = cluster.write("Control", action="cancel", jobs=[[cluster.queue(**options)]])["results"]
            require(result["changed"] == elements, "Not every element was cancelled.")

        large = {"array": [[1, sizes.jobs, 1]]}
        turns = [(_timed(both, 1, {}), _timed(both, sizes.jobs, large)) for _ in range(20 * sizes.turns)]
    one, many = ([1000 * seconds for seconds in each] for each in zip(*turns, strict=True))
    note(f"ms for one job: {spread(one)}; for {sizes.jobs:,} elements: {spread(many)}")
    ratio = median(many) / median(one)
    yield ratio <= 3, f"{ratio:.2f} times the cost of one job", "3"


@contextmanager
def _with_backlog(jobs, shapes):
    with site(POLICIES) as cluster:
        scale_fill.with_backlog(cluster, jobs, shapes)
        cluster.run_all(SLOTS_OF_HOST)
        _settle(cluster, jobs)
        yield cluster


def _settle(cluster, pending):
    """Waits until the scheduler and the API server have taken in every job."""
    cluster.finish(cluster.queue(project="bulk", time_limit=60_000))
    until(lambda: b'"PEND":%d' % pending in _status_of_api(cluster), "the API server to count the jobs", PATIENCE)
    counts = cluster.total("running"), cluster.total("pending")
    require(counts == (len(PROJECTS), pending), f"There are {counts} jobs running and pending.")
    require(not (faults := cluster.call("Status")["faults"]), f"The cluster has a fault: {faults}")


def _status_of_api(cluster):
    try:
        return cluster.get("/api/v1/status")
    except OSError:  # it answers 503 while it takes its snapshot
        return b""


def memory(sizes):
    """Resident memory for each separate pending job. Each has its own name, command, output and request key."""
    jobs = sizes.jobs + sizes.requested
    with _with_backlog(0, 1) as cluster:
        time.sleep(TRIM_EVERY + 1)
        empty = {role: resident_bytes(cluster.daemons[role].pid) for role in ROLES}
    with _with_backlog(sizes.jobs, sizes.shapes) as cluster:
        parts = map(scale_fill.own_parts, range(sizes.jobs, jobs))
        cluster.queue_all((argv, options | {"resources": {LICENCES[0]: 1}}) for argv, options in parts)
        _settle(cluster, jobs)
        time.sleep(TRIM_EVERY + 1)
        note(f"{sizes.jobs:,} jobs came in a snapshot, and {sizes.requested:,} more by request")
        for role in ROLES:
            pid = cluster.daemons[role].pid
            now, peak = ((resident_bytes(pid, field) - empty[role]) / jobs for field in ("VmRSS", "VmHWM"))
            yield now <= 1000, f"{role}: {now:.0f} bytes a job, and {peak:.0f} at its peak", "1000"


def backlog(sizes):
    """The job rate behind many jobs that rank ahead and cannot start, under fair share and backfill.

    They wait for licences, GPUs, memory, slots, more hosts, a limit, a paused queue or a host of another model.
    """

    def rate(cluster):
        options = {"array": [[1, ARRAY_THAT_RUNS, 1]], "project": "bulk", "time_limit": 60_000}
        return ARRAY_THAT_RUNS / _timed(lambda: cluster.finish(cluster.queue(**options)))

    with _with_backlog(0, 1) as idle, _with_backlog(sizes.jobs, sizes.shapes) as loaded:
        pids = {role: [cluster.daemons[role].pid for cluster in (idle, loaded)] for role in ROLES}
        before = {pid: cpu_seconds(pid) for both in pids.values() for pid in both}
        orders = ((idle, loaded)[:: (-1) ** turn] for turn in range(sizes.turns))
        turns = [(rates[idle], rates[loaded]) for rates in ({each: rate(each) for each in order} for order in orders)]
        costs = {pid: (cpu_seconds(pid) - at_first) / sizes.turns for pid, at_first in before.items()}
        _settle(loaded, sizes.jobs)
    none, many = zip(*turns, strict=True)
    note(f"jobs a second on {FREE_SLOTS} slots with none pending: {spread(none, 0)}")
    note(f"with {sizes.jobs:,} in {sizes.shapes:,} shapes and {len(PROJECTS)} projects: {spread(many, 0)}")
    for role, both in pids.items():
        note(f"{role}, µs a job: " + " and ".join(f"{1e6 * costs[pid] / ARRAY_THAT_RUNS:.0f}" for pid in both))
    shares = [behind / alone for alone, behind in turns]
    yield median(shares) >= 0.8, f"{spread(shares)} of the rate with none", "0.8"


class _Pinger(threading.Thread):
    """Asks a trivial question over and over. No stall is longer than the slowest answer."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.slowest, self._done, self._connection = 0.0, threading.Event(), Connection(cluster.files, PATIENCE)
        self.start()

    def run(self):
        while not self._done.wait(0.005):
            self.slowest = max(self.slowest, 0.005 + _timed(self._connection.call, "Resources"))

    def close(self):
        require(self.is_alive(), "A question has failed.")
        self._done.set()
        self.join()
        self._connection.close()


def stall(sizes):
    """The controller's slowest answer while it works on all of many jobs."""
    from xce.store.etcd_election import LEASE_SECONDS

    with site(POLICIES, in_etcd=sizes.store == "etcd") as cluster:
        scale_fill.with_backlog(cluster, sizes.jobs, sizes.shapes)
        loading, controller = _timed(cluster.run_controller), cluster.daemons["controller"]
        _, snapshot = scale_fill.backlog_state(sizes.jobs, sizes.shapes)
        note(f"the controller started on a snapshot of {len(snapshot) / 1e6:,.0f} MB in {loading:.1f} s")

        def save_a_snapshot():
            for _ in range(2):
                script = b"#" + os.urandom(SNAPSHOT_AFTER_BYTES // 4).hex().encode()
                cluster.write("Submit", script=script, options={"name": "ballast", "hold": True, **QUIET})
            await_words(controller, "saved a snapshot")

        def list_jobs():
            require(cluster.total("pending") > sizes.jobs, "The jobs are not there.")
            require(cluster.call("Select", states=["PEND"]), "No job was found.")
            require(cluster.call("ListJobs", jobs=[[job] for job in range(1, 1001)]), "No job was listed.")

        tasks = {
            "saves a snapshot": save_a_snapshot,
            "sends a scheduler one": cluster.run_scheduler,
            "lists": list_jobs,
        }
        for name, task in tasks.items():
            with closing(_Pinger(cluster)) as pinger:
                seconds = _timed(task)
            figure = f"{pinger.slowest:.3f} s while it {name}, which took {seconds:.1f} s"
            yield pinger.slowest < LEASE_SECONDS / 4, figure, f"under {LEASE_SECONDS / 4} s, a quarter of the lease"
        until(lambda: cluster.call("Why", job=[1])["explanation"], "the scheduler's first round", PATIENCE)
        lapses = said(controller).count("is over") + said(controller).count("fallen silent")
        lapses += said(controller).count(" ERROR ")
        yield not lapses, f"{lapses} errors, lost terms and lost schedulers", "none"


def restart(sizes):
    """The time from the start of a killed controller until it takes a job, after many ended jobs and after few."""

    def again(cluster):
        cluster.daemons["controller"].kill()
        cluster.daemons["controller"].wait()
        began = time.perf_counter()
        cluster.daemons["controller"] = cluster.start("controller", "--listen", cluster.addresses[0])
        job = cluster.queue()
        taken = time.perf_counter() - began
        cluster.finish(job)
        return taken

    with ExitStack() as stack:
        clusters = {jobs: stack.enter_context(site()) for jobs in (FEW_ENDED, sizes.jobs)}
        for jobs, cluster in clusters.items():
            scale_fill.with_ended_jobs(cluster, jobs - REALLY_RUN)
        for cluster in clusters.values():
            cluster.run_all(FREE_SLOTS)
            real = (([b"/bin/true", b"%d" % number], {"name": "real", **QUIET}) for number in range(REALLY_RUN))
            cluster.finish(cluster.queue_all(real)[-1])
        turns = [[again(cluster) for cluster in clusters.values()] for _ in range(sizes.turns)]
    few, many = zip(*turns, strict=True)
    note(f"seconds after {FEW_ENDED:,} jobs: {spread(few)}; after {sizes.jobs:,}: {spread(many)}")
    ratio = median(many) / median(few)
    yield ratio <= 2, f"{ratio:.2f} times as long", "2"
