import pytest

from tests.rejoin.harness import SILENCE, queried, reported
from tests.rejoin.host import Host
from xce.controller.sessions import A_CROWD
from xce.model.facts import Action
from xce.model.job import JobState
from xce.protocol.daemons import Configure, Heartbeat, Joined, QueryPage


def test_a_host_with_nothing_to_tell_joins_and_rejoins_without_a_round(cores, host):
    assert not host.down.of(QueryPage)
    host.finish(cores.start(host))
    cores.fail_over()
    host.connect()
    assert not host.down.of(QueryPage)
    assert cores.flags(host) == []


@pytest.mark.parametrize("outage", ["link", "failover", "worker"])
def test_every_kind_of_return_finds_the_job_that_ended_meanwhile(cores, host, outage):
    attempt = cores.start(host)
    cores.fail_over() if outage == "failover" else host.disconnect()
    host.finish(attempt, 7)
    if outage == "worker":
        host.restart_worker()
    host.connect()
    assert [(outcome.attempt, outcome.exit_code) for outcome in cores.outcomes()] == [(attempt, 7)]
    assert cores.in_use(host) == {}


def test_a_round_starts_when_only_the_controller_holds_an_attempt(cores, host):
    attempt = cores.start_unheard(host)
    host.connect()
    assert queried(host) == [attempt]


@pytest.mark.parametrize("finished", [False, True])
def test_a_round_starts_when_only_the_worker_holds_an_attempt(cores, host, finished):
    attempt = cores.start(host)
    host.disconnect()
    cores.operate("forget", host)
    if finished:
        host.finish(attempt)
    host.connect()
    assert queried(host) == []
    assert [finding.attempt for finding in reported(host)] == [attempt]


def test_a_restore_starts_one_round_for_a_worker_that_has_joined_before(cores, host):
    cores.restore(cores.backup())
    host.connect()
    assert len(host.down.of(QueryPage)) == 1
    host.restart_worker()
    host.connect()
    assert not host.down.of(QueryPage)
    assert not cores.add_host("new").down.of(QueryPage)


def test_the_join_is_committed_then_answered_then_configured_then_queried(cores, host):
    cores.start(host)
    host.disconnect()
    cores.commits_held = host.from_keeper.held = True
    host.connect()
    assert host.down.carried == []
    cores.release_commits()
    assert [type(message) for message in host.down.carried[:3]] == [Joined, Configure, QueryPage]
    assert cores.flags(host) == ["RECONCILING"]


def test_a_rejoin_updates_the_host_and_keeps_what_an_operator_set(cores, host):
    cores.operate("close", host)
    cores.operate("lock", host)
    host.capacity = {"slots": 9}
    host.restart_worker()
    host.connect()
    assert cores.state.hosts["a"].info.capacity == {"slots": 9}
    assert cores.flags(host) == ["CLOSED", "LOCKEDU"]


def test_the_query_names_exactly_the_active_attempts_of_its_host(cores, host, other):
    ended, running, given_up, stale = (cores.start(host) for _ in range(4))
    cores.start(other)
    cores.submit()
    host.finish(ended)
    cores.control(Action.FORCE_CANCEL, stale.job)
    host.connect()
    host.disconnect()
    cores.control(Action.FORCE_CANCEL, given_up.job)
    host.connect()
    assert sorted(queried(host)) == [running, given_up, stale]


def test_both_resync_settings_reach_the_worker_and_its_keeper(cores, host):
    def settings():
        return {(c.worker_resync_window, c.worker_resync_timeout) for c in (host.worker.config, host.keeper.config)}

    cores.configure(worker_resync_window="7m", worker_resync_timeout="8s")
    assert settings() == {("7m", "8s")}
    host.disconnect()
    cores.configure(worker_resync_window="9m", worker_resync_timeout="4s")
    host.connect()
    assert settings() == {("9m", "4s")}


def test_a_second_worker_of_the_same_name_is_turned_away_and_the_first_keeps_its_jobs(cores, host):
    attempt = cores.start(host)
    twin = cores.hosts["twin"] = Host(cores, "a", host.capacity)
    twin.lose_spool()
    for _ in range(SILENCE + 1):
        twin.connect()
        cores.wait(1)
    assert "another worker is already called a" in twin.quit
    assert host.quit is None
    assert cores.state_of(attempt) is JobState.RUN
    assert cores.flags(host) == []


def test_a_rebooted_host_is_not_taken_for_a_twin_because_the_primary_stalled(cores, host):
    host.reboot()
    host.connect()
    cores.now += 2
    host.connect()
    assert host.quit is None
    cores.wait(SILENCE + 1)
    host.connect()
    assert cores.flags(host) == []


def test_silence_does_not_count_while_a_crowd_of_hosts_is_coming_back(cores, host):
    cores.fail_over()
    for wave in range(round(SILENCE * 4) + 2):
        for number in range(A_CROWD):
            cores.add_host(f"w{wave}-{number}")
        cores.wait(0.25)
    assert cores.flags(host) == ["DISCONNECTED"]
    cores.wait(SILENCE + 4)  # it takes a moment to see that the crowd has passed
    assert cores.flags(host) == ["UNAVAIL"]


def test_every_second_heartbeat_is_answered_where_a_host_allows_five(cores, host):
    cores.configure(inactive_heartbeat_count=5)
    beats, answers = len(host.up.of(Heartbeat)), len(host.down.of(Heartbeat))
    cores.wait(20)
    assert len(host.down.of(Heartbeat)) - answers == (len(host.up.of(Heartbeat)) - beats) // 2 == 10
    assert cores.flags(host) == []
