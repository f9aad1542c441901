"""Putting `xce why` to the active scheduler, whose own tests give the answer."""

import asyncio
import itertools

from xce.controller.primary import Primary
from xce.protocol.daemons import Explain, Explained

ANSWER_WITHIN = 10
AT_ONCE = 1  # so that questions never keep the scheduler from its rounds for long


class Inquiries:
    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        self._tokens = itertools.count(1)
        self._answers: dict[int, asyncio.Future[bytes | None]] = {}
        self._turn = asyncio.Semaphore(AT_ONCE)

    def heard(self, message: Explained) -> None:
        if (answer := self._answers.get(message.token)) and not answer.done():
            answer.set_result(message.explanation)

    async def ask(self, job: int) -> dict[str, object]:
        """With neither an `explanation` nor a `problem`, the scheduler has just dispatched the job."""
        async with self._turn:
            peers = self._primary.core.feed.subscribers
            link = next(filter(None, map(self._primary.links.get, peers)), None)
            if link is None:
                return {"explanation": None, "problem": "no scheduler is connected, so no job starts"}
            self._answers[token := next(self._tokens)] = answer = asyncio.get_running_loop().create_future()
            try:
                link.send(Explain(token, job))
                return {"explanation": await asyncio.wait_for(answer, ANSWER_WITHIN), "problem": None}
            except TimeoutError:
                return {"explanation": None, "problem": f"the scheduler has not answered for {ANSWER_WITHIN}s"}
            finally:
                del self._answers[token]
