"""A keeper that takes over from a killed one, before any controller has spoken to it."""

import signal

from xce.model.facts import Action


def test_a_job_that_is_being_stopped_keeps_its_grace(cores, host):
    cores.configure(kill_grace="1m")
    attempt = cores.start(host)
    cores.control(Action.CANCEL, attempt.job)
    host.disconnect()
    host.restart_keeper()
    cores.wait(59)
    assert {kill.signal for kill in host.kills} == {signal.SIGTERM}
    cores.wait(2)
    assert host.kills[-1].signal == signal.SIGKILL


def test_a_resume_that_was_spooled_but_not_carried_out_is_finished(cores, host):
    resumed, suspended = cores.start(host), cores.start(host)
    for attempt in (resumed, suspended):
        cores.control(Action.SUSPEND, attempt.job)
    cores.wait(1)
    cores.control(Action.RESUME, resumed.job)
    host.frozen.add(resumed)  # as if the keeper had died between the write and the signal
    host.restart_keeper()
    host.connect()
    assert host.frozen == {suspended}
