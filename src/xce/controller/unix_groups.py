"""The Unix groups of users, as the controller's machine knows them."""

import asyncio
import time

from xce.model.users import unix_groups_of

REMEMBER_FOR = 60  # seconds; a directory server is slow to ask


class UnixGroups:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str, ...]] = {}
        self._since = time.monotonic()

    async def of(self, user: str) -> tuple[str, ...]:
        if time.monotonic() - self._since > REMEMBER_FOR:
            self._known, self._since = {}, time.monotonic()
        if user not in self._known:
            found = await asyncio.to_thread(unix_groups_of, user)
            self._known[user] = found
        return self._known[user]
