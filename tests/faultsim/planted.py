"""Faults planted in the production cores, to show that the simulation can tell."""

from unittest.mock import patch

from msgspec import structs

from tests.faultsim.cluster import simulate
from xce.controller.core import Controller
from xce.controller.rounds import Rounds
from xce.model.attempt import Status
from xce.model.facts import HostJoined, Restored
from xce.model.host import Contact
from xce.protocol.daemons import Acknowledge, Update
from xce.state import adoption, apply, effects, findings, hosts, lifecycle, parts, restoration

SEEDS = range(300)
# Where the search starts, to save time. A change to the workload makes these stale, which costs only time.
_LIKELY_SEEDS = {"ignoring the round's token": 58}


def _skip_the_round():
    def joined(state, fact, out):
        hosts.joined(state, fact, out)
        if out and isinstance(out[-1], effects.Admitted):
            state.hosts[fact.host].contact = Contact.READY
            out[-1] = structs.replace(out[-1], needs_round=False)

    return patch.dict(apply._EVENTS, {HostJoined: joined})


def _ignore_the_token():
    real = Rounds.receive

    def receive(rounds, peer, page, now):
        if current := rounds.open.get(peer):
            real(rounds, peer, structs.replace(page, token=current.token), now)

    return patch.object(Rounds, "receive", receive)


def _keep_the_allocation():
    real = lifecycle.requeue

    def requeue(state, job, run, why, out):
        real(state, job, run, why, out)
        if run.attempt not in state.runs:
            state.add_run(run)

    return patch.object(lifecycle, "requeue", requeue)


def _acknowledge_early():
    real = Controller.receive

    def receive(controller, peer, message):
        real(controller, peer, message)
        if isinstance(message, Update):
            over = tuple(finding.attempt for finding in message.findings if finding.status is not Status.RUNNING)
            controller.sessions.send(peer.name, Acknowledge(over))

    return patch.object(Controller, "receive", receive)


def _take_an_old_outcome():
    real = findings._judge

    def judge(state, host, finding, source, out):
        real(state, host, finding, source, out)
        job = state.jobs.get(finding.attempt.job)
        newer = job and job.running.get(finding.attempt.index)
        if newer and newer > finding.attempt and finding.exit_code is not None:
            its_host = state.hosts[state.runs[newer].allocation.host]
            real(state, its_host, structs.replace(finding, attempt=newer), source, out)

    return patch.object(findings, "_judge", judge)


def _free_every_host_at_once():
    real = parts.vacate

    def vacate(state, run, host, out):
        for each in run.hosts:
            real(state, run, each, out)

    return patch.object(parts, "vacate", vacate)


def _wait_for_no_host():
    def restored(state, fact, out):
        restoration.restored(state, fact, out)
        state.awaited_hosts.clear()

    return patch.dict(apply._EVENTS, {Restored: restored})


def _adopt_nothing():
    return patch.object(adoption, "_job_from_before_restore", return_value=None)


PLANTED = {
    "skipping the round": _skip_the_round,
    "ignoring the round's token": _ignore_the_token,
    "keeping the allocation on a requeue": _keep_the_allocation,
    "acknowledging before the commit": _acknowledge_early,
    "taking an old attempt's outcome": _take_an_old_outcome,
    "freeing every host on the word of one": _free_every_host_at_once,
    "waiting for no host after a restore": _wait_for_no_host,
    "adopting nothing after a restore": _adopt_nothing,
}


def catch(name):
    """The first run in which the planted fault breaks a promise, or None. A mere exception does not count."""
    first = _LIKELY_SEEDS.get(name, 0)
    for seed in (*SEEDS[first:], *SEEDS[:first]):
        with PLANTED[name]():
            run = simulate(seed)
        if run.problem and not run.problem.startswith("Traceback") and simulate(seed).problem is None:
            return run
    return None
