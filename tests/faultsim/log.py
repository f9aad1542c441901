"""A log like etcd: one lease at a time, and appends that are fenced by term and position."""

from tests.faultsim.world import Machine
from xce.model.facts import decode_entry, encode_entry

LEASE = 1.5
CALL_TIMEOUT = 0.4
UNKNOWN = object()


class Log:
    def __init__(self, world, network, on_commit):
        self.machine = Machine(world, "log")
        self.entries, self.last = {}, 0  # by position
        self.term, self.holder = 0, None
        self.doubt = 0.0  # the chance that an append's result is unknown
        self.slowness = 0.0
        self._expires = 0.0
        self._world, self._network, self._on_commit = world, network, on_commit

    def start_with(self, entry):
        """A new log, which counts its terms afresh."""
        self.entries, self.last = {entry.position: encode_entry(entry)}, entry.position
        self.term, self.holder, self._expires = 0, None, 0.0
        self._on_commit(entry)

    def follow(self, position, candidate):
        """The entries after `position`, and a new term if the lease was free."""
        entries = [self.entries[each] for each in range(max(position + 1, next(iter(self.entries))), self.last + 1)]
        if self._world.now < self._expires:
            return entries, None
        self.term, self.holder, self._expires = self.term + 1, candidate, self._world.now + LEASE
        return entries, self.term

    def renew(self, term):
        if held := self._holds(term):
            self._expires = self._world.now + LEASE
        return held

    def append(self, term, position, data):
        if position <= self.last:
            return self.entries.get(position) == data
        if not self._holds(term):
            self._world.counts["seen: append fenced"] += 1
            return False
        self.entries[position], self.last = data, position
        self._on_commit(decode_entry(data, "the simulated log"))
        return True

    def _holds(self, term):
        return term == self.term and self._world.now < self._expires

    def call(self, caller, operation, args, on_result):
        """Runs the operation across the network. The result is UNKNOWN if the request or its reply is lost or late."""
        world, network = self._world, self._network
        delay = network.latency(caller.machine, self.machine)
        doubtful = False
        if operation == self.append:
            delay += self.slowness * world.rng.random()
            doubtful = world.chance(self.doubt)

        def serve():
            result = operation(*args)
            if doubtful:
                return
            if network.passes(self.machine, caller.machine):
                caller.after(network.latency(self.machine, caller.machine), on_result, result)
            else:
                caller.after(CALL_TIMEOUT, on_result, UNKNOWN)

        if not network.passes(caller.machine, self.machine):
            caller.after(CALL_TIMEOUT, on_result, UNKNOWN)
        elif doubtful:
            fate = world.rng.choice(("lands", "lands late", "is lost"))
            world.fault("commit with an unknown result", f"entry {args[1]} {fate}")
            caller.after(CALL_TIMEOUT, on_result, UNKNOWN)
            if fate != "is lost":
                world.after(delay + (world.rng.uniform(0.3, 2) if fate == "lands late" else 0), serve)
        else:
            world.after(delay, serve)
