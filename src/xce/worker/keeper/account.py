"""Becoming a job's owner. A root worker opens none of a job's paths as root."""

import os
import pwd
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


@contextmanager
def limited_by(limits: dict[str, int]) -> Iterator[None]:
    """Sets the submitter's soft limits, as far as our hard limits allow, for a child to inherit."""
    with ExitStack() as undo:
        for name in limits.keys() & _CARRIED_LIMITS.keys():
            kind, wanted = _CARRIED_LIMITS[name], limits[name]
            soft, hard = resource.getrlimit(kind)
            if wanted < 0 or 0 <= hard < wanted:
                wanted = hard
            elif name == "nofile":
                wanted = max(wanted, _FEWEST_FILES)  # or the launch would fail as if the host were at fault
            if wanted != soft:
                resource.setrlimit(kind, (wanted, hard))
                undo.callback(resource.setrlimit, kind, (soft, hard))
        yield
