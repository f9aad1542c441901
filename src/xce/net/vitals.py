"""What a daemon says of itself when it is examined."""

import asyncio
import shutil

from xce.home import Home
from xce.model import version
from xce.model.host import Containment
from xce.model.units import now_ms
from xce.net import tls
from xce.protocol.daemons import Vitals


async def measure(home: Home, role: str, name: str, containment: Containment | None = None) -> Vitals:
    def read() -> tuple[int, int]:
        return shutil.disk_usage(home.path).free, round(tls.expiry(tls.identity_path(home, role, name)) * 1000)

    disk_free, certificate_expires = await asyncio.to_thread(read)
    return Vitals(*version.BUILD, now_ms(), disk_free, certificate_expires, containment)
