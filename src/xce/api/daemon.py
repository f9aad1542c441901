"""The API server's process."""

import logging
from functools import partial

from msgspec import msgpack

from xce.api import app, connections
from xce.api.archive import Archive
from xce.api.call import Server
from xce.api.follower import Follower
from xce.api.listener import Door
from xce.api.mirror import Mirror
from xce.api.relay import Relay
from xce.home import Home
from xce.model.errors import Damaged
from xce.net import tls, vitals
from xce.net.dial import Dialer
from xce.net.enrolment import renew_forever
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import ToApi
from xce.store import history_files
from xce.store.log import RESTORE

log = logging.getLogger(__name__)


async def serve(home: Home, name: str, door: Door, controllers: list[str]) -> None:
    dialer: Dialer[ToApi] = Dialer(home, controllers, tls.context(home, "api", name), msgpack.Decoder(ToApi).decode)
    mirror, relay = Mirror(Archive(history_files.claim(home.api))), Relay(dialer)
    follower = Follower(mirror, dialer, door.url, partial(vitals.measure, home, "api", name))
    web = app.build(Server(door.url, f"xce-{home.cluster().id}", mirror, follower, relay))

    async def converse(link: Link[ToApi]) -> None:
        try:
            await follower.converse(link)
        finally:
            relay.hang_up()

    try:
        await mirror.archive.open()
        log.info("listening on %s", door.url)
        await race(
            connections.serve(web, door), dialer.keep_connected(converse), renew_forever(home, "api", name, dialer)
        )
    except Damaged as error:
        raise Damaged(str(error).replace(RESTORE, "It is only a copy: remove it and its -wal file.")) from None
    finally:
        await mirror.archive.close()
