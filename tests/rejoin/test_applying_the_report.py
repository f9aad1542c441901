import re
from pathlib import Path

import pytest

import xce.scheduler
from tests.rejoin.harness import LICENSED, reported
from xce.model.attempt import Finding, Reason, Status
from xce.model.facts import Action, Reported, RoundEnded
from xce.model.job import JobState
from xce.protocol.daemons import QueryPage, Update
from xce.protocol.requests import Dependency, JobRef
from xce.state import effects, snapshot, verdicts
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.worker.keeper.core import Exit


def test_a_report_changes_nothing_until_it_is_committed_and_records_the_workers_finish_time(cores, host):
    attempt = cores.start(host)
    host.disconnect()
    cores.wait(1)
    host.finish(attempt, 7)
    finished_at = cores.wall
    cores.wait(1)
    host.connect_with_a_slow_keeper()
    cores.commits_held = True
    host.release(host.from_keeper)
    assert reported(host)
    assert cores.state_of(attempt) is JobState.RUN

    cores.release_commits()
    assert [type(fact) for fact in cores.log[-1].facts] == [Reported, RoundEnded]
    assert [(outcome.exit_code, outcome.finished_at) for outcome in cores.outcomes()] == [(7, finished_at)]


def test_a_running_entry_leaves_its_attempt_as_it_is(cores, host):
    attempt = cores.start(host, **LICENSED)
    cores.wait(1)
    story = cores.story(attempt.job)
    host.connect()
    assert [finding.status for finding in reported(host)] == [Status.RUNNING]
    assert cores.story(attempt.job) == story
    assert cores.in_use(host) == {"slots": 1, "licence": 1}
    assert (host.started, host.kills) == ([attempt], [])


def test_a_cancel_and_a_suspend_that_a_host_missed_are_sent_again(cores, host):
    cancelled, suspended = cores.start(host), cores.start(host)
    host.disconnect()
    cores.control(Action.CANCEL, cancelled.job)
    cores.control(Action.SUSPEND, suspended.job)
    cores.fail_over()
    host.connect()
    assert [kill.attempt for kill in host.kills] == [cancelled]
    assert host.frozen == {suspended}


def test_nothing_overwrites_an_ended_job(cores, host):
    attempt = cores.start(host)
    host.finish(attempt, 7)
    story = cores.story(attempt.job)
    (outcome,) = cores.outcomes()
    host.say(Update((outcome, Finding(attempt, Status.FINISHED_OK, 1, 2, 0), Finding(attempt, Status.RUNNING, 1))))
    assert cores.story(attempt.job) == story
    assert cores.outcomes() == [outcome]
    assert cores.in_use(host) == {}


def test_an_old_attempts_outcome_leaves_the_newer_attempt_alone(cores, host):
    first = cores.start(host, retries=1)
    host.finish(first, 7)
    second = cores.dispatch(first.job, host)
    host.say(Update(tuple(cores.outcomes())))
    assert cores.current(first) == second
    assert cores.in_use(host) == {"slots": 1}


@pytest.mark.parametrize("rerun", [True, False])
def test_an_unrecognized_attempt_is_pending_again_and_holds_nothing(cores, host, rerun):
    first = cores.start_unheard(host, rerun=rerun, resources={"slots": 4, "licence": 1})
    host.connect()
    assert cores.state_of(first) is JobState.PEND
    assert cores.in_use(host) == {}
    second = cores.dispatch(first.job, host)
    assert host.started == [second]


def test_an_unrecognized_attempt_of_a_cancelled_job_ends_it(cores, host):
    attempt = cores.start_unheard(host)
    cores.control(Action.CANCEL, attempt.job)
    host.connect()
    assert cores.state_of(attempt) is JobState.EXIT
    assert [outcome.reason for outcome in cores.outcomes()] == [Reason.CANCELLED]


@pytest.mark.parametrize("change", ["reboot", "lost spool"])
def test_an_unrecognized_no_rerun_job_that_may_have_started_ends_as_lost(cores, host, change):
    attempt = cores.start_unheard(host, rerun=False)
    cores.wait(5)
    host.reboot() if change == "reboot" else host.lose_spool()
    host.connect()
    assert [finding.status for finding in reported(host)] == [Status.UNRECOGNIZED]
    assert cores.state_of(attempt) is JobState.EXIT
    assert [(outcome.reason, outcome.exit_code) for outcome in cores.outcomes()] == [(Reason.LOST, None)]


def test_an_unrecognized_no_rerun_job_that_was_seen_to_start_ends_as_lost(cores, host):
    attempt = cores.start(host, rerun=False)
    cores.wait(1)
    host.say(Update((Finding(attempt, Status.UNRECOGNIZED),)))
    assert [outcome.reason for outcome in cores.outcomes()] == [Reason.LOST]


