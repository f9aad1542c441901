"""Losing the primary, or etcd's quorum.

A busy machine can cost a primary its lease at any time, so no test counts on who leads after it last asked.
"""

import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from tests.etcd.machines import IMPATIENT
from tests.faults.proxy import Proxy
from tests.faults.site import await_log, await_spooled_end, end, freeze, outcome, thaw
from tests.harness import PATIENCE, until
from xce.model.address import parse_address

# Far beyond the tests' patience, so that no daemon can find a new primary by waiting out the old one's silence.
NEVER_SILENT = "allow_root_jobs: true\ninactive_heartbeat_count: 10000\n"


@contextmanager
def submitting(machine):
    """Yields a function that waits for more jobs to end. Afterwards, each printed id must have run once."""
    printed, enough = [], threading.Event()

    def keep_submitting():
        while not enough.is_set():
            printed.append(machine.submit("echo $XCE_JOB_ID >> runs"))

    def await_more():
        wanted = len(printed) + 4
        until(lambda: len(printed) >= wanted or any(each.done() for each in submitters), "more submissions")
        machine.xce("wait", printed[-1])

    with ThreadPoolExecutor() as pool:
        submitters = [pool.submit(keep_submitting) for _ in range(2)]
        try:
            await_more()
            yield await_more
        finally:
            enough.set()
    for submitter in submitters:
        submitter.result()
    machine.xce("wait", *printed)
    assert [row["id"] for row in machine.json("jobs", "--all")] == sorted(printed)
    assert sorted(map(int, machine.lines("runs"))) == sorted(printed)
    assert not machine.charged()


def test_commands_only_wait_while_the_primary_is_killed_frozen_or_stopped(machines, etcd_of_three):
    heads = machines.first_head(etcd_of_three.url), machines.another_head()
    node = machines.node()
    node.configure(NEVER_SILENT)
    with submitting(node) as await_more:
        killed = machines.primary()
        end(killed.controller)
        await_more()
        killed.run_controller()

        frozen = machines.primary()
        terms_ended = frozen.times_said("is a standby again")
        freeze(frozen.controller.pid)
        await_more()
        thaw(frozen.controller.pid)
        until(lambda: frozen.times_said("is a standby again") > terms_ended, "the old primary to step down")

        (other,) = (head for head in heads if head is not frozen)
        assert end(other.controller, signal.SIGTERM) == 0
        await_more()
        assert machines.primary() is frozen

        other.run_controller()
        etcd_of_three.leader().kill()
        await_more()
    assert other.json("jobs", "--all") == frozen.json("jobs", "--all")


def output_of(command):
    stdout, stderr = command.communicate(timeout=PATIENCE)
    assert command.returncode == 0, stderr
    return stdout


def test_sigterm_hands_over_without_waiting_for_the_lease(machines, etcd):
    long_lease = "from xce.store import etcd_election\netcd_election.LEASE_SECONDS = 1000"
    old, new = machines.first_head(etcd.url, patch=long_lease), machines.another_head()
    freeze(new.controller.pid)
    assert end(old.controller, signal.SIGTERM) == 0
    with socket.create_server(parse_address(old.address)):  # or its closed port would give it away
        thaw(new.controller.pid)
        await_log(new.controller, "primary for term")


def test_a_primary_that_is_cut_off_from_etcd_gives_way_and_passes_its_commands_on(machines, etcd):
    with closing(Proxy(etcd.endpoints[0])) as proxy:
        # It would wait for etcd for ever, so only the word of its successor can end its term.
        patient = "from xce.store import etcd_election\netcd_election.STEP_DOWN_AFTER = 1000"
        old, new = machines.first_head(f"etcd://{proxy.address}", patch=patient), machines.another_head()
        end(new.controller)
        (new.home / "state/store.json").write_text(json.dumps({"endpoints": etcd.endpoints}))
        new.run_controller()
        new.await_standing_by()
        proxy.cut()
        in_flight = old.popen("submit", "--", "true")
        await_log(new.controller, "primary for term")
        acknowledged = new.submit("true")
        assert acknowledged in [row["id"] for row in old.json("jobs")]
        assert {acknowledged, int(output_of(in_flight))} == {row["id"] for row in new.json("jobs")} == {1, 2}
        until(lambda: f"{old.address} cannot take over. etcd" in new.xce("status").stdout, "status to show the fault")

        proxy.heal()
        end(new.controller)
        assert old.submit("true") == 3


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_without_a_quorum_jobs_go_on_nothing_is_acknowledged_and_status_says_why(machines, etcd_of_three, fault):
    head, node = machines.first_head(etcd_of_three.url), machines.node()
    ends_meanwhile, outlasts = node.latch(), node.latch()
    jobs = [node.submit(f"echo $XCE_JOB_ID >> runs; {latch.wait}; exit 7") for latch in (ends_meanwhile, outlasts)]
    node.await_lines("runs", 2)
    lost = etcd_of_three.members[:2]
    for member in lost:
        getattr(member, fault)()

    waiting = node.popen("submit", "--", "true")
    ends_meanwhile.open()
    await_spooled_end(node, jobs[0])
    await_log(head.controller, "is a standby again")
    for machine in (head, node):
        assert "quorum" in machine.why_no_primary()
    refused = node.xce("submit", "--", "true", status=1, env=IMPATIENT)
    assert (refused.stdout, waiting.poll()) == ("", None) and "quorum" in refused.stderr

    if fault == "kill":
        etcd_of_three.start()
    else:
        for member in lost:
            member.thaw()
    node.xce("wait", int(output_of(waiting)))
    assert node.job(jobs[1])["state"] == "RUN"
    outlasts.open()
    assert [outcome(node.ended(job)) for job in jobs] == [("EXIT", "failed", 7, 1)] * 2
    assert sorted(map(int, node.lines("runs"))) == jobs
    assert len(node.json("jobs", "--all")) == 3
