"""Each controller has a history of its own, yet a cursor from one holds at another."""

import pytest

import xce
from tests.faults.site import end


@pytest.mark.slow
def test_events_resume_at_another_controller(machines, etcd):
    first, node = machines.first_head(etcd.url), machines.node()
    client = xce.Client(node.home)
    client.wait(node.submit("true", "--array", "1-5"))
    machines.another_head()
    held = node.submit("true", "--hold")
    before, live = list(client.events(after="", follow=False)), client.events()

    end(first.controller)
    node.xce("release", held)
    after = list(client.events(held, after=before[-1].cursor))
    assert [event.event for event in after] == ["released", "dispatched", "started", "ended"]
    assert [next(live) for _ in after] == after
    assert list(client.events(after="", follow=False)) == before + after
