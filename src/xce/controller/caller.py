"""Who is asking."""

from dataclasses import dataclass

from xce.model.job import Job
from xce.model.tokens import Token


@dataclass(frozen=True, slots=True)
class Caller:
    """Who the kernel says is asking."""

    user: str
    uid: int
    owns_personal_cluster: bool = False
    operator: bool = False
    unix_groups: tuple[str, ...] | None = None  # looked up only for a submission, and only if they matter
    token: Token | None = None  # over HTTP, this says it instead
    token_hash: str = ""

    def may_control(self, job: Job) -> bool:
        return self.operator or (job.spec.uid, job.spec.user) == (self.uid, self.user)
