import signal

from tests.rejoin.harness import WINDOW, queried, reported
from xce.model.attempt import Status
from xce.model.facts import Action, Reported, RoundEnded
from xce.protocol.daemons import PAGE, Heartbeat, QueryPage, ReportPage, Update
from xce.protocol.keeper import Ask, Tell
from xce.worker.keeper.core import Exit


def ask(cores, host, attempts, *, restored=False):
    host.to_keeper.put(Ask("by hand", tuple(attempts), restored))
    cores.settle()
    return host.from_keeper.of(Tell)[-1].findings


def test_each_queried_attempt_gets_one_true_entry(cores):
    host = cores.add_host(slots=6)
    running, fine, failed, killed, lost = (cores.start(host) for _ in range(5))
    unheard = cores.start_unheard(host)
    host.finish(fine)
    host.finish(failed, 7)
    host.finish(killed, signal=signal.SIGSEGV)
    host.keeper.ended(lost, Exit(cores.now))
    host.connect()
    assert [(each.attempt, each.status, each.exit_code, each.signal) for each in reported(host)] == [
        (running, Status.RUNNING, None, None),
        (fine, Status.FINISHED_OK, 0, None),
        (failed, Status.FINISHED_FAIL, 7, None),
        (killed, Status.FINISHED_FAIL, None, signal.SIGSEGV),
        (lost, Status.LOST, None, None),
        (unheard, Status.UNRECOGNIZED, None, None),
    ]


def test_an_entry_carries_the_times_of_the_job_and_not_of_the_report(cores, host):
    cores.wait(1)
    began = cores.wall
    attempt = cores.start(host)
    host.disconnect()
    cores.wait(2)
    host.finish(attempt)
    cores.wait(4)
    host.connect()
    (entry,) = reported(host)
    assert (entry.started_at, entry.finished_at) == (began, began + 2000)


def test_a_job_that_ended_before_its_cancel_came_keeps_its_own_outcome(cores, host):
    attempt = cores.start(host)
    end = Exit(cores.now, 0)  # its launcher is still killing what it left behind
    cores.wait(1)
    cores.control(Action.CANCEL, attempt.job)
    host.keeper.ended(attempt, end)
    cores.wait(1)
    assert [(outcome.reason, outcome.exit_code) for outcome in cores.outcomes()] == [(None, 0)]


def test_extras_follow_the_queried_entries_and_are_marked(cores, host):
    running, finished, asked = (cores.start(host) for _ in range(3))
    host.disconnect()
    host.finish(finished)
    first, *extras = ask(cores, host, [asked])
    assert (first.attempt, first.extra) == (asked, False)
    assert {(each.attempt, each.status, each.extra) for each in extras} == {
        (running, Status.RUNNING, True),
        (finished, Status.FINISHED_OK, True),
    }


def test_an_acknowledged_outcome_answers_a_query_only_within_the_window(cores, host):
    attempt = cores.start(host)
    host.finish(attempt, 7)
    cores.wait(WINDOW - 1)
    assert [each.exit_code for each in ask(cores, host, [attempt])] == [7]
    cores.wait(2)
    assert [each.status for each in ask(cores, host, [attempt])] == [Status.UNRECOGNIZED]


def test_an_acknowledged_outcome_is_an_extra_only_to_a_restored_controller_and_within_the_window(cores, host):
    attempt, asked = cores.start(host), cores.start(host)
    host.finish(attempt)
    host.finish(asked)
    assert [each.attempt for each in ask(cores, host, [asked])] == [asked]
    assert {each.attempt for each in ask(cores, host, [], restored=True)} == {attempt, asked}
    cores.wait(WINDOW + 1)
    assert ask(cores, host, [], restored=True) == ()


def test_an_unacknowledged_outcome_outlasts_the_window_and_a_reboot(cores, host):
    attempt = cores.start(host, rerun=False)
    host.disconnect()
    host.finish(attempt, 7)
    cores.wait(WINDOW * 5)
    host.reboot()
    host.connect()
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]


def test_an_outcome_is_acknowledged_only_once_it_is_committed(cores, host):
    attempt = cores.start(host)
    cores.commits_held = True
    host.finish(attempt, 7)
    assert attempt in host.keeper.ledger.unacknowledged
    cores.fail_over()
    host.connect()
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]
    assert not host.keeper.ledger.unacknowledged


def test_news_and_usage_resume_only_after_the_last_page(cores, host):
    early, late = cores.start(host), cores.start(host)
    host.measure(late, 1 << 20)
    host.disconnect()
    host.to_keeper.held = True
    host.connect()
    host.finish(early)
    cores.wait(2)
    assert host.up.of(Heartbeat)
    assert not any(beat.usage for beat in host.up.of(Heartbeat))
    assert not host.up.of(Update)

    host.release(host.to_keeper)
    cores.wait(1)
    host.finish(late)
    assert host.up.of(Heartbeat)[-1].usage
    assert [outcome.attempt for outcome in cores.outcomes()] == [early, late]


def test_the_same_query_gets_the_same_answer(cores, host):
    running, finished, extra = (cores.start(host) for _ in range(3))
    unheard = cores.start_unheard(host)
    host.finish(finished, 7)
    host.finish(extra)
    spool = list(host.spool.read())
    first = ask(cores, host, [running, finished, unheard])
    cores.wait(1)
    assert len(first) == 4
    assert ask(cores, host, [running, finished, unheard]) == first
    assert list(host.spool.read()) == spool


def test_ten_pages_of_jobs_are_queried_reported_and_committed_in_pages(cores):
    size = 10 * PAGE
    host = cores.add_host(slots=size)
    attempts = cores.start_array(host, size)
    host.disconnect()
    for attempt in attempts:
        host.finish(attempt, attempt.index % 100, settle=False)
    host.connect()

    paging = [(position, PAGE, size) for position in range(0, size, PAGE)]
    assert [(page.position, len(page.attempts), page.total) for page in host.down.of(QueryPage)] == paging
    assert [(page.position, len(page.findings), page.total) for page in host.up.of(ReportPage)] == paging
    assert queried(host) == attempts
    assert [ask.attempts for ask in host.to_keeper.of(Ask)] == [tuple(attempts)]
    assert [type(fact) for fact in cores.facts(Reported | RoundEnded)] == [Reported] * 10 + [RoundEnded]
    assert [(each.attempt, each.exit_code) for each in cores.outcomes()] == [(a, a.index % 100) for a in attempts]
    assert cores.in_use(host) == {}
