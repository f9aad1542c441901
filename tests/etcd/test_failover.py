"""Losing the primary, or etcd's quorum.

A busy machine can cost a primary its lease at any time, so no test counts on who leads after it last asked.
"""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.faults.site import end, freeze, thaw
from tests.harness import until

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
