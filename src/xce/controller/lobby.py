"""Where daemons wait for this controller to lead."""

import asyncio
from itertools import islice

from xce.net.link import Link
from xce.protocol.daemons import Leading, Redirect, ToController

TOLD_AT_ONCE, TOLD_EVERY = 32, 0.01


class Lobby:
    def __init__(self) -> None:
        self.news: Leading | Redirect = Redirect(None)
        self._waiting: dict[Link[ToController], str] = {}  # with their roles
        self._untold: dict[Link[ToController], None] = {}  # workers, in order
        self._changed, self._any_untold = asyncio.Event(), asyncio.Event()

    def announce(self, news: Leading | Redirect) -> None:
        if news == self.news:
            return
        self._untold.clear()
        for link, role in self._waiting.items():
            if isinstance(self.news, Leading):
                link.abort()  # it has been told, and believes it for as long as the connection lasts
            elif role == "worker":
                self._untold[link] = None
                self._any_untold.set()
            else:
                link.send(news)
        self.news = news
        self._changed.set()
        self._changed = asyncio.Event()

    async def tell_workers(self) -> None:
        """A few at a time. If thousands joined in one turn of the event loop, the lease would run out."""
        while await self._any_untold.wait():
            for link in list(islice(self._untold, TOLD_AT_ONCE)):
                del self._untold[link]
                link.send(self.news)
            if self._untold:
                await asyncio.sleep(TOLD_EVERY)
            else:
                self._any_untold.clear()

    async def change(self) -> None:
        await self._changed.wait()

    async def attend(self, link: Link[ToController], role: str) -> ToController:
        """Returns the message with which the daemon goes on."""
        link.notice_a_dead_peer()
        link.send(self.news)
        self._waiting[link] = role
        try:
            return await link.receive()
        finally:
            del self._waiting[link]
            self._untold.pop(link, None)
