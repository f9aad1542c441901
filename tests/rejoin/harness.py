"""A cluster for hand-driven tests. After each act everything flows until it rests, except what the test holds."""

import itertools

from tests.faultsim import books, wire
from tests.faultsim.world import EPOCH_MS
from tests.rejoin.host import Host, Pipe
from xce.controller import checks
from xce.controller.core import Controller
from xce.controller.feed import Tail
from xce.controller.outbox import Close, Peer, Send, SendSnapshot
from xce.model.config import Config
from xce.model.facts import Dispatch, Restored, decode_entry, encode_entry
from xce.model.job import JobState
from xce.model.resources import MEMORY, SLOTS, Allocation, Share
from xce.protocol import daemons, requests
from xce.scheduler.subscriber import Subscriber
from xce.state import effects, snapshot
from xce.state.apply import apply
from xce.state.cluster import State

SILENCE, RESYNC_TIMEOUT, LOST_AFTER, WINDOW = 3, 5, 10, 20
SETTINGS = {
    "heartbeat_interval": "1s",
    "inactive_heartbeat_count": SILENCE,
    "worker_resync_timeout": f"{RESYNC_TIMEOUT}s",
    "lost_after": f"{LOST_AFTER}s",
    "worker_resync_window": f"{WINDOW}s",
    "shared_resources": {"licence": 1},
}
LICENSED = {"resources": {"licence": 1}}


