"""What a controller and a worker both do for `xce launch`: passing its messages on, at the pace of the slower end."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import Relayed


async def relay_tasks(
    local: Link[bytes], remote: Link[Any], last_words: list[bytes], wrap: Callable[[bytes], object] = bytes
) -> None:
    """Carries the messages of protocol/tasks.py between a process on this machine and a daemon on another.

    `last_words` are sent for the process once it has hung up. `wrap` gives what `local` encodes as those very bytes.
    """

    async def upward() -> None:
        while True:
            try:
                data = await local.receive()
            except OSError:
                break
            remote.send(Relayed(data))
            await remote.drain()
        for data in (*last_words, b""):
            remote.send(Relayed(data))
        await asyncio.Future()  # the far end hangs up once it has had all of that

    async def downward() -> None:
        while isinstance(message := await remote.receive(), Relayed) and message.data:
            local.send(wrap(message.data))
            with suppress(OSError):  # `upward` notices too, and has a last word to say
                await local.drain()

    await race(upward(), downward())
