import signal

import pytest

from tests.rejoin.harness import LICENSED, RESYNC_TIMEOUT, WINDOW
from xce.model.attempt import Attempt, Finding, Standing, Status
from xce.model.facts import Action
from xce.model.job import JobState
from xce.protocol.daemons import QueryPage, ReportPage
from xce.protocol.requests import ReleaseRestore
from xce.scheduler.decisions import Restoring


def report_by_hand(host, *findings):
    host.connect_with_a_slow_keeper()
    host.from_keeper.waiting.clear()
    host.say(ReportPage(host.down.of(QueryPage)[-1].token, 0, len(findings), findings))


def test_attempts_of_jobs_whose_ids_a_restore_skipped_are_adopted(cores, host):
    backup = cores.backup()
    running, finished = cores.start(host, name="young"), cores.start(host)
    host.finish(finished, 7)
    cores.restore(backup)
    host.connect()
    assert cores.current(running) == running
    assert cores.state.jobs[running.job].spec.name == "young"
    assert [(outcome.attempt, outcome.exit_code) for outcome in cores.outcomes()] == [(finished, 7)]
    assert host.kills == []


@pytest.mark.parametrize("in_the_backup", [True, False])
def test_a_suspension_that_a_restore_forgot_is_lifted(cores, host, in_the_backup):
    before = cores.backup()
    attempt = cores.start(host)
    backup = cores.backup() if in_the_backup else before
    cores.control(Action.SUSPEND, attempt.job)
    assert host.keeper.ledger.running[attempt].held
    cores.restore(backup)
    host.connect()
    assert (cores.state_of(attempt), host.keeper.ledger.running[attempt].held) == (JobState.RUN, False)


def test_a_success_from_before_a_restore_outranks_a_cancel_from_after_it(cores, host):
    other, first = cores.add_host("b"), cores.start(host, retries=1)
    backup = cores.backup()
    host.finish(first, 7)
    other.finish(second := cores.dispatch(first.job, other))
    cores.restore(backup)
    cores.control(Action.CANCEL, first.job)
    other.connect()
    host.connect()
    assert [(outcome.attempt, outcome.exit_code) for outcome in cores.outcomes()] == [(second, 0)]
    assert (cores.state_of(second), cores.state.runs) == (JobState.DONE, {})


def test_a_job_whose_command_a_restore_lost_keeps_an_exit_code_that_asks_for_a_requeue(cores, host):
    backup = cores.backup()
    host.finish(attempt := cores.start(host, requeue_on=(26,)), 26)
    cores.restore(backup)
    host.connect()
    assert (cores.state_of(attempt), [outcome.exit_code for outcome in cores.outcomes()]) == (JobState.EXIT, [26])


def test_of_two_attempts_of_a_skipped_job_the_newer_is_adopted(cores, host):
    backup = cores.backup()
    first = cores.start(host, retries=1)
    host.finish(first, 7)
    second = cores.dispatch(first.job, host)
    cores.restore(backup)
    host.connect()
    assert cores.current(first) == second
    assert (cores.outcomes(), host.kills) == ([], [])


def test_an_attempt_newer_than_any_that_a_restored_controller_knows_is_adopted(cores, host, other):
    first = cores.start(host, retries=1)
    backup = cores.backup()
    host.finish(first, 7)
    second = cores.dispatch(first.job, other)
    cores.restore(backup)
    other.connect()
    host.connect()
    assert cores.current(first) == second
    assert cores.state.host_used == {"a": {}, "b": {"slots": 1}}
    assert other.kills == []


def test_an_attempt_from_before_a_restore_is_stale_once_its_job_was_dispatched_again(cores, host, other):
    job = cores.submit()
    backup = cores.backup()
    first = cores.dispatch(job, host)
    cores.restore(backup)
    other.connect()
    cores.ask(ReleaseRestore)
    second = cores.dispatch(job, other)
    host.connect()
    assert cores.current(first) == second
    assert host.was_told_to_stop(first)


