"""Killing controllers and schedulers."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.faults.site import await_log, end
from tests.harness import PATIENCE, until
from xce.home import short_path
from xce.protocol.framing import FrameDecoder, frame

RECORD_A_RUN = "echo $XCE_JOB_ID >> runs"


def read_frame(connection):
    frames = FrameDecoder()
    while data := connection.recv(1 << 16):
        for body in frames.feed(data):
            return bytes(body)
    raise AssertionError("the connection closed")


def ask(cluster, controller, body):
    """One request to one controller, with no retry."""
    with socket.socket(socket.AF_UNIX) as connection:
        with short_path(str(cluster.home / "run" / f"controller-{controller.pid}.sock")) as path:
            connection.connect(path)
        connection.sendall(frame(body))
        return json.loads(read_frame(connection))


def test_every_printed_id_runs_once_when_the_primary_is_killed_amid_submissions(cluster, site_with_standby):
    site, printed, enough = site_with_standby, [], threading.Event()
    cluster.start_worker()

    def keep_submitting():
        while not enough.is_set():
            printed.append(cluster.submit(RECORD_A_RUN))

    def await_more():
        wanted = len(printed) + 10
        until(lambda: len(printed) >= wanted or any(each.done() for each in submitters), "more submissions")

    with ThreadPoolExecutor() as pool:
        submitters = [pool.submit(keep_submitting) for _ in range(4)]
        try:
            for _ in ("over", "and back"):
                await_more()
                site.start_controller(site.kill_primary())
            await_more()
        finally:
            enough.set()
    for submitter in submitters:
        submitter.result()

    assert cluster.json("status")["primary"] == site.addresses[0]
    cluster.xce("wait", *printed)
    assert sorted(printed) == list(range(1, len(printed) + 1))
    assert [row["id"] for row in cluster.json("jobs", "--all")] == sorted(printed)
    assert sorted(map(int, cluster.lines("runs"))) == sorted(printed)
    assert not cluster.charged()


def test_a_standby_redirects_commands_and_daemons(cluster, site_with_standby):
    primary, standby = site_with_standby.addresses
    assert ask(cluster, site_with_standby.controllers[standby], b'{"op": "Hosts"}') == {"redirect": primary}
    end(site_with_standby.scheduler)
    daemons = [cluster.start(role, "--controller", f"{standby},{primary}") for role in ("worker", "scheduler")]
    for daemon in daemons:
        await_log(daemon, f"controller {standby}: it is a standby of {primary}")
    assert cluster.xce("run", "--", "echo", "served").stdout == "served\n"


def test_the_scheduler_can_be_killed_again_and_again_amid_dispatches(cluster, site):
    cluster.start_worker(slots=3)
    # A fourth job at once would find no free folder.
    take_a_slot = "for n in 1 2 3 none; do mkdir slot$n 2>/dev/null && break; done"
    work = f"{take_a_slot}; echo $XCE_ARRAY_INDEX >> runs; rmdir slot$n; [ $n != none ]"
    jobs = []
    for batch in range(5):
        span = f"{batch * 40 + 1}-{batch * 40 + 40}"
        jobs.append(cluster.submit(work, "--array", span, "--resource", "licence=1", "--output", "/dev/null"))
        cluster.await_lines("runs", batch * 40 + 1)
        end(site.scheduler)
        site.scheduler = cluster.start("scheduler")
    cluster.xce("wait", *jobs)
    assert sorted(map(int, cluster.lines("runs"))) == list(range(1, 201))
    assert not cluster.charged()


def test_run_and_logs_give_each_byte_once_through_failovers(cluster, site_with_standby):
    cluster.start_worker()
    latches = [cluster.latch() for _ in range(3)]
    parts = [f"seq {n}00000 {n}99999; {latch.wait}" for n, latch in enumerate(latches, 1)]
    readers = {}
    for name, arguments in {"run": ("--", "sh", "-c", "; ".join([*parts, "exit 5"])), "logs": ("-f", 1)}.items():
        with (cluster.work / name).open("w") as file:
            readers[name] = cluster.popen(name, *arguments, stdout=file)
        cluster.await_lines(name)
    for number, latch in enumerate(latches[:2], 1):
        latch.open()
        cluster.await_lines("run", number * 100_000 + 1)
        site_with_standby.start_controller(site_with_standby.kill_primary())
    latches[2].open()

    assert {name: reader.wait(PATIENCE) for name, reader in readers.items()} == {"run": 5, "logs": 0}
    expected = list(map(str, range(100_000, 400_000)))
    assert [cluster.lines(name) == expected for name in readers] == [True, True]
