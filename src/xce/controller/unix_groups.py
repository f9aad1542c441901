"""The Unix groups of users, as the controller's machine knows them."""

import asyncio
import grp
import os
import pwd
import time
from contextlib import suppress

REMEMBER_FOR = 60  # seconds; a directory server is slow to ask


class UnixGroups:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str, ...]] = {}
        self._since = time.monotonic()

    async def of(self, user: str) -> tuple[str, ...]:
        if time.monotonic() - self._since > REMEMBER_FOR:
            self._known, self._since = {}, time.monotonic()
        if user not in self._known:
            found = await asyncio.to_thread(_look_up, user)
            self._known[user] = found
        return self._known[user]


def _look_up(user: str) -> tuple[str, ...]:
    try:
        numbers = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except KeyError:
        return ()  # a user of a login host need have no account here
    names = set()
    for number in numbers:
        with suppress(KeyError):  # a group with no name cannot be in the configuration
            names.add(grp.getgrgid(number).gr_name)
    return tuple(sorted(names))
