from msgspec import structs

from tests.rejoin.harness import LICENSED, LOST_AFTER, RESYNC_TIMEOUT, SILENCE, queried
from xce.model.attempt import Finding, Reason, Status
from xce.model.facts import Action, Reported
from xce.model.host import HostInfo
from xce.model.job import JobState
from xce.protocol.daemons import PAGE, Join, QueryPage, Refused, ReportPage, Update
from xce.protocol.keeper import Tell
from xce.worker.core import KEEPER_GRACE


def test_a_report_with_another_token_is_dropped(cores, host):
    attempt = cores.start(host)
    host.connect_with_a_slow_keeper()
    (query,) = host.down.of(QueryPage)
    page = ReportPage("another", 0, 1, (Finding(attempt, Status.UNRECOGNIZED),))
    host.say(page)
    assert (cores.state_of(attempt), cores.flags(host)) == (JobState.RUN, ["RECONCILING"])
    host.say(structs.replace(page, token=query.token))
    assert (cores.state_of(attempt), cores.flags(host)) == (JobState.PEND, [])


def test_a_restore_that_repeats_a_term_repeats_no_token(cores, host):
    def tokens_of_three_rounds():
        for _ in range(3):
            host.connect()
            yield host.down.of(QueryPage)[-1].token

    cores.start(host)
    backup, term, before = cores.backup(), cores.state.term, set(tokens_of_three_rounds())
    cores.restore(backup)
    assert cores.state.term == term
    assert before.isdisjoint(tokens_of_three_rounds())


def test_a_page_out_of_order_drops_the_round_and_its_connection(cores, host):
    attempt = cores.start(host)
    host.connect_with_a_slow_keeper()
    (query,) = host.down.of(QueryPage)
    host.say(ReportPage(query.token, 1, 1, (Finding(attempt, Status.UNRECOGNIZED),)))
    assert (cores.state_of(attempt), cores.flags(host)) == (JobState.RUN, ["DISCONNECTED"])


def test_a_worker_drops_its_keepers_answer_to_an_earlier_query(cores, host):
    attempt = cores.start(host)
    host.connect_with_a_slow_keeper()
    host.finish(attempt, 7)
    host.connect()
    assert len(host.from_keeper.of(Tell)) == 2
    host.release(host.from_keeper)
    assert [page.token for page in host.up.of(ReportPage)] == [host.down.of(QueryPage)[0].token]
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]


def test_a_disconnect_before_the_last_page_drops_the_round_whole(cores):
    host = cores.add_host(slots=PAGE + 1)
    attempts = cores.start_array(host, PAGE + 1)
    host.disconnect()
    for attempt in attempts:
        host.finish(attempt, settle=False)
    host.connect_with_a_slow_keeper()
    first_token = host.down.of(QueryPage)[0].token
    host.up.held = True
    host.release(host.from_keeper)
    host.up.deliver()
    assert [page.position for page in host.up.waiting] == [PAGE]
    host.disconnect()
    assert (cores.facts(Reported), cores.controller.sessions.rounds.open) == ([], {})

    host.connect()
    assert {page.token for page in host.up.of(ReportPage)} == {host.down.of(QueryPage)[0].token} != {first_token}
    assert len(cores.outcomes()) == PAGE + 1


def test_a_failover_forgets_an_open_round_and_the_rejoin_starts_another(cores, host):
    attempt = cores.start(host)
    host.connect_with_a_slow_keeper()
    (before,) = host.down.of(QueryPage)
    cores.fail_over()
    assert cores.flags(host) == ["DISCONNECTED"]
    host.release(host.from_keeper)
    host.connect()
    assert host.down.of(QueryPage)[0].token != before.token
    assert (queried(host), cores.flags(host)) == ([attempt], [])


def test_a_worker_cannot_join_as_another_host(cores, host):
    host.say(Join("b", HostInfo({"slots": 1}, "boot", "spool"), holds_attempts=False, generation=0))
    assert [refusal.final for refusal in host.down.of(Refused)] == [True]
    assert list(cores.state.hosts) == ["a"]


def test_a_worker_cannot_report_on_another_hosts_attempt_or_round(cores, host, other):
    attempt = cores.start(host)
    host.connect_with_a_slow_keeper()
    forged = (Finding(attempt, Status.FINISHED_OK, 1, 2, 0),)
    other.say(Update(forged))
    other.say(ReportPage(host.down.of(QueryPage)[0].token, 0, 1, forged))
    assert (cores.state_of(attempt), cores.flags(host)) == (JobState.RUN, ["RECONCILING"])


def test_a_silent_hosts_jobs_are_unknown_and_only_the_rerunnable_one_moves(cores, host):
    rerunnable, once = cores.start(host, **LICENSED), cores.start(host, rerun=False)
    host.disconnect()
    cores.wait(SILENCE + 1)
    assert cores.state_of(rerunnable) is cores.state_of(once) is JobState.UNKNOWN
    assert cores.in_use(host) == {"slots": 2, "licence": 1}
    cores.wait(LOST_AFTER)
    assert (cores.state_of(rerunnable), cores.state_of(once)) == (JobState.PEND, JobState.UNKNOWN)
    assert cores.in_use(host) == {"slots": 2}
    cores.operate("forget", host)
    assert [(outcome.attempt, outcome.reason) for outcome in cores.outcomes()] == [(once, Reason.LOST)]


def test_a_host_whose_keeper_hangs_stays_away_until_the_keeper_speaks(cores, host):
    patience = RESYNC_TIMEOUT + KEEPER_GRACE
    attempt = cores.start(host)
    cores.wait(2 * patience)
    assert cores.flags(host) == []  # a keeper with nothing to say is not taken for hung

    host.from_keeper.held = True
    host.finish(attempt, 7)
    cores.wait(patience + SILENCE + 1)
    host.connect()
    assert (cores.flags(host), cores.state_of(attempt)) == (["UNAVAIL"], JobState.UNKNOWN)
    host.restart_worker()  # the keeper greets it anew
    host.connect()
    assert (cores.flags(host), [outcome.exit_code for outcome in cores.outcomes()]) == ([], [7])


def test_the_primarys_own_stall_is_not_its_hosts_silence(cores, host):
    attempt = cores.start(host)
    cores.wait(1)
    cores.controller.tick(cores.now + 100 * LOST_AFTER, cores.wall)
    cores.settle()
    assert (cores.state_of(attempt), cores.flags(host)) == (JobState.RUN, [])


def test_a_forced_cancel_frees_the_licence_at_once_and_the_slot_only_on_the_hosts_word(cores, host):
    attempt = cores.start(host, **LICENSED)
    host.disconnect()
    cores.control(Action.FORCE_CANCEL, attempt.job)
    assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.EXIT, {"slots": 1})
    host.finish(attempt)
    host.connect()
    assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.EXIT, {})
