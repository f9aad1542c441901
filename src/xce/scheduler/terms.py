"""What the configuration makes of the jobs of one user, in one project and queue."""

from collections.abc import Mapping
from dataclasses import dataclass

from xce.model.config import Config, Queue
from xce.model.spec import JobSpec
from xce.scheduler.policies import fair_share, limits, reservations

_REMEMBERED = 100_000  # projects are free text, so there is no end of them


@dataclass(frozen=True, slots=True)
class Terms:
    queue: Queue
    caps: tuple[limits.Cap, ...]
    kept_from: tuple[reservations.Booking, ...]  # the reservations that are not for this user
    path: fair_share.Path


class Rules:
    def __init__(self, config: Config, unix_groups: Mapping[str, tuple[str, ...]]) -> None:
        self.config = config
        self.bookings = reservations.bookings(config)
        self._unix_groups = unix_groups
        self._terms: dict[tuple[str, str, str], Terms] = {}
        self._users: set[str] = set()

    def knows(self, user: str) -> bool:
        """Whether anything was worked out from the user's Unix groups."""
        return user in self._users

    def terms(self, spec: JobSpec) -> Terms:
        key = spec.user, spec.project, spec.queue
        if key not in self._terms:
            if len(self._terms) >= _REMEMBERED:
                self._terms.clear()
            groups = self._groups(spec.user)
            self._terms[key] = Terms(
                self.config.queues.get(spec.queue) or Queue(),  # a stale attempt can outlive its queue
                limits.caps_on(self.config, spec, groups),
                tuple(each for each in self.bookings if not each.admits(spec.user, groups)),
                fair_share.path_of(self.config.fair_share, spec.user, spec.project, groups),
            )
        return self._terms[key]

    def path(self, user: str, project: str) -> fair_share.Path:
        return fair_share.path_of(self.config.fair_share, user, project, self._groups(user))

    def _groups(self, user: str) -> list[str]:
        if not self.config.groups:
            return []
        self._users.add(user)
        return self.config.groups_of(user, self._unix_groups.get(user, ()))
