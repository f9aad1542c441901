"""What is known of a shared resource that is also used outside the cluster, such as a licence."""

from msgspec import Struct


class OutsideUse(Struct, array_like=True, frozen=True, gc=False):
    total: int = 0  # by the resource probe, which may know of more or fewer than the configuration
    outside: int = 0
    beside_jobs: dict[str, int] = {}  # the part of `outside` that could be taken for a job's, by user@host
    problem: str | None = None  # why the numbers are stale

    @property
    def left(self) -> int:
        """For the cluster's jobs. Nothing is given out on stale numbers."""
        return 0 if self.problem else self.total - self.outside


UNREPORTED = OutsideUse(problem="the resource probe has yet to report")
