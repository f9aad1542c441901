"""A controller's shell: a standby that follows the log, and the primary that it may become."""

import itertools
from dataclasses import dataclass, field
from functools import partial

from msgspec import msgpack

from tests.faultsim import licences, wire
from tests.faultsim.log import LEASE, UNKNOWN
from tests.faultsim.world import TICK, Process
from xce.controller import checks
from xce.controller.core import Controller
from xce.controller.feed import Tail
from xce.controller.outbox import Close, Peer, Say, Send, SendSnapshot
from xce.model import version
from xce.model.errors import XceError
from xce.model.facts import Answer, Enrolled, Invited, Upgraded, decode_entry, encode_entry
from xce.model.job import Job
from xce.protocol import daemons, requests
from xce.state import effects, snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State

CALLER = checks.Caller("alice", 1000)


@dataclass
class Disk:
    snapshot: bytes | None = None
    history: dict = field(default_factory=dict)  # each ended job, packed, with its blobs


class ControllerNode(Process):
    def __init__(self, cluster, disk, service):
        super().__init__(service)
        self.state = snapshot.decode(disk.snapshot, "a simulated disk") if disk.snapshot else State()
        self.core = None
        self._cluster, self._log, self.disk = cluster, cluster.log, disk
        self._tail = Tail()
        self._peers, self._ends = {}, {}
        self._numbers = itertools.count(1)
        self._clients = {}  # by the key of the request that each waits for
        self._following = False
        self._renewed = 0.0

    @property
    def leading(self):
        return self.core is not None and self.core.leading

    def begin(self):
        if self.disk.snapshot:
            self.world.counts["seen: restart from a snapshot"] += 1
        self.every(TICK, self._tick)

    def _tick(self):
        if self.world.chance(0.05):
            self.disk.snapshot = snapshot.encode(self.state)
        if self.core is None:
            if not self._following:
                self._following = True
                self._log.call(self, self._log.follow, (self.state.position, self.machine.name), self._followed)
            return
        self._log.call(self, self._log.renew, (self.core.term,), partial(self._lease_renewed, self.core))
        if self.leading:
            self.core.tick(self.machine.monotonic, self.machine.wall)
            self._flush()

    def _followed(self, result):
        self._following = False
        if result is UNKNOWN:
            return
        entries, term = result
        for data in entries:
            entry = decode_entry(data, "the simulated log")
            self._applied(apply_entry(self.state, entry))
            self._tail.add(entry)
        if term is not None:
            self.world.tell(f"{self.machine.name} wins term {term}")
            self.core, self._renewed = Controller(self.state, term, self._tail), self.world.now
            licences.Probe(self, self._flush)
            if self.world.chance(0.1):  # to the version in use, since this build could not read a later one
                self.core.pipeline.propose(Upgraded(version.FACTS))
            self._flush()

    def _lease_renewed(self, core, held):
        if core is not self.core:
            return
        if held is True:
            self._renewed = self.world.now
        elif held is False or self.world.now - self._renewed > LEASE:
            self._step_down()

    def _step_down(self):
        self.world.tell(f"{self.machine.name} steps down from term {self.core.term}")
        self.core = None
        for end in list(self.ends):
            end.close()
        self._peers, self._ends, self._clients = {}, {}, {}

    def _flush(self):
        for action in self.core.drain():
            self.step()
            self._perform(action)
        if entry := self.core.next_entry(self.machine.wall):
            self.step()
            self._append(self.core, entry.position, encode_entry(entry))

    def _append(self, core, position, data):
        self._log.call(
            self, self._log.append, (core.term, position, data), partial(self._appended, core, position, data)
        )

    def _appended(self, core, position, data, result):
        if core is not self.core:
            return
        if result is UNKNOWN:
            self._append(core, position, data)
        elif result:
            self.step()
            self._applied(core.committed())
            self._flush()
        else:
            self._step_down()

    def _applied(self, happened):
        self._cluster.auditor.compare(self.state, str(self.service))
        for effect in happened:
            if isinstance(effect, effects.JobEnded):
                self.disk.history[effect.job.id] = wire.encode(effect.job), effect.blobs
            elif isinstance(effect, effects.Answered):
                for end in self._clients.pop(effect.key, ()):
                    end.send(effect.answer)

    def _perform(self, action):
        if isinstance(action, Say):
            self.world.tell(f"{self.machine.name}: {action.text}")
            return
        end = self._ends.get(action.peer)
        if end is None:
            return
        match action:
            case Send(_, message):
                end.send(message)
            case SendSnapshot():
                self.world.counts["seen: snapshot for a mirror"] += 1
                data = snapshot.encode(self.state, for_mirror=True)
                end.send(daemons.SnapshotPart(data[:100], last=False))
                end.send(daemons.SnapshotPart(data[100:], last=True))
            case Close(_, why):
                self.world.tell(f"{self.machine.name} hangs up on {action.peer.name}: {why}")
                end.close()
                self._forget(end)

    def accepted(self, end):
        other = end.peer.owner
        if not self.leading:
            if other.service.kind != "client":
                end.send(daemons.Redirect(self._log.holder))
            end.close()
        elif other.service.kind != "client":
            peer = Peer(next(self._numbers), other.service.kind, other.machine.name)
            self._peers[end], self._ends[peer] = peer, end

    def received(self, end, data):
        if peer := self._peers.get(end):
            message = wire.to_controller(data)
            if peer.role == "worker" and not isinstance(message, daemons.Join):
                self._cluster.auditor.heard(self.core.term, peer.name)
            self.core.receive(peer, message)
        else:
            self._request(end, msgpack.decode(data, type=requests.WriteRequest))
        self._flush()

    def _request(self, end, request):
        named = [number for number in checks.jobs_named(request) if number not in self.state.jobs]
        recalled, blobs = {}, {}
        for number in filter(self.disk.history.__contains__, named):
            packed, its_blobs = self.disk.history[number]
            recalled[number] = msgpack.decode(packed, type=Job)
            blobs |= its_blobs
        try:
            fact = checks.check(checks.Records(self.state, recalled, blobs), CALLER, request)
        except XceError as error:
            end.send(Answer(0, refusal=str(error)))
        else:
            self._clients.setdefault(request.key, []).append(end)
            self.core.request(fact)
            if isinstance(fact, Invited):  # and its machine joins at once
                self.core.request(Enrolled(f"enrol {fact.secret_hash}", "", fact.secret_hash, None))

    def closed(self, end):
        if end in self._peers:
            self._forget(end)
            self._flush()

    def _forget(self, end):
        peer = self._peers.pop(end)
        del self._ends[peer]
        self.core.closed(peer)