def test_an_attempt_from_before_a_restore_does_not_reopen_an_ended_job(cores, host):
    job = cores.submit()
    backup = cores.backup()
    attempt = cores.dispatch(job, host)
    cores.restore(backup)
    cores.control(Action.CANCEL, job)
    host.connect()
    assert cores.state_of(attempt) is JobState.EXIT
    assert host.was_told_to_stop(attempt)


def test_an_outcome_from_before_a_restore_that_was_ignored_is_not_adopted_when_it_comes_again(cores, host):
    job = cores.submit()
    backup = cores.backup()
    attempt = cores.dispatch(job, host)
    cores.control(Action.REQUEUE, job)
    cores.restore(backup)
    host.connect()
    assert cores.state.runs[attempt].standing is Standing.STALE
    success = Finding(attempt, Status.FINISHED_OK, 1, 2, 0, extra=True)
    for _ in ("ignored", "and again, to another primary"):
        report_by_hand(host, success)
        assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.PEND, {})
        cores.fail_over()


@pytest.mark.parametrize("held", [False, True])
def test_a_given_up_attempt_is_adopted_while_its_job_still_waits(cores, host, held):
    running, finished = cores.start(host, **LICENSED), cores.start(host)
    cores.lose(host)
    if held:
        cores.control(Action.HOLD, running.job)
    assert cores.state_of(running) is (JobState.HELD if held else JobState.PEND)
    host.finish(finished, 7)
    host.connect()
    assert cores.current(running) == running
    assert [(outcome.attempt, outcome.exit_code) for outcome in cores.outcomes()] == [(finished, 7)]
    assert cores.in_use(host) == {"slots": 1, "licence": 1}
    assert host.kills == []


def test_a_given_up_attempt_is_not_adopted_once_its_job_was_dispatched_even_if_it_waits_again(cores, host, other):
    first = cores.start(host)
    cores.lose(host)
    other.down.held = True
    cores.dispatch(first.job, other)
    other.connect()
    assert cores.state_of(first) is JobState.PEND
    host.connect()
    assert cores.state_of(first) is JobState.PEND
    assert host.was_told_to_stop(first)


@pytest.mark.parametrize(("action", "state"), [(Action.CANCEL, JobState.EXIT), (Action.REQUEUE, JobState.PEND)])
def test_an_attempt_with_a_committed_stop_is_never_adopted_even_if_it_succeeded(cores, host, action, state):
    attempt = cores.start(host)
    host.disconnect()
    cores.control(action, attempt.job)
    cores.lose(host)
    host.finish(attempt)
    host.connect()
    assert "adopted" not in [line.event for line in cores.story(attempt.job)]
    assert cores.state_of(attempt) is state
    assert cores.in_use(host) == {}


def test_a_no_rerun_job_whose_outcome_a_restore_lost_does_not_run_again(cores, host):
    attempt = cores.start(host, rerun=False)
    backup = cores.backup()
    host.finish(attempt)
    cores.wait(WINDOW + 1)
    cores.restore(backup)
    host.connect()
    assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.HELD, {})


def test_no_rerun_jobs_that_waited_in_the_backup_are_held_unless_a_host_reports_them(cores, host):
    reported, unreported, rerunnable = cores.submit(rerun=False), cores.submit(rerun=False), cores.submit()
    backup = cores.backup()
    attempt = cores.dispatch(reported, host)
    cores.restore(backup)
    host.connect()
    assert cores.current(attempt) == attempt
    assert (list(cores.state.jobs[unreported].held), list(cores.state.jobs[rerunnable].pending)) == ([0], [0])


