"""Where daemons wait for this controller to lead."""

import asyncio

from xce.net.link import Link
from xce.protocol.daemons import Leading, Redirect, ToController


class Lobby:
    def __init__(self) -> None:
        self.news: Leading | Redirect = Redirect(None)
        self._waiting: set[Link[ToController]] = set()
        self._changed = asyncio.Event()

    def announce(self, news: Leading | Redirect) -> None:
        if news == self.news:
            return
        for link in self._waiting:
            if isinstance(self.news, Leading):
                link.abort()  # it has been told, and believes it for as long as the connection lasts
            else:
                link.send(news)
        self.news = news
        self._changed.set()
        self._changed = asyncio.Event()

    async def change(self) -> None:
        await self._changed.wait()

    async def attend(self, link: Link[ToController]) -> ToController:
        """Returns the message with which the daemon goes on."""
        link.notice_a_dead_peer()
        link.send(self.news)
        self._waiting.add(link)
        try:
            return await link.receive()
        finally:
            self._waiting.remove(link)
