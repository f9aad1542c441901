"""What is sent lazily is neither lost nor overtaken."""

import asyncio
import socket

from msgspec import msgpack

from xce.net import link


def converse(talk):
    async def run():
        ends = [link.Link(*await asyncio.open_connection(sock=end), msgpack.decode) for end in socket.socketpair()]
        try:
            return await talk(*ends)
        finally:
            for end in ends:
                end.close()

    return asyncio.run(run())


def test_a_lazy_message_rides_with_the_next(monkeypatch):
    monkeypatch.setattr(link, "LAZY_FOR", 3600)

    async def talk(near, far):
        near.send("lazy", lazily=True)
        await asyncio.sleep(0)
        near.send("urgent")
        return await far.receive_all()

    assert converse(talk) == ["lazy", "urgent"]


def test_lazy_messages_arrive_when_nothing_follows():
    async def talk(near, far):
        heard = []
        for word in "one", "two":
            near.send(word, lazily=True)
            heard.append(await far.receive())
        return heard

    assert converse(talk) == ["one", "two"]