@pytest.mark.parametrize("way_out", ["report", "forget", "release"])
def test_nothing_starts_after_a_restore_until_every_known_host_has_reported(cores, host, other, way_out):
    job = cores.submit()
    cores.restore(cores.backup())
    other.connect()
    assert [cores.dispatch(job, other)] == cores.declined()
    scheduler = cores.add_scheduler()
    host.connect_with_a_slow_keeper()
    cores.wait(RESYNC_TIMEOUT + 1)  # which releases the host, but tells nothing
    assert scheduler.waiting.said[job].obstacle == Restoring(1)
    if way_out == "report":
        host.release(host.from_keeper)
    elif way_out == "forget":
        host.disconnect()
        cores.operate("forget", host)
    else:
        cores.ask(ReleaseRestore)
    assert cores.state.jobs[job].running


def test_an_attempt_that_was_being_stopped_before_a_restore_is_not_adopted(cores, host):
    job = cores.submit()
    backup = cores.backup()
    attempt = cores.dispatch(job, host)
    cores.control(Action.REQUEUE, job)
    cores.restore(backup)
    host.connect()
    assert cores.state_of(attempt) is JobState.PEND


def test_adoption_is_never_refused_for_capacity(cores, host, other):
    attempt = cores.start(host, **LICENSED)
    cores.lose(host)
    cores.start(other, **LICENSED)
    host.connect()
    assert cores.current(attempt) == attempt
    assert cores.state.shared_used == {"licence": 2}


def test_an_extra_that_is_the_current_attempt_counts_as_queried(cores, host):
    attempt = cores.start(host)
    report_by_hand(host, Finding(attempt, Status.FINISHED_OK, 1, 2, 0, extra=True))
    assert cores.state_of(attempt) is JobState.DONE
    assert cores.in_use(host) == {}


def test_a_stale_attempt_is_killed_and_charged_until_it_is_dead_and_its_outcome_is_ignored(cores, host):
    attempt = cores.start(host, **LICENSED)
    host.disconnect()
    cores.operate("forget", host)
    host.connect()
    assert cores.state.runs[attempt].standing is Standing.STALE
    assert host.was_told_to_stop(attempt)
    assert cores.in_use(host) == {"slots": 1, "licence": 1}
    host.finish(attempt, signal=signal.SIGTERM)
    assert cores.in_use(host) == {}
    assert (cores.state_of(attempt), cores.outcomes()) == (JobState.PEND, [])


def test_an_unknown_id_is_information_and_no_error(cores, host):
    known = cores.start(host)
    unknown = Finding(Attempt(999, 0, 1, 1), Status.FINISHED_OK, 1, 2, 0, extra=True)
    report_by_hand(host, unknown, Finding(known, Status.FINISHED_OK, 1, 2, 0))
    assert list(cores.state.jobs) == [known.job]
    assert cores.state_of(known) is JobState.DONE
    assert cores.flags(host) == []


def test_an_adopted_job_keeps_its_devices_and_licences_so_none_is_booked_twice(cores):
    host = cores.add_host(gpu=1)
    backup = cores.backup()
    attempt = cores.dispatch(cores.submit(resources={"gpu": 1, "licence": 1}), host, devices={"gpu": ("GPU-7",)})
    allocation = cores.state.runs[attempt].allocation
    cores.restore(backup)
    host.connect()
    assert cores.state.runs[attempt].allocation == allocation
    assert allocation.shares[0].devices == {"gpu": ("GPU-7",)}
    rivals = [cores.start(host, resources={name: 1}) for name in ("gpu", "licence")]
    assert cores.declined() == rivals


def test_an_adopted_job_without_an_allocation_is_charged_what_it_uses(cores, host):
    backup = cores.backup()
    attempt = cores.start(host, **LICENSED)
    spec = cores.state.jobs[attempt.job].spec
    cores.restore(backup)
    scheduler = cores.add_scheduler()
    report_by_hand(host, Finding(attempt, Status.RUNNING, 1, extra=True, spec=spec))
    assert cores.current(attempt) == attempt
    assert (cores.in_use(host), scheduler.books.hosts) == ({}, {})

    host.release(host.from_keeper)
    host.connect()
    host.measure(attempt, 300 << 20)
    cores.wait(2)
    assert scheduler.books.hosts == {"a": {"mem": 300 << 20}}
