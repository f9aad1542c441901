"""Becoming a job's owner. A root worker opens none of a job's paths as root."""

import os
import pwd
import resource
from functools import lru_cache
from typing import NamedTuple

from xce.model.limits import CARRIED_LIMITS
from xce.model.spec import JobSpec

_CARRIED_LIMITS = {name: getattr(resource, f"RLIMIT_{name.upper()}") for name in CARRIED_LIMITS}
_FEWEST_FILES = 64


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]


def look_up(user: str, uid: int) -> Account | None:
    """Both must match, or hosts whose accounts differ would run one user's job as another."""
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        return None
    return Account(uid, entry.pw_gid, os.getgrouplist(user, entry.pw_gid)) if entry.pw_uid == uid else None


def is_anothers(spec: JobSpec) -> bool:
    return spec.uid != os.geteuid()


def become(account: Account) -> None:
    """For good, so only a child does it. Its parent stays root, and out of reach of the user's signals."""
    os.setgroups(account.groups)
    os.setgid(account.gid)
    os.setuid(account.uid)


class limited_by:
    """Sets the submitter's soft limits, as far as our hard limits allow, for a child to inherit."""

    def __init__(self, limits: dict[str, int]) -> None:
        self._changes = _changes(tuple(limits.items()))

    def __enter__(self) -> None:
        for kind, wanted, _ in self._changes:
            resource.setrlimit(kind, wanted)

    def __exit__(self, *_exception: object) -> None:
        for kind, _, ours in self._changes:
            resource.setrlimit(kind, ours)


@lru_cache(maxsize=1)
def _changes(limits: tuple[tuple[str, int], ...]) -> list[tuple[int, tuple[int, int], tuple[int, int]]]:
    """Each limit that differs, as wanted and as it is. Between jobs, a launcher's own are always the same."""
    changes = []
    for name, wanted in limits:
        if name in _CARRIED_LIMITS:
            soft, hard = resource.getrlimit(kind := _CARRIED_LIMITS[name])
            if wanted < 0 or 0 <= hard < wanted:
                wanted = hard
            elif name == "nofile":
                wanted = min(max(wanted, _FEWEST_FILES), hard)  # or the launch would fail as if the host were at fault
            if wanted != soft:
                changes.append((kind, (wanted, hard), (soft, hard)))
    return changes
