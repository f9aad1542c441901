"""Each of these has broken a model of the protocol, or sits next to one that did."""

import signal

import pytest

from tests.rejoin.harness import LICENSED, LOST_AFTER, SILENCE, queried, reported
from xce.controller.core import KEEP_ENDED_JOBS_MS, PURGE_EVERY_MS
from xce.model.attempt import Reason, Standing, Status
from xce.model.facts import Action, HostLost, Purged, Reported
from xce.model.job import JobState
from xce.protocol.daemons import Heartbeat, Joined, Launch, QueryPage
from xce.protocol.requests import JobRef, Modify, Options


@pytest.mark.parametrize("same_commit", [True, False])
def test_a_cancel_is_checked_while_the_dispatch_is_queued(cores, host, same_commit):
    job = cores.submit(**LICENSED)
    cores.commits_held = True
    attempt = cores.dispatch(job, host)
    if not same_commit:
        cores.controller.next_entry(cores.wall)
    cores.control(Action.CANCEL, job)
    cores.release_commits()
    if same_commit:
        assert host.started == []
    else:
        assert host.was_told_to_stop(attempt)
        assert cores.in_use(host) == {"slots": 1, "licence": 1}
        host.finish(attempt, signal=signal.SIGTERM)
    assert [outcome.reason for outcome in cores.outcomes()] == [Reason.CANCELLED]
    assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.EXIT, {})


def test_a_host_returns_with_an_outcome_while_giving_up_its_attempt_is_uncommitted(cores, host):
    attempt = cores.start(host, **LICENSED)
    host.disconnect()
    host.finish(attempt, 7)
    cores.wait(SILENCE + 1)
    cores.commits_held = True
    cores.wait(LOST_AFTER)
    host.connect()
    cores.release_commits()
    assert len(cores.facts(HostLost)) == 1
    assert [line.event for line in cores.story(attempt.job)][-4:] == ["requeued", "adopted", "started", "ended"]
    assert [outcome.exit_code for outcome in cores.outcomes()] == [7]
    assert cores.in_use(host) == {}


def test_an_outcome_arrives_while_a_forced_cancel_is_uncommitted(cores, host):
    attempt = cores.start(host, **LICENSED)
    cores.commits_held = True
    cores.control(Action.FORCE_CANCEL, attempt.job)
    host.finish(attempt)
    cores.release_commits()
    assert [outcome.reason for outcome in cores.outcomes()] == [Reason.CANCELLED]
    assert (cores.in_use(host), host.keeper.ledger.unacknowledged) == ({}, {})


@pytest.mark.parametrize("finished", [False, True])
def test_a_report_arrives_while_the_next_dispatch_is_uncommitted(cores, host, other, finished):
    first = cores.start(host)
    cores.lose(host)
    if finished:
        host.finish(first)
    host.connect_with_a_slow_keeper()
    cores.commits_held = True
    second = cores.dispatch(first.job, other)
    host.release(host.from_keeper)
    cores.release_commits()
    assert (cores.current(first), other.started, cores.outcomes()) == (second, [second], [])
    assert host.was_told_to_stop(first) != finished


def test_the_next_dispatch_arrives_while_the_report_is_uncommitted(cores, host, other):
    first = cores.start(host)
    cores.lose(host)
    host.connect_with_a_slow_keeper()
    cores.commits_held = True
    host.release(host.from_keeper)
    second = cores.dispatch(first.job, other)
    cores.release_commits()
    assert (cores.current(first), cores.declined()) == (first, [second])
    assert (other.started, host.kills) == ([], [])


def test_a_given_up_attempt_is_reported_after_the_next_dispatch_and_before_its_start(cores, host, other):
    first = cores.start(host)
    cores.lose(host)
    other.down.held = True
    second = cores.dispatch(first.job, other)
    host.connect()
    assert host.was_told_to_stop(first)
    host.finish(first, signal=signal.SIGTERM)
    other.release(other.down)
    other.finish(second, 7)
    assert [(outcome.attempt, outcome.exit_code) for outcome in cores.outcomes()] == [(second, 7)]


@pytest.mark.parametrize("heard", [True, False], ids=["the stop arrived", "the stop was lost"])
@pytest.mark.parametrize(("action", "state"), [(Action.CANCEL, JobState.EXIT), (Action.REQUEUE, JobState.PEND)])
def test_an_attempt_is_told_to_stop_then_given_up_then_reported_running(cores, host, action, state, heard):
    attempt = cores.start(host, **LICENSED)
    host.down.held = not heard
    cores.control(action, attempt.job)
    cores.lose(host)
    host.connect()
    assert cores.state.runs[attempt].standing is Standing.STALE
    assert host.was_told_to_stop(attempt)
    assert (cores.state_of(attempt), cores.in_use(host)) == (state, {"slots": 1, "licence": 1})
    host.finish(attempt, signal=signal.SIGTERM)
    assert (cores.state_of(attempt), cores.in_use(host)) == (state, {})


