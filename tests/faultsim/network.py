"""Connections as TCP gives them: in order, held up by a partition, and losing their tail when they break."""

from collections import Counter, deque

from tests.faultsim import wire

_OPEN, _CLOSE = object(), object()


class Network:
    def __init__(self, world):
        self.world = world
        self.blocked = Counter()  # by (from, to); only those that are
        self.slow = {}  # extra seconds, by (from, to)
        self.stalled = []

    def passes(self, source, target):
        return not self.blocked or (source.name, target.name) not in self.blocked

    def latency(self, source, target):
        usual = self.world.rng.random() * (0.002 if source is target else 0.02)
        return usual + self.slow.get((source.name, target.name), 0) if self.slow else usual

    def block(self, routes):
        self.blocked.update(routes)

    def unblock(self, routes):
        self.blocked -= Counter(routes)
        stalled, self.stalled = self.stalled, []
        for end in stalled:
            self.world.after(self.world.rng.random() * 0.2, end.arrive)

    def dial(self, caller, service):
        """The caller's end of a new connection, or None if nobody answers."""
        here, there = caller.machine, service.machine
        if service.process is None or not (self.passes(here, there) and self.passes(there, here)):
            return None
        near, far = End(self, caller), End(self, service.process)
        near.peer, far.peer = far, near
        far.carry(_OPEN)
        return near


class End:
    """One end of a connection. Its owner hears of it through `accepted`, `received` and `closed`."""

    def __init__(self, network, owner):
        self.owner, self.peer = owner, None
        self.open = True
        self._network, self._world = network, network.world
        self._broken = False
        self._on_the_way, self._unread = deque(), deque()
        self._last_arrival = 0.0
        owner.ends.append(self)

    def send(self, message):
        if self.open:
            self.peer.carry(wire.encode(message))

    def close(self):
        """What was sent still arrives. What was not read yet is dropped."""
        if self.open:
            self.open = False
            self.owner.ends.remove(self)
            self.peer.carry(_CLOSE)

    def cut(self, notice_within):
        for end in (self, self.peer):
            end._broken = True
            self._world.after(self._world.rng.random() * notice_within, end._deliver, _CLOSE)

    def carry(self, data):
        due = self._world.now + self._network.latency(self.peer.owner.machine, self.owner.machine)
        if due > self._last_arrival:
            self._last_arrival = due
        self._on_the_way.append(data)
        self._world.schedule(self._last_arrival, None, self.arrive)

    def arrive(self):
        if self._broken or not self.open:
            return
        if self._network.passes(self.peer.owner.machine, self.owner.machine):
            self._deliver(self._on_the_way.popleft())
        else:
            self._network.stalled.append(self)

    def _deliver(self, data):
        self._unread.append(data)
        self.owner.run(self._read)

    def _read(self):
        data = self._unread.popleft()
        if not self.open:
            return
        if data is _OPEN:
            self.owner.accepted(self)
        elif data is _CLOSE:
            self.close()
            self.owner.closed(self)
        else:
            self.owner.received(self, data)
