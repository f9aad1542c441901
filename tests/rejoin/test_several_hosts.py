"""An attempt on the hosts a, b and c. The first runs its command."""

import signal

import pytest
from msgspec import structs

from tests.rejoin.harness import LICENSED, LOST_AFTER, SILENCE
from xce.controller.launch import objection_to
from xce.model.attempt import Reason
from xce.model.facts import Action, Preempt, Resume
from xce.model.job import JobState
from xce.model.resources import MEMORY, SLOTS, Allocation, Share
from xce.protocol.daemons import ReachPart
from xce.worker.keeper.core import Exit


@pytest.fixture
def hosts(cores):
    return [cores.add_host(name) for name in "abc"]


def start(cores, hosts, **options):
    decision = cores.decide(cores.submit(hosts=len(hosts), **LICENSED | options), hosts[0])
    shares = tuple(Share(host.name, decision.allocation.shares[0].amounts) for host in hosts)
    cores.propose(structs.replace(decision, allocation=Allocation(shares, decision.allocation.shared)))
    cores.wait(0.25)
    return decision.attempt


def die(attempt, *hosts):
    for host in hosts:
        assert host.was_told_to_stop(attempt)
        host.finish(attempt, signal=signal.SIGTERM)


def charged(cores):
    return "".join(name for name, used in cores.state.host_used.items() if used.get(SLOTS))


def test_the_command_waits_for_every_host_and_the_job_for_every_task(cores, hosts):
    a, b, c = hosts
    c.down.held = True
    attempt = start(cores, hosts)
    assert (a.started, b.started) == ([], [attempt])
    c.disconnect()
    c.connect()  # it never had the dispatch
    die(attempt, b)
    assert (a.started, cores.state_of(attempt), charged(cores)) == ([], JobState.PEND, "")

    attempt = start(cores, hosts)
    a.finish(attempt)
    assert (cores.state_of(attempt), charged(cores)) == (JobState.RUN, "bc")
    die(attempt, b)
    assert (charged(cores), cores.state.shared_used) == ("c", {"licence": 1})
    die(attempt, c)
    assert (cores.state_of(attempt), charged(cores), cores.state.shared_used) == (JobState.DONE, "", {})


def test_the_word_to_start_is_repeated_after_a_failover(cores, hosts):
    hosts[1].up.held = True
    attempt = start(cores, hosts)
    cores.fail_over()
    for host in reversed(hosts):
        assert not hosts[0].started
        host.connect()
    assert hosts[0].started == [attempt]


def test_another_hosts_fault_costs_a_no_rerun_job_nothing(cores, hosts):
    a, b, c = hosts
    cores.configure(prolog="/bin/check")
    attempt = start(cores, hosts, rerun=False)
    for host, failure in (a, None), (c, None), (b, "on b, the prolog failed"):
        host.keeper.prolog_ended(attempt, failure, host.now)
        cores.wait(0.25)
    die(attempt, c)
    assert (a.started, cores.state_of(attempt)) == ([], JobState.PEND)
    assert cores.state.jobs[attempt.job].faulty_hosts == ("b",)


def test_the_scheduler_learns_of_each_hosts_fault_while_the_other_parts_still_run(cores, hosts):
    scheduler = cores.add_scheduler()
    cores.configure(prolog="/bin/check", shared_resources={"licence": 1})
    job = cores.submit(hosts=3, array=((1, 2, 1),), **LICENSED)
    (attempt,) = cores.state.runs
    for host in hosts:
        host.down.held = True
    for host in hosts[1:]:
        host.keeper.prolog_ended(attempt, "the prolog failed", host.now)
        cores.wait(0.25)
    assert attempt in cores.state.runs
    assert [demand.shuns for demand in scheduler.pending.demands[job]] == [("b", "c")]


@pytest.mark.parametrize("rerun", [True, False])
def test_a_command_that_fails_because_a_host_rebooted_is_not_blamed(cores, hosts, rerun):
    a, b, c = hosts
    attempt = start(cores, hosts, rerun=rerun)
    b.disconnect()
    b.reboot()
    a.finish(attempt, code=1)
    die(attempt, c)
    b.connect()
    assert cores.state_of(attempt) is (JobState.PEND if rerun else JobState.EXIT)
    assert [(each.reason, each.exit_code) for each in cores.outcomes()] == [(Reason.LOST, 1)]