class Cluster:
    def __init__(self):
        self.now = 0.0
        self.hosts, self.pipes_to = {}, {}
        self.log, self.effects = [], []
        self.commits_held = False
        self.subscriber = None
        self._numbers = itertools.count(1)
        self._elect(State())
        self.configure()

    @property
    def wall(self):
        return EPOCH_MS + round(self.now * 1000)

    @property
    def state(self):
        return self.controller.state

    # The machinery.

    def _elect(self, state):
        self.controller = Controller(state, state.term + 1, Tail())
        self.pipes_to.clear()
        self.commits_held = False
        for host in self.hosts.values():
            host.disconnect()
        self.settle()

    def new_peer(self, role, name):
        return Peer(next(self._numbers), role, name)

    def receive(self, peer, message):
        if peer in self.pipes_to:
            self.controller.receive(peer, message)
            self._drain()

    def close(self, peer):
        if self.pipes_to.pop(peer, None):
            self.controller.closed(peer)

    def _drain(self):
        for action in self.controller.drain():
            match action:
                case Send(peer, message) if peer in self.pipes_to:
                    self.pipes_to[peer].put(message)
                case SendSnapshot(peer):
                    self.pipes_to[peer].put(daemons.SnapshotPart(snapshot.encode(self.state, for_mirror=True), True))
                case Close(peer):
                    self.close(peer)

    def commit(self):
        """Commits one entry, if there is one."""
        entry = self.controller.pipeline.in_flight or self.controller.next_entry(self.wall)
        if entry is not None:
            self.log.append(decode_entry(encode_entry(entry), "the log"))
            self.effects += self.controller.committed()
            self._drain()
            books.check_state(self.state)
        return entry is not None

    def settle(self):
        while self._flow() or (not self.commits_held and self.commit()):
            pass

    def _flow(self):
        pipes = [pipe for host in self.hosts.values() for pipe in host.pipes]
        if self.subscriber is not None:
            pipes.append(self.feed)
            for message in self.subscriber.step(self.wall, self.now):
                self.receive(self._scheduler_peer, message)
        ready = [pipe for pipe in pipes if pipe.waiting and not pipe.held]
        for pipe in ready:
            while pipe.waiting:
                pipe.deliver()
        return bool(ready)

    def release_commits(self):
        self.commits_held = False
        self.settle()

    def wait(self, seconds):
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            self.controller.tick(self.now, self.wall)
            self._drain()
            for host in self.hosts.values():
                host.tick()
            self.settle()

    # What happens to the cluster.

    def add_host(self, name="a", slots=4, **more):
        host = self.hosts[name] = Host(self, name, {SLOTS: slots, MEMORY: 1 << 30, **more})
        host.connect()
        return host

    def add_scheduler(self):
        self.subscriber = Subscriber()
        self._scheduler_peer = self.new_peer("scheduler", "s")
        self.feed = self.pipes_to[self._scheduler_peer] = Pipe(wire.to_scheduler, self.subscriber.receive)
        self.subscriber.connected()
        self.settle()
        return self.subscriber.scheduler

    def backup(self):
        return snapshot.encode(self.state)

    def fail_over(self):
        """What was not committed is lost, and so is every connection."""
        self._elect(snapshot.decode(self.backup(), "a standby"))

    def restore(self, backup):
        state = snapshot.decode(backup, "a backup")
        self.log, self.effects = [], []
        apply(state, Restored(state.generation + 1, state.next_job + 1000))
        self._elect(state)

    def lose(self, host):
        """The host is silent until its rerunnable jobs are given up."""
        host.disconnect()
        self.wait(LOST_AFTER + 1)

    # What users and the scheduler ask for.

    def ask(self, kind, *args, **fields):
        """Returns the answer, or None while commits are held."""
        request = kind(f"key-{next(self._numbers)}", *args, **fields)
        self.controller.request(checks.check(checks.Records(self.state, {}, {}), checks.Caller("alice", 1000), request))
        self.settle()
        return self.state.answers.get(request.key)

    def configure(self, **settings):
        self.ask(requests.ApplyConfig, Config(**SETTINGS | settings))

    def submit(self, **options):
        return self.ask(requests.Submit, requests.Options(**options), argv=(b"work",)).results[0].job

    def control(self, action, job):
        return self.ask(requests.Control, action, (requests.JobRef(job),))

    def operate(self, action, host):
        return self.ask(requests.ControlHost, action, host.name)

    def decide(self, number, host, index=0, devices=None):
        job = self.state.jobs[number]
        allocation = Allocation((Share(host.name, job.spec.needs, devices or {}),), job.spec.shared)
        return Dispatch(job.next_attempt(index, self.state.generation), job.revision, self.state.position, allocation)

    def propose(self, *decisions):
        self.controller.receive(Peer(0, "scheduler", "s"), daemons.Decisions(decisions))
        self.settle()

    def dispatch(self, job, host, **where):
        decision = self.decide(job, host, **where)
        self.propose(decision)
        return decision.attempt

    def start(self, host, **options):
        """Submits a job, and returns its attempt on the host."""
        return self.dispatch(self.submit(**options), host)

    def start_array(self, host, size):
        job = self.submit(array=((1, size, 1),))
        decisions = [self.decide(job, host, index) for index in range(1, size + 1)]
        self.propose(*decisions)
        return [decision.attempt for decision in decisions]

    def start_unheard(self, host, **options):
        """The dispatch is committed and sent, and is lost with the connection."""
        host.down.held = True
        attempt = self.start(host, **options)
        host.disconnect()
        return attempt

    # What can be seen.

    def state_of(self, attempt):
        """Of the attempt's element."""
        job = self.state.jobs[attempt.job]
        (state,) = (state for state in JobState if attempt.index in self.state.elements_in(job, [state]))
        return state

    def current(self, attempt):
        return self.state.jobs[attempt.job].running.get(attempt.index)

    def outcomes(self):
        return [effect.ending.finding for effect in self.effects if isinstance(effect, effects.AttemptEnded)]

    def story(self, job):
        return [effect for effect in self.effects if isinstance(effect, effects.JobEvent) and effect.job == job]

    def declined(self):
        return [effect.decision.attempt for effect in self.effects if isinstance(effect, effects.Declined)]

    def facts(self, kind):
        return [fact for entry in self.log for fact in entry.facts if isinstance(fact, kind)]

    def flags(self, host):
        return self.state.hosts[host.name].flags

    def in_use(self, host):
        """On the host, and of the shared resources."""
        return self.state.host_used[host.name] | self.state.shared_used


def queried(host):
    """On its present connection."""
    return [attempt for page in host.down.of(daemons.QueryPage) for attempt in page.attempts]


def reported(host):
    return [finding for page in host.up.of(daemons.ReportPage) for finding in page.findings]
