"""A host for hand-driven tests: the worker's and keeper's cores, and the pipes to and between them."""

from collections import deque

from tests.faultsim import wire
from tests.faultsim.host import Spool
from xce.model.host import HostInfo
from xce.worker import core as worker
from xce.worker.keeper import core as keeper
from xce.worker.keeper.records import acknowledged_tasks, read_ledger


class Pipe:
    """Messages in order. They flow by themselves unless the test holds the pipe."""

    def __init__(self, decode, receive):
        self.held = False
        self.waiting = deque()
        self.carried = []
        self._decode, self._receive = decode, receive

    def put(self, message):
        message = self._decode(wire.encode(message))
        self.waiting.append(message)
        self.carried.append(message)

    def deliver(self):
        self._receive(self.waiting.popleft())

    def of(self, kind):
        return [message for message in self.carried if isinstance(message, kind)]


class Host:
    def __init__(self, cluster, name, capacity):
        self.name, self.capacity = name, capacity
        self.peer = None
        self.spool, self.boots = Spool(f"{name}-spool"), 1
        self.started, self.kills, self.frozen = [], [], set()
        self.quit = None
        self._cluster = cluster
        self._new_link()
        self._start_keeper()
        self.restart_worker()

    @property
    def pipes(self):
        return self.down, self.to_keeper, self.from_keeper, self.up

    @property
    def now(self):
        return keeper.Now(self._cluster.wall, self._cluster.now)

    def _new_link(self):
        cluster, peer = self._cluster, self.peer
        self.up = Pipe(wire.to_controller, lambda message: cluster.receive(peer, message))
        self.down = Pipe(wire.to_worker, self._worker_hears_primary)

    def _start_keeper(self):
        spool, boot = self.spool, f"{self.name}-boot-{self.boots}"
        self.keeper = keeper.Keeper(boot, spool.id, read_ledger(spool.read()), lambda: acknowledged_tasks(spool.read()))

    def restart_worker(self):
        """Its old connection lingers at the controller, unless the test has disconnected it."""
        self.peer = None
        self._new_link()
        self.worker = worker.Worker(self.name, HostInfo(self.capacity, "", ""))
        self.to_keeper = Pipe(wire.to_keeper, self._keeper_hears)
        self.from_keeper = Pipe(wire.from_keeper, self._worker_hears_keeper)
        self._drain_keeper()
        self._worker_hears_keeper(self.keeper.hello())

    def restart_keeper(self):
        self._start_keeper()
        for attempt in self.keeper.ledger.running:
            self.keeper.spawned(attempt)
        self.restart_worker()

    def reboot(self):
        self.boots += 1
        self._start_keeper()
        self.restart_worker()

    def lose_spool(self):
        self.spool = Spool(f"{self.spool.id}-anew")
        self._start_keeper()
        self.restart_worker()

    def connect(self, *, settle=True):
        self.worker.disconnected()
        self.peer = self._cluster.new_peer("worker", self.name)
        self._new_link()
        self._cluster.pipes_to[self.peer] = self.down
        self.worker.connected(self._cluster.now)
        self._drain_worker()
        if settle:
            self._cluster.settle()

    def connect_with_a_slow_keeper(self):
        """The round stays open until `release(from_keeper)`."""
        self.from_keeper.held = True
        self.connect()

    def disconnect(self):
        """Both sides notice, and whatever was on its way is lost."""
        self._cluster.close(self.peer)
        self.peer = None
        self._new_link()
        self.worker.disconnected()
        self._cluster.settle()

    def release(self, pipe):
        pipe.held = False
        self._cluster.settle()

    def say(self, message):
        """Sends a message that the worker itself would not."""
        self.up.put(message)
        self._cluster.settle()

    def finish(self, attempt, code=0, signal=None, *, settle=True):
        self.keeper.ended(attempt, keeper.Exit(self._cluster.now, None if signal else code, signal))
        self._drain_keeper()
        if settle:
            self._cluster.settle()

    def measure(self, attempt, memory):
        self.keeper.measured({attempt: keeper.Sample(memory, 0)}, self.now)
        self._drain_keeper()

    def tick(self):
        self.keeper.tick(self.now)
        self._drain_keeper()
        self.worker.tick(self._cluster.now)
        self._drain_worker()

    def was_told_to_stop(self, attempt):
        return any(kill.attempt == attempt for kill in self.kills)

    def _worker_hears_primary(self, message):
        self.worker.from_primary(message, self._cluster.now)
        self._drain_worker()

    def _worker_hears_keeper(self, message):
        self.worker.from_keeper(message)
        self._drain_worker()

    def _keeper_hears(self, message):
        self.keeper.receive(message, self.now)
        self._drain_keeper()

    def _drain_worker(self):
        for action in self.worker.drain():
            match action:
                case worker.ToPrimary(message):
                    self.up.put(message)
                case worker.ToKeeper(message):
                    self.to_keeper.put(message)
                case worker.Quit(why):
                    self.quit = why

    def _drain_keeper(self):
        while actions := self.keeper.drain():
            for action in actions:
                match action:
                    case keeper.Write(record):
                        self.spool.write(record)
                    case keeper.Spawn(launch):
                        self.started.append(launch.attempt)
                        self.keeper.spawned(launch.attempt)
                    case keeper.Kill():
                        self.kills.append(action)
                    case keeper.Freeze(attempt, frozen):
                        (self.frozen.add if frozen else self.frozen.discard)(attempt)
                    case keeper.ToWorker(message):
                        self.from_keeper.put(message)
