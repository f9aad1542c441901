import pytest

from tests.rejoin.harness import LICENSED, RESYNC_TIMEOUT
from xce.model.facts import Dispatch
from xce.model.job import JobState
from xce.protocol.daemons import PAGE, Launch, QueryPage, Update


def test_the_scheduler_proposes_a_host_only_once_its_round_has_ended(cores, host):
    cores.add_scheduler()
    cores.submit()
    host.connect_with_a_slow_keeper()
    job = cores.submit()
    assert cores.flags(host) == ["RECONCILING"]
    assert len(cores.facts(Dispatch)) == 1
    host.release(host.from_keeper)
    assert cores.flags(host) == []
    assert host.started[-1].job == job


def test_a_decision_for_a_reconciling_host_is_refused(cores, host):
    cores.start(host)
    host.connect_with_a_slow_keeper()
    attempt = cores.start(host)
    assert cores.declined() == [attempt]
    assert cores.state_of(attempt) is JobState.PEND


def test_a_decision_made_before_a_round_is_refused_even_after_it(cores, host):
    cores.start(host)
    decision = cores.decide(cores.submit(), host)
    host.connect()
    assert cores.flags(host) == []
    cores.propose(decision)
    assert cores.declined() == [decision.attempt]


def test_an_overdue_round_releases_its_host_and_asks_again_without_reconciling(cores, host):
    attempt = cores.start(host)
    host.disconnect()
    host.finish(attempt, 7)
    host.connect_with_a_slow_keeper()
    cores.wait(RESYNC_TIMEOUT - 1)
    assert cores.flags(host) == ["RECONCILING"]

    cores.wait(2)
    first, second = host.down.of(QueryPage)
    assert first.token != second.token
    assert cores.flags(host) == []
    assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.RUN, {"slots": 1})

    host.release(host.from_keeper)
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]


def test_each_page_gives_a_round_more_time(cores):
    host = cores.add_host(slots=3 * PAGE)
    cores.start_array(host, 3 * PAGE)
    host.connect_with_a_slow_keeper()
    host.up.held = True
    host.release(host.from_keeper)
    pages = list(host.up.waiting)
    host.up.waiting.clear()
    host.release(host.up)
    for page in pages:
        cores.wait(RESYNC_TIMEOUT - 1)
        assert cores.flags(host) == ["RECONCILING"]
        host.say(page)
    assert (len(pages), cores.flags(host)) == (3, [])


def test_a_dispatch_to_a_host_known_to_be_away_is_refused(cores, host):
    host.disconnect()
    attempt = cores.start(host)
    assert cores.declined() == [attempt]
    assert cores.state_of(attempt) is JobState.PEND


def test_a_dispatch_whose_worker_has_just_left_fails_at_once_and_costs_no_retry(cores, host):
    job = cores.submit(retries=1, **LICENSED)
    cores.commits_held = True
    first = cores.dispatch(job, host)
    host.disconnect()
    cores.release_commits()
    assert (cores.state_of(first), cores.in_use(host)) == (JobState.PEND, {})

    host.connect()
    assert not host.down.of(Launch)
    host.finish(cores.dispatch(job, host), 7)
    assert cores.story(job)[-1].detail.startswith("retry 1 of 1")


def test_news_waits_for_the_report_that_is_asked_for_again(cores, host):
    attempt = cores.start(host)
    host.connect_with_a_slow_keeper()
    host.up.held = True
    host.release(host.from_keeper)
    host.up.waiting.clear()
    host.release(host.up)
    host.to_keeper.held = True
    cores.wait(RESYNC_TIMEOUT + 1)
    earlier = host.up.of(Update)
    host.finish(attempt, 7)
    assert host.up.of(Update) == earlier
    host.release(host.to_keeper)
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_round_that_is_overdue_after_a_restore_still_finds_acknowledged_outcomes(cores, host, reconnects):
    backup = cores.backup()
    host.finish(cores.start(host), 7)
    cores.restore(backup)
    host.connect_with_a_slow_keeper()
    cores.wait(RESYNC_TIMEOUT + 1)
    if reconnects:
        host.connect()
    host.release(host.from_keeper)
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]
