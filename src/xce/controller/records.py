"""The jobs that a request may be about, whether they are in memory or only in the history."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from xce.controller import dependencies
from xce.model.conditions import Condition
from xce.model.errors import BadInput
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.ranges import check_spans, format_job
from xce.model.spec import Blobs, JobSpec
from xce.protocol import requests
from xce.protocol.requests import JobRef
from xce.state import verdicts
from xce.state.cluster import State
from xce.state.jobs import by_name


@dataclass(frozen=True, slots=True)
class Records:
    """The state, with the jobs that a request names and that had to be recalled from the history."""

    state: State
    recalled: Mapping[int, Job]
    recalled_blobs: Blobs
    asker: str | None = None  # whose jobs a name in a dependency means; by default those of the job's owner
    now: int = 0

    def job(self, number: int) -> Job:
        job = self.state.jobs.get(number) or self.recalled.get(number)
        if job is None:
            raise BadInput(f"There is no job {number}. `xce jobs --all` lists them.", "no_such_job", number)
        return job

    def recent(self, user: str, but: JobSpec | None, expression: requests.Expression) -> Iterator[Job]:
        """Among them are all that the expression's names may mean."""
        jobs, ranges = self.state.jobs, (dependencies.name_range(*each) for each in dependencies.names(expression))
        in_memory = jobs.glance({key[-1] for each in ranges for key in jobs.in_order(user, by_name, *each)})
        since = self.now - dependencies.NAMES_REACH_BACK_MS
        for job in chain(in_memory, self.recalled.values()):
            if job.spec.user == user and (job.ended_at is None or job.ended_at >= since) and job.spec is not but:
                yield job

    def left_of(self, condition: Condition | None) -> Condition | None:
        """Copies in the verdicts on jobs that have ended, since those may have left memory by the time of `apply`."""
        return None if condition is None else verdicts.left_of(self.state, condition, self.job, self.now, None)

    def find(self, ref: JobRef, at_hand: Job | None = None) -> tuple[Job, IndexSet | None]:
        """The job, and those of its elements that are named. A range may reach past them, but must hold one."""
        job = at_hand or self.job(ref.job)
        if ref.spans is None:
            return job, None
        check_spans(ref.spans)
        if job.spec.array is None:
            raise BadInput(f"Job {job.id} is not an array, so it has no elements.", "no_such_element", job.id)
        named = IndexSet.of_spans(ref.spans)
        found = job.elements() & named
        if not found:
            name = format_job(job.id, str(named))
            raise BadInput(f"There is no element {name}; that array has {job.elements()}.", "no_such_element", name)
        return job, found
