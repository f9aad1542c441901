"""Whether an attempt that has failed is followed by another."""

from xce.model.attempt import Finding, Reason, Run
from xce.model.host_settings import suited_to
from xce.model.job import Job
from xce.model.limits import MIB
from xce.model.resources import MEMORY
from xce.model.units import format_size
from xce.state.cluster import State

FREE_REQUEUES = 100  # so that a job which always exits with such a code ends one day


def grant(state: State, job: Job, run: Run, finding: Finding) -> str | None:
    """Counts the next attempt and says why there is one, or returns None."""
    index, spec = run.attempt.index, job.spec
    if finding.reason in (None, Reason.CANCELLED):
        return None
    asked = finding.reason is Reason.FAILED and finding.exit_code in spec.requeue_on
    if asked and (requeues := job.free_requeues.get(index, 0)) < FREE_REQUEUES:
        job.free_requeues[index] = requeues + 1
        return f"exit code {finding.exit_code} asks for it, and uses no retry"
    used = job.retries_used.get(index, 0)
    if used >= spec.retries:
        return None
    job.retries_used[index] = used + 1
    why = f"retry {used + 1} of {spec.retries}, after {finding.reason}: {finding.describe()}"
    if finding.reason is Reason.MEMORY and spec.retry_mem:
        had = (run.spec or spec).needs.get(MEMORY, 0)
        if (more := min(-(-had * spec.retry_mem // 100 // MIB) * MIB, _most_memory(state, job))) > had:
            job.memory[index] = more
            why += f"; it now gets {format_size(more)}"
    return why


def _most_memory(state: State, job: Job) -> int:
    """With more, it would wait for ever."""
    sizes = sorted(
        host.info.capacity.get(MEMORY, 0) for host in suited_to(state.config, job.spec, state.hosts.values())
    )
    largest = sizes[-job.spec.hosts] if len(sizes) >= job.spec.hosts else 0
    return min(largest, state.config.queues[job.spec.queue].maximums.most.get(MEMORY, largest))
