"""Carrying on from a backup. The hosts know more than the state does, so nothing starts until they have told it."""

from xce.model.attempt import Run, Stop
from xce.model.facts import Answer, Restored, RestoreReleased
from xce.model.host import Contact
from xce.model.indices import IndexSet
from xce.model.resources import SLOTS
from xce.state import lifecycle
from xce.state.cluster import State
from xce.state.effects import Effects

_MAY_HAVE_RUN = "it is --no-rerun, and may have run since the backup that was restored"


def restored(state: State, fact: Restored, out: Effects) -> None:
    if fact.generation <= state.generation or fact.next_job <= state.next_job:
        return
    state.skipped_jobs |= IndexSet.of_ranges([(state.next_job, fact.next_job)])
    state.generation, state.next_job = fact.generation, fact.next_job
    state.retired_controllers = set()  # the restore may have been given their addresses
    state.term = 0  # the log may be another, which counts its terms afresh
    state.invitations = {}  # any of them may have been used since
    state.tokens = {}  # or revoked
    state.awaited_hosts = {
        name for name, host in state.hosts.items() if host.info.capacity.get(SLOTS) or state.host_runs[name]
    }
    for host in state.hosts.values():
        host.session = (0, 0)
        if host.connected:
            host.contact = Contact.DISCONNECTED
    for job in state.jobs.values():
        if job.pending and not (job.spec.rerun and job.spec.rerun_lost):
            lifecycle.note_many(state, job, job.pending, "held", _MAY_HAVE_RUN, out)
            job.held, job.pending = job.held | job.pending, IndexSet()
            job.held_since = job.held_since or state.now


def released(state: State, fact: RestoreReleased, out: Effects) -> Answer:
    if not state.awaited_hosts:
        return Answer(state.now, refusal="No restore is waiting for hosts, so there is nothing to release.")
    state.awaited_hosts = set()
    return Answer(state.now)


def hold_if_unaccounted_for(state: State, run: Run, why: str, out: Effects) -> bool:
    """For an attempt that its host does not know. The log that was lost may have had its outcome."""
    job, index = state.jobs[run.attempt.job], run.attempt.index
    from_backup = run.attempt.generation < state.generation and job.id not in state.skipped_jobs
    if not from_backup or (job.spec.rerun and job.spec.rerun_lost) or run.stop is Stop.CANCEL:
        return False
    del job.running[index]
    job.held.add(index)
    lifecycle.note(state, job, index, "held", f"{why}; {_MAY_HAVE_RUN}", out)
    lifecycle.settle(state, job, out)
    return True


def describe_wait(state: State) -> str:
    first, *others = sorted(state.awaited_hosts)
    hosts = first + (f" and {len(others)} more" if others else "")
    return f"No job starts until the restored cluster has heard from {hosts}, or until `xce restore --release`."
