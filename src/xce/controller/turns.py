"""Users take turns. There is no fixed rate: one may have all that the others and the daemons leave."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from xce.model import limits
from xce.net.shares import Lanes
from xce.protocol import requests

_BEGUN_PER_TURN = 16  # of the event loop, for one user
_WAITS = requests.Wait, requests.Await, requests.Events, requests.Locate, requests.Output


class Turns:
    def __init__(self) -> None:
        self._starts: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_BEGUN_PER_TURN))
        self._lanes = Lanes()

    async def begin(self, user: str) -> None:
        """Thousands of requests in one turn of the event loop would keep heartbeats and the lease waiting."""
        await (starts := self._starts[user]).acquire()
        asyncio.get_running_loop().call_soon(starts.release)

    def taking(
        self, user: str, request: requests.Request, reassure: Callable[[], None]
    ) -> AbstractAsyncContextManager[None]:
        """By kind, so that a user's flood of submissions does not keep back their own cancel."""
        if isinstance(request, _WAITS):
            return nullcontext()
        # Single submissions may fill a commit as a batch does, or a slow disk would cap their rate.
        places = limits.SUBMISSIONS_PER_REQUEST if isinstance(request, requests.Submit) else limits.REQUESTS_AT_ONCE
        return self._lanes.taking((user, type(request)), reassure, places)