def test_a_host_returns_with_a_given_up_attempt_still_in_its_slots(cores, host, other):
    cores.add_scheduler()
    cores.submit(resources={"slots": 4})
    (first,) = host.started
    cores.lose(host)
    waiting = cores.submit(resources={"slots": 4})
    host.connect()
    assert (cores.flags(host), host.started) == ([], [first])
    cores.dispatch(waiting, host)
    assert host.started == [first]
    host.finish(first, signal=signal.SIGTERM)
    assert host.started[-1].job == waiting


def test_a_host_is_marked_unavail_with_its_connection_open_and_then_speaks_again(cores, host):
    attempt = cores.start(host)
    peer = host.peer
    host.up.held = True
    host.finish(attempt, 7)
    cores.wait(SILENCE + 1)
    assert (cores.flags(host), cores.state_of(attempt)) == (["UNAVAIL"], JobState.UNKNOWN)
    assert peer not in cores.pipes_to

    for message in (*host.up.waiting, Heartbeat()):  # as if read before the shell had closed the socket
        cores.controller.receive(peer, message)
    cores.settle()
    assert (cores.flags(host), cores.facts(Reported)) == (["UNAVAIL"], [])
    host.connect()
    assert (cores.flags(host), [outcome.exit_code for outcome in cores.outcomes()]) == ([], [7])


@pytest.mark.parametrize("in_flight", [False, True])
def test_a_worker_reconnects_before_its_earlier_join_has_committed(cores, host, in_flight):
    attempt = cores.start(host)
    host.disconnect()
    host.finish(attempt, 7)
    cores.commits_held = True
    host.connect()
    earlier = host.down
    if in_flight:
        cores.controller.next_entry(cores.wall)
    host.connect()
    if in_flight:
        cores.commit()
    assert host.down.carried == []
    cores.release_commits()
    assert earlier.carried == []
    assert (len(host.down.of(Joined)), len(host.down.of(QueryPage))) == (1, 1)
    assert (cores.flags(host), [outcome.exit_code for outcome in cores.outcomes()]) == ([], [7])


def test_a_launch_is_on_its_way_to_the_keeper_when_the_query_arrives(cores, host):
    host.to_keeper.held = True
    attempt = cores.start(host, rerun=False)
    host.connect()
    assert (queried(host), reported(host)) == ([attempt], [])
    host.release(host.to_keeper)
    assert [finding.status for finding in reported(host)] == [Status.RUNNING]
    assert (cores.current(attempt), host.started) == (attempt, [attempt])


def test_a_launch_that_comes_after_its_attempt_was_called_unrecognized_never_starts(cores, host):
    host.to_keeper.held = True
    attempt = cores.start(host, rerun=False)
    (launch,) = host.to_keeper.of(Launch)
    host.restart_worker()
    host.connect()
    assert cores.state_of(attempt) is JobState.PEND
    host.to_keeper.put(launch)
    cores.settle()
    assert host.started == []


def test_a_purge_spares_a_job_that_has_ended_again_so_no_old_copy_undoes_its_cancel(cores, host):
    attempt = cores.start(host)
    host.finish(attempt, 7)
    cores.wait(KEEP_ENDED_JOBS_MS / 1000 - 1)
    cores.commits_held = True
    cores.control(Action.REQUEUE, attempt.job)
    cores.control(Action.CANCEL, attempt.job)
    cores.now += 1 + PURGE_EVERY_MS / 1000
    cores.controller.tick(cores.now, cores.wall)
    cores.control(Action.REQUEUE, attempt.job)
    cores.release_commits()
    assert [fact.jobs for fact in cores.facts(Purged)] == [(attempt.job,)]
    assert list(cores.state.jobs[attempt.job].cancelled) == [0]


def test_an_element_whose_environment_changes_in_the_commit_of_its_dispatch_waits_again(cores, host):
    job = cores.submit(array=((1, 2, 1),), rerun=False)
    cores.commits_held = True
    cores.dispatch(job, host, index=1)
    cores.ask(Modify, (JobRef(job),), Options(environment=(b"MODE=fast",)))
    cores.release_commits()
    assert (host.started, list(cores.state.jobs[job].pending)) == ([], [1, 2])
    assert [cores.dispatch(job, host, index=1)] == host.started