def test_a_job_lost_in_a_reboot_runs_again_only_if_it_may(cores, host):
    rerunnable, once = cores.start(host), cores.start(host, rerun=False)
    host.disconnect()
    host.reboot()
    host.connect()
    assert [finding.status for finding in reported(host)] == [Status.LOST] * 2
    assert (cores.state_of(rerunnable), cores.state_of(once)) == (JobState.PEND, JobState.EXIT)


@pytest.mark.parametrize("reason", [Reason.LOST, Reason.CANCELLED])
def test_a_job_lost_without_a_reboot_ends_as_lost_unless_it_was_cancelled(cores, host, reason):
    attempt = cores.start(host)
    host.disconnect()
    if reason is Reason.CANCELLED:
        cores.control(Action.CANCEL, attempt.job)
    host.keeper.ended(attempt, Exit(cores.now))
    host.connect()
    assert cores.state_of(attempt) is JobState.EXIT
    assert [outcome.reason for outcome in cores.outcomes()] == [reason]


@pytest.mark.parametrize("status", [Status.UNRECOGNIZED, Status.LOST])
def test_a_given_up_attempt_that_is_gone_releases_only_what_it_held(cores, host, other, status):
    first = cores.start(host, **LICENSED)
    cores.lose(host)
    second = cores.dispatch(first.job, other)
    host.reboot() if status is Status.LOST else host.lose_spool()
    host.connect()
    assert [finding.status for finding in reported(host)] == [status]
    assert cores.current(first) == second
    assert cores.state.host_used == {"a": {}, "b": {"slots": 1}}
    assert cores.state.shared_used == {"licence": 1}


def test_a_report_judges_each_dependency_once_however_many_elements_it_ends(cores, monkeypatch):
    size = 200
    host = cores.add_host(slots=size)
    attempts = cores.start_array(host, size)
    each = Dependency("done", JobRef(attempts[0].job, ((1, size, 1),)))
    child = cores.submit(after=(each,))
    grandchild = cores.submit(after=(Dependency("done", JobRef(child)),))
    host.disconnect()
    for attempt in attempts:
        host.finish(attempt, 7 * (attempt.index == size))
    judged, judge = [], verdicts._after
    monkeypatch.setattr(verdicts, "_after", lambda *arguments: judged.append(arguments[-1]) or judge(*arguments))
    host.connect()
    assert cores.story(grandchild)[-1].detail == f"EXIT dependency: job {child} ended EXIT"
    assert len(judged) == size + 1


def test_a_change_is_one_ordinary_event_and_the_same_on_every_copy(cores, host):
    scheduler = cores.add_scheduler()
    job = cores.submit(**LICENSED)
    (attempt,) = host.started
    assert scheduler.books.shared == {"licence": 1}
    host.disconnect()
    host.finish(attempt, 7)
    host.connect()
    host.connect()

    assert [line.event for line in cores.story(job)] == ["submitted", "dispatched", "started", "ended"]
    standby = State()
    replayed = [effect for entry in cores.log for effect in apply_entry(standby, entry)]
    assert [effect for effect in replayed if isinstance(effect, effects.JobEvent)] == cores.story(job)
    assert standby == cores.state == snapshot.decode(cores.backup(), "a restart")
    assert scheduler.state.jobs == cores.state.jobs
    assert (scheduler.books.hosts, scheduler.books.shared) == ({}, {})


def test_the_scheduler_names_no_rejoin_round_query_or_report():
    # "Round" alone is allowed: the scheduler has rounds of its own.
    forbidden = re.compile(
        r"(?i:rejoin|resync_|needs_round|round_follows)"
        r"|\b(QueryPage|ReportPage|Reported|RoundEnded|Rounds|Reconciled|Finding|Judged|Admitted|Ask|Tell)\b"
        r"|xce\.(controller|worker|protocol\.keeper|state\.(findings|adoption))"
    )
    sources = list(Path(xce.scheduler.__file__).parent.rglob("*.py"))
    assert sources
    assert [(path.name, match[0]) for path in sources for match in forbidden.finditer(path.read_text())] == []


def test_the_log_and_the_story_name_the_round_and_the_outcome(cores, host):
    failed, unheard = cores.start(host), cores.start_unheard(host)
    host.finish(failed, 7)
    host.connect()
    (query,) = host.down.of(QueryPage)
    (fact,) = cores.facts(Reported)
    assert fact.round == query.token
    assert [finding.status for finding in fact.findings] == [Status.FINISHED_FAIL, Status.UNRECOGNIZED]
    source = f"(found by rejoin round {query.token} of a)"
    assert cores.story(failed.job)[-1].detail == f"EXIT failed: exit code 7 {source}"
    assert cores.story(unheard.job)[-1].detail == f"a never received the dispatch {source}"
