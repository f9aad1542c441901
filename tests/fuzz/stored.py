"""Targets for what XCE itself writes: frames, log entries, snapshots, spools and recordings.

A checksum stops nearly every change, so a target named `-body` gets a right one. That is what another build may write.
"""

import asyncio
import base64
import shutil
import zlib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Raw, msgpack

from tests.fuzz import mutations
from tests.fuzz.search import Target
from tests.fuzz.written import GOLDEN
from tests.replay import rig
from xce.model import config_file, envelope, facts
from xce.model.attempt import Finding, Status
from xce.model.errors import Damaged, XceError
from xce.net import enrolment
from xce.net.link import Link
from xce.protocol import daemons, tasks
from xce.protocol.framing import ProtocolError, frame
from xce.scheduler import recording
from xce.sim.export import export_line
from xce.state import snapshot
from xce.worker.keeper import records, spool


@cache
def night():
    """The records of a scheduler that was restarted with jobs waiting, running and ended; its state; a dispatch."""
    with TemporaryDirectory() as folder:
        live = rig.Live(Path(folder), shared_resources={"vcs": 1})
        for restart in (True, False):
            live.submit(shared={"vcs": 1}, time_limit=60_000)
            live.submit(array=((1, 3, 1),), mem=rig.GIB)
            live.confirm(started := rig.dispatches(live.round()))
            live.finish(started[0])
            live.round()
            if restart:
                live.restart()
        everything = rig.records(Path(folder))
    last_opening = max(at for at, record in enumerate(everything) if isinstance(record, recording.Opening))
    return everything[last_opening:], live.scheduler.state, started[0]


def entries():
    return [event for record in night()[0][1:] for event in record.events if isinstance(event, facts.Entry)]


def messages():
    return [daemons.Heartbeat(), daemons.Vouch("ada", 1000), daemons.Decisions((night()[2],))]


def task_messages():
    return [tasks.Output(1, b"text\n"), tasks.Attach("session", True, False), tasks.Exited(0, -9)]


def spool_records():
    dispatch = night()[2]
    task = records.Task(dispatch.attempt, rig.spec(), dispatch.allocation, "boot", rig.START, 1.5, None)
    over = records.Over(Finding(dispatch.attempt, Status.FINISHED_OK, rig.START, rig.START, 0))
    return [*records.Ledger().checkpoint(), task, over, records.Acknowledged((dispatch.attempt,))]


def receive(data, decode=msgpack.Decoder(daemons.ToController).decode):  # noqa: B008
    async def read():
        reader = asyncio.StreamReader()
        reader.feed_data(data)
        reader.feed_eof()
        await Link(reader, None, decode).receive_all()

    asyncio.run(read())


def journal(body):
    return frame(spool.BLOCK.wrap(b"id")) + frame(spool.BLOCK.wrap(body))


def recover(data):
    """A keeper starts whatever is in its spool, unless a later version wrote it."""
    shutil.rmtree("spool", ignore_errors=True)
    Path("spool").mkdir()
    Path("spool/000000000001.journal").write_bytes(data)
    found = spool.Spool("spool")
    found.rotate = lambda ledger: msgpack.encode(ledger.checkpoint())  # without its sync, which would take all the time
    found.peek()
    list(found.archive())
    found.recover()


def replay(data):
    Path("recording").write_bytes(data)
    rig.output(Path("recording"), verify=True)


def segment(body):
    """`body` holds all its records, so that one change may hit any."""
    opening = night()[0][0]
    data = recording.encode_opening(opening)[: recording.HEADER_BYTES]
    try:
        parts = msgpack.decode(body, type=list[Raw])
    except (ValueError, RecursionError):
        parts = [body]
    return data + b"".join(recording._frame_head(len(part), zlib.crc32(part)) + bytes(part) for part in parts)


def token():
    return enrolment.JoinToken("cluster", "h1", "worker", b"secret", "authority", ["127.0.0.1:1"])


def both(name, read, seal, values, refusal):
    def bodies():
        return [msgpack.encode(value) for value in values()]

    return {
        name: Target(read, lambda: list(map(seal, bodies())), mutations.binary, refusal),
        f"{name}-body": Target(lambda body: read(seal(body)), bodies, mutations.packed, refusal),
    }


TARGETS = {
    **both("frame", receive, frame, messages, OSError),
    **both("entry", lambda data: facts.decode_entry(data, "It"), facts.ENTRY.wrap, entries, Damaged),
    **both(
        "snapshot",
        lambda data: snapshot.decode(data, "It"),
        snapshot.SNAPSHOT.wrap,
        lambda: [snapshot.capture(night()[1])],
        Damaged,
    ),
    **both("spool", recover, journal, lambda: [spool_records()], envelope.TooNew),
    **both("recording", replay, segment, lambda: [night()[0]], XceError),
    **both(
        "configuration-built",
        lambda data: config_file.parse(data, "It"),
        config_file.BUILT.wrap,
        lambda: [config_file.parse((GOLDEN / "full.yaml").read_bytes(), "full.yaml")],
        XceError,
    ),
    **both(
        "token",
        lambda data: enrolment.parse_token(base64.urlsafe_b64encode(data).decode()),
        enrolment.TOKEN.wrap,
        lambda: [token()],
        XceError,
    ),
    "task": Target(tasks.decode, lambda: [tasks.encode(each) for each in task_messages()], refusal=ProtocolError),
    "recording-export": Target(
        replay, lambda: ["\n".join(map(export_line, night()[0])).encode()], mutations.json_lines, XceError
    ),
}
