"""What HTTP clients cost the controller, and what a page costs among many jobs.

`polling` runs an array of /bin/true on 16 slots in a personal cluster, by turns with nobody polling and with 50
clients. Each asks four times a second, in turn for the newest jobs, the ended ones, the running ones, the hosts and
the totals. The figure is the controller's CPU time for a job. The server's own, with nobody polling, is shown too.

`pages` fills one cluster with a thousand jobs and another with a million, and times the API server's CPU for pages of
100. The jobs are first separate and held, then cancelled and gone from memory; last comes one array, of which every
other element is cancelled. The oldest 150 jobs are in a queue of their own, which a scan would reach last.
"""

import argparse
import asyncio
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path

from xce.client.connection import Connection
from xce.client.jobs import batches
from xce.controller.core import KEEP_ENDED_JOBS_MS, PURGE_AT_ONCE, PURGE_EVERY_MS
from xce.home import Home
from xce.model.limits import SUBMISSIONS_PER_REQUEST

CLIENTS, EVERY, RARE = 50, 0.25, 150
POLLED = "jobs", "jobs?state=DONE", "jobs?state=RUN&collapse=true", "hosts", "status"
POLLING_TARGET, PAGE_TARGET = 1.10, 2


def xce(*arguments):
    command = [Path(sys.executable).with_name("xce"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def cpu_seconds(pid):
    """Of all its threads. This is the clock that clock_getcpuclockid(3) gives."""
    return time.clock_gettime(~pid << 3 | 2)


class Cluster:
    def __init__(self):
        status, self.token = json.loads(xce("status", "--json")), xce("token", "create")
        self.pids = {daemon["role"]: daemon["pid"] for daemon in status["daemons"]}
        self.port = int(status["api"].rpartition(":")[2])

    def pages(self, path, times=1):
        """It waits for a server that is catching up."""
        connection, found = http.client.HTTPConnection("127.0.0.1", self.port), []
        while len(found) < times:
            connection.request("GET", f"/api/v1/{path}", headers={"Authorization": f"Bearer {self.token}"})
            body = (reply := connection.getresponse()).read()
            if reply.status == 200:
                found.append(body)
            elif reply.status != 503:
                sys.exit(f"{path}: {reply.status} {body}")
        connection.close()
        return json.loads(found[-1])


@contextmanager
def personal_cluster(slots):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:  # not /tmp, which is often in memory
        os.environ["XCE_HOME"] = home
        xce("up", "--slots", slots)
        try:
            (cluster := Cluster()).pages("status")
            yield cluster
        finally:
            xce("down")


async def poll(cluster, number, replies):
    await asyncio.sleep(EVERY * number / CLIENTS)
    reader, writer = await asyncio.open_connection("127.0.0.1", cluster.port)
    headers = f"Host: localhost\r\nAuthorization: Bearer {cluster.token}\r\n"
    try:
        for path in cycle(POLLED[number % len(POLLED) :] + POLLED[: number % len(POLLED)]):
            due = time.monotonic() + EVERY
            writer.write(f"GET /api/v1/{path} HTTP/1.1\r\n{headers}\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 200"):
                sys.exit(f"{path}: {head}")
            await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            next(replies)
            await asyncio.sleep(due - time.monotonic())
    finally:
        writer.close()


async def run_array(cluster, jobs, clients):
    """The controller's and the server's CPU time for a job, and the replies a second."""
    replies = count()
    async with asyncio.TaskGroup() as group:
        pollers = [group.create_task(poll(cluster, number, replies)) for number in range(clients)]
        pids, began = (cluster.pids["controller"], cluster.pids["api"]), time.monotonic()
        before = [cpu_seconds(pid) for pid in pids]
        job = await asyncio.to_thread(xce, "submit", "--array", f"1-{jobs}", "--output", "/dev/null", "--", "/bin/true")
        await asyncio.to_thread(xce, "wait", job)
        for poller in pollers:
            poller.cancel()
    rate = next(replies) / (time.monotonic() - began)
    cluster.pages("status")  # so that the server has taken in every job
    return *((cpu_seconds(pid) - was) / jobs for pid, was in zip(pids, before, strict=True)), rate


def polling(jobs, turns):
    ratios = []
    with personal_cluster(16) as cluster:
        for _ in range(turns):
            alone, server, _ = asyncio.run(run_array(cluster, jobs, 0))
            polled, _, rate = asyncio.run(run_array(cluster, jobs, CLIENTS))
            ratios.append(polled / alone)
            print(
                f"controller {alone * 1e6:.0f} µs a job alone, {polled * 1e6:.0f} µs at {rate:.0f} replies/s: "
                f"{ratios[-1]:.2f}; the unwatched server {server * 1e6:.0f} µs"
            )
    median = statistics.median(ratios)
    print(f"median {median:.2f} (from {min(ratios):.2f} to {max(ratios):.2f}); the target is {POLLING_TARGET}")
    return median <= POLLING_TARGET


def page_costs(size, times):
    costs = {}
    with personal_cluster(0) as cluster:
        Path(config := os.environ["XCE_HOME"], "xce.yaml").write_text("queues: {normal: {default: true}, rare: {}}")
        xce("config", "apply", f"{config}/xce.yaml")
        connection, user = Connection(Home.find(), 600), cluster.pages("session")["user"]

        def measure(kind, paths):
            for name, path in paths.items():
                if len(cluster.pages(f"jobs?{path}")["items"]) != 100:
                    sys.exit(f"jobs?{path} does not give a full page.")
                before = cpu_seconds(cluster.pids["api"])
                cluster.pages(f"jobs?{path}", times)
                costs[f"{kind}, {name}"] = (cpu_seconds(cluster.pids["api"]) - before) / times

        def separate(state):
            return {
                "newest": "",
                "oldest": "order=oldest",
                "half way": f"cursor={size // 2}.0",
                "by state": f"state={state}",
                "by user": f"user={user}",
                "by queue": "queue=rare",
                "by all three": f"state={state}&user={user}&queue=rare",
            }

        for start in range(0, size, SUBMISSIONS_PER_REQUEST):
            numbers = range(start, min(start + SUBMISSIONS_PER_REQUEST, size))
            options = ({"hold": True, "queue": "rare" if number < RARE else "normal"} for number in numbers)
            requests = [
                {"op": "Submit", "key": str(n), "argv": [b"true"], "options": each} for n, each in enumerate(options)
            ]
            connection.write("SubmitMany", environment=[], submissions=requests)
        measure("held", separate("HELD"))

        for refs in batches((number, None) for number in range(1, size + 1)):
            connection.write("Control", action="cancel", jobs=refs)
        time.sleep((KEEP_ENDED_JOBS_MS + PURGE_EVERY_MS * (size // PURGE_AT_ONCE + 2)) / 1000)
        measure("ended", separate("EXIT"))

        job = xce("submit", "--hold", "--array", f"1-{size}", "--", "true")
        xce("cancel", f"{job}[1-{size}:2]")
        measure("array", {"first": "", "half way": f"cursor={job}.{size // 2}", "by state": "state=EXIT"})
        connection.close()
    return costs


def pages(few, many, times):
    among_few, among_many = page_costs(few, times), page_costs(many, times)
    ratios = {name: among_many[name] / cost for name, cost in among_few.items()}
    print(f"{'a page among':22} {few:9,} {many:9,}  ratio")
    for name, ratio in ratios.items():
        print(f"{name:22} {among_few[name] * 1e3:6.2f} ms {among_many[name] * 1e3:6.2f} ms {ratio:6.2f}")
    print(f"the worst is {max(ratios.values()):.2f}; the target is {PAGE_TARGET}")
    return max(ratios.values()) <= PAGE_TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("polling", "pages"))
    parser.add_argument("--jobs", type=int, default=6000, help="in each turn of `polling`")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--few", type=int, default=1000)
    parser.add_argument("--many", type=int, default=1_000_000)
    parser.add_argument("--pages", type=int, default=100, help="of each kind")
    arguments = parser.parse_args()
    met = arguments.only == "pages" or polling(arguments.jobs, arguments.turns)
    met &= arguments.only == "polling" or pages(arguments.few, arguments.many, arguments.pages)
    return not met


if __name__ == "__main__":
    sys.exit(main())