def test_a_memory_kill_on_another_host_is_the_jobs_reason_though_the_command_fails_first(cores, hosts):
    a, b, c = hosts
    attempt = start(cores, hosts, resources={MEMORY: 100 << 20})
    a.finish(attempt, code=137)
    b.keeper.ended(attempt, Exit(cores.now, 0, out_of_memory=True, cpu_ms=700))
    c.keeper.ended(attempt, Exit(cores.now, 0, cpu_ms=300))
    cores.wait(0.25)
    assert [(each.reason, each.detail[:5], each.cpu_ms) for each in cores.outcomes()] == [
        (Reason.MEMORY, "on b,", 1000)
    ]


@pytest.mark.parametrize("silent", [0, 1])
def test_a_lost_host_stops_the_others_and_stays_charged_until_it_speaks(cores, hosts, silent):
    attempt = start(cores, hosts)
    away = hosts.pop(silent)
    away.disconnect()
    cores.wait(SILENCE + 1)
    assert cores.state_of(attempt) is JobState.UNKNOWN
    assert not any(host.kills for host in hosts)
    cores.wait(LOST_AFTER - SILENCE)
    assert cores.current(attempt) == attempt
    die(attempt, *hosts)
    assert (cores.state_of(attempt), charged(cores), cores.state.shared_used) == (JobState.PEND, away.name, {})
    away.connect()
    die(attempt, away)
    assert (cores.state_of(attempt), charged(cores)) == (JobState.PEND, "")


def test_a_no_rerun_job_waits_for_a_silent_host_only_while_its_command_runs(cores, hosts):
    a, b, c = hosts
    attempt = start(cores, hosts, rerun=False)
    cores.lose(b)
    assert not a.kills
    a.finish(attempt)
    die(attempt, c)
    cores.wait(1)
    assert (cores.state_of(attempt), charged(cores)) == (JobState.DONE, "b")


def test_a_forgotten_host_that_returns_is_charged_until_its_part_is_dead(cores, hosts):
    a, b, c = hosts
    attempt = start(cores, hosts)
    b.disconnect()
    cores.operate("forget", b)
    assert charged(cores) == "ac"
    b.connect()
    die(attempt, a, c)
    assert charged(cores) == "b"
    die(attempt, b)
    assert (cores.state_of(attempt), charged(cores)) == (JobState.PEND, "")


def test_a_forced_cancel_ends_the_job_and_each_host_frees_its_own_share(cores, hosts):
    a, b, c = hosts
    attempt = start(cores, hosts)
    b.disconnect()
    cores.control(Action.FORCE_CANCEL, attempt.job)
    assert (cores.state_of(attempt), charged(cores)) == (JobState.EXIT, "abc")
    die(attempt, a, c)
    assert charged(cores) == "b"
    b.connect()
    die(attempt, b)
    assert not cores.state.runs


def test_a_preemption_frees_slots_once_every_host_has_obeyed(cores, hosts):
    attempt = start(cores, hosts)
    allocation, slow = cores.state.runs[attempt].allocation, hosts[2]
    slow.down.held = True
    cores.propose(Preempt(attempt, allocation, "suspend", None, 1))
    cores.wait(1)
    slow.disconnect()
    cores.wait(1)
    assert charged(cores) == "abc"
    slow.connect()
    cores.wait(1)
    assert ([host.frozen for host in hosts], charged(cores)) == ([{attempt}] * 3, "")
    cores.propose(Resume(attempt, allocation, 1))
    assert ([host.frozen for host in hosts], charged(cores)) == ([set()] * 3, "abc")


def test_after_a_restore_an_attempt_that_the_backup_lacks_is_killed_on_every_host(cores, hosts):
    backup = cores.backup()
    attempt = start(cores, hosts)
    cores.restore(backup)
    for host in reversed(hosts):
        host.connect()
    assert charged(cores) == "abc"
    die(attempt, *hosts)
    assert not cores.state.runs


def test_a_host_reaches_only_the_other_parts_of_a_job_that_it_runs(cores, hosts):
    attempt = start(cores, hosts[:2])

    def objection(source, target, uid=1000):
        return objection_to(cores.state, source, ReachPart(attempt, target, uid))

    assert objection("a", "b") is None
    assert "is over" in objection("c", "b")
    assert "not one of" in objection("a", "c")
    assert "only alice" in objection("a", "b", uid=1001)
