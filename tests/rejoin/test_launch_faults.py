"""Launches that fail through the host's fault."""

from xce.model.attempt import Finding, Reason, Status
from xce.model.job import JobState
from xce.protocol.daemons import Update


def fail_to_launch(cores, host, job):
    host.down.held = True
    attempt = cores.dispatch(job, host)
    host.down.waiting.clear()
    host.down.held = False
    host.say(Update((Finding(attempt, Status.FINISHED_FAIL, reason=Reason.LAUNCH, host_fault=True),)))
    return attempt


def test_only_three_in_a_row_close_the_host(cores, host):
    job = cores.submit()
    for _ in range(2):
        fail_to_launch(cores, host, job)
    host.finish(cores.start(host))
    for _ in range(2):
        fail_to_launch(cores, host, job)
    assert cores.flags(host) == []
    fail_to_launch(cores, host, job)
    assert cores.flags(host) == ["CLOSED"]


def test_the_tenth_ends_the_job(cores, host):
    job, states = cores.submit(), []
    for _ in range(10):
        cores.operate("open", host)
        states.append(cores.state_of(fail_to_launch(cores, host, job)))
    assert states == [JobState.PEND] * 9 + [JobState.EXIT]
    assert [outcome.reason for outcome in cores.outcomes()] == [Reason.LAUNCH]
