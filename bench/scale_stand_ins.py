"""Stand-in workers for bench/scale.py. They launch nothing: a job ends after a random time.

Each is the real worker's core, with a certificate of its own and a TLS connection to every controller. The process
answers each line of its input with its counts. After the line "hold", no job ends.
"""

import asyncio
import gc
import json
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from datetime import timedelta

import uvloop
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import msgpack

from xce.home import Home
from xce.model.address import parse_address
from xce.model.attempt import Finding, Status
from xce.model.host import HostInfo
from xce.model.resources import MEMORY, SLOTS
from xce.model.units import now_ms, seconds
from xce.net import tls
from xce.protocol import daemons, keeper
from xce.protocol.framing import FrameDecoder, frame
from xce.worker import core
from xce.worker.keeper.core import ANNOUNCE_START_AFTER

DIALLING_AT_ONCE = 16

counts = Counter()
_decode = msgpack.Decoder(daemons.ToWorker | daemons.Leading).decode


class Line(asyncio.Protocol):
    """A connection that waits at one controller until that leads."""

    def __init__(self, host):
        self._host, self._frames = host, FrameDecoder()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(frame(msgpack.encode(daemons.Seek())))

    def data_received(self, data):
        self._host.receive(self, map(_decode, self._frames.feed(data)))

    def connection_lost(self, error):
        self._host.lose(self)


class Host:
    def __init__(self, name, slots, mean_seconds):
        self._worker = core.Worker(name, HostInfo({SLOTS: slots, MEMORY: 64 << 30}, "boot", name))
        self._worker.from_keeper(keeper.Hello("boot", name, 0, (), ()))
        self._findings = {}  # of the attempts that run, or whose ends are not acknowledged
        self._primary, self._mean_seconds = None, mean_seconds
        self._later = asyncio.get_running_loop().call_later
        self._later(random.uniform(0, seconds(self._worker.config.heartbeat_interval)), self._tick)

    def receive(self, line, messages):
        for message in messages:
            if isinstance(message, daemons.Leading):
                self._worker.disconnected()
                self._primary = line
                self._worker.connected(time.monotonic())
            elif line is self._primary:
                self._worker.from_primary(message, time.monotonic())
        self._carry_out()

    def lose(self, line):
        if line is self._primary:
            self._primary = None
            self._worker.disconnected()

    def _tick(self):
        running = (each.attempt for each in self._findings.values() if each.status is Status.RUNNING)
        self._worker.from_keeper(daemons.Heartbeat(tuple(daemons.Usage(each, {MEMORY: 1 << 20}) for each in running)))
        self._worker.tick(time.monotonic())
        self._carry_out()
        self._later(seconds(self._worker.config.heartbeat_interval) + 0.01, self._tick)

    def _carry_out(self):
        frames = []
        while actions := self._worker.drain():
            for action in actions:
                if isinstance(action, core.ToPrimary):
                    frames.append(frame(msgpack.encode(action.message)))
                elif isinstance(action, core.ToKeeper):
                    self._keep(action.message)
                else:
                    counts["hang-ups"] += 1
                    self._primary.transport.abort()
        if frames and self._primary and not self._primary.transport.is_closing():
            self._primary.transport.write(b"".join(frames))

    def _keep(self, order):
        match order:
            case daemons.Launch(attempt):
                counts["reruns"] += attempt.number > 1
                counts["running"] += 1
                self._findings[attempt] = Finding(attempt, Status.RUNNING, now_ms())
                lasts = random.expovariate(1 / self._mean_seconds)
                if lasts > ANNOUNCE_START_AFTER:
                    self._later(ANNOUNCE_START_AFTER, self._tell, attempt)
                self._later(lasts, self._end, attempt)
            case daemons.Acknowledge(attempts):
                counts["ended"] += sum(self._findings.pop(attempt, None) is not None for attempt in attempts)
            case daemons.Steer():
                counts["stops"] += order.stop
            case keeper.Ask(token, attempts):
                found = (self._findings.get(each) or Finding(each, Status.UNRECOGNIZED) for each in attempts)
                self._worker.from_keeper(keeper.Tell(token, tuple(found)))

    def _end(self, attempt):
        if not counts["holding"]:
            counts["running"] -= 1
            began = self._findings[attempt].started_at
            self._findings[attempt] = Finding(attempt, Status.FINISHED_OK, began, now_ms(), exit_code=0)
            self._tell(attempt)

    def _tell(self, attempt):
        if finding := self._findings.get(attempt):
            self._worker.from_keeper(daemons.Update((finding,)))
            self._carry_out()


def _context(authority, name):
    key = Ed25519PrivateKey.generate()
    identity = tls.Identity("worker", name, enrolled_at=now_ms())
    certificate = authority.issue(identity, key.public_key().public_bytes_raw(), timedelta(days=1))
    context = tls.anonymous_context(authority.certificate_pem.decode())
    context.set_ecdh_curve("X25519")  # a machine that prefers P-384 would take three times as long to set up
    with tempfile.NamedTemporaryFile() as file:
        file.write(tls.private_pem(key) + certificate)
        file.flush()
        context.load_cert_chain(file.name)
    return context


async def main(home, first, count, slots, mean_seconds):
    loop, authority, numbers = asyncio.get_running_loop(), tls.Authority(home), iter(range(first, first + count))
    controllers = [parse_address(daemon.name) for daemon in home.daemons() if daemon.role == "controller"]

    async def dial():
        for number in numbers:
            name = f"host{number:05}"
            host, context = Host(name, slots, mean_seconds), _context(authority, name)
            for address in controllers:
                await loop.create_connection(lambda host=host: Line(host), *address, ssl=context)

    await asyncio.gather(*(dial() for _ in range(DIALLING_AT_ONCE)))
    while line := await asyncio.to_thread(sys.stdin.readline):
        counts["holding"] += line.strip() == "hold"
        print(json.dumps(counts), flush=True)


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.disable()  # a collection would stall thousands of hosts at once
    uvloop.run(main(Home.find(), *map(int, sys.argv[1:4]), float(sys.argv[4])))
