"""In a large cluster each host reports less often. Here two hosts are as many as a second serves."""

import pytest

from tests.rejoin.harness import SILENCE
from xce.controller import sessions
from xce.model.host import Contact
from xce.protocol.daemons import Heartbeat


@pytest.fixture
def crowd(cores, monkeypatch):
    monkeypatch.setattr(sessions, "BEATS_PER_SECOND", 2)
    return [cores.add_host(f"host{number}") for number in range(8)]


def contacts(cores):
    return {host.contact for host in cores.state.hosts.values()}


def test_all_hosts_together_keep_to_the_rate_and_none_is_taken_for_silent(cores, crowd):
    cores.wait(4)
    before = sum(len(host.up.of(Heartbeat)) for host in crowd)
    cores.wait(40)
    assert sum(len(host.up.of(Heartbeat)) for host in crowd) - before == 40 * 2
    assert {host.worker.config.heartbeat_interval for host in crowd} == {"4s"}
    assert contacts(cores) == {Contact.READY}


def test_a_host_is_given_as_many_of_the_longer_intervals(cores, crowd):
    crowd[-1].up.held = True
    cores.wait(4 * SILENCE - 1)
    assert cores.state.hosts["host7"].contact is Contact.READY
    cores.wait(2)
    assert cores.state.hosts["host7"].contact is Contact.UNAVAIL


def test_a_new_primary_keeps_the_interval_and_a_longer_one_needs_no_stretching(cores, crowd):
    cores.fail_over()
    for host in crowd:
        host.connect()
    assert {host.worker.config.heartbeat_interval for host in crowd} == {"4s"}
    cores.configure(heartbeat_interval="5s")
    cores.wait(30)
    assert {host.worker.config.heartbeat_interval for host in crowd} == {"5s"}
    assert contacts(cores) == {Contact.READY}
