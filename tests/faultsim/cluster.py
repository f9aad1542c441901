"""One seed's run: build a cluster, let the faults loose, stop them, and see that everything comes to rest."""

import traceback
from collections import Counter
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from tests.faultsim import policies, restores
from tests.faultsim.controller_node import ControllerNode, Disk
from tests.faultsim.faults import MAX_SKEW_MS, Faults
from tests.faultsim.host import Host
from tests.faultsim.host_daemons import KeeperNode, WorkerNode
from tests.faultsim.invariants import Auditor
from tests.faultsim.log import Log
from tests.faultsim.network import Network
from tests.faultsim.scheduler_node import SchedulerNode, Tape
from tests.faultsim.workload import Users
from tests.faultsim.world import EPOCH_MS, Machine, Service, Violation, World
from xce.controller import feed, pipeline
from xce.model.config import Config
from xce.model.facts import Configured, Entry
from xce.model.host import Contact
from xce.model.resources import MEMORY, SLOTS
from xce.protocol import daemons
from xce.state import jobs, snapshot

TIME_TO_RECOVER = 40
TIME_TO_DRAIN = 400
SHORT_STORY = 40
IDLE_AFTER, SKIP_MS = 3, 10_000

# Every copy of the state is encoded after every commit, and zlib would take a sixth of the time.
_NO_COMPRESSION = SimpleNamespace(compress=lambda data, level: data, decompress=lambda data: data)


class Cluster:
    def __init__(self, world):
        rng = world.rng
        self.world, self.stormy_for = world, rng.uniform(8, 20)
        self.network = Network(world)
        self.hosts = {}
        self._last_busy = 0.0
        self.auditor = Auditor(world, self.hosts)
        self.log = Log(world, self.network, self.auditor.committed)
        self.disks = {name: Disk() for name in ("c1", "c2", "c3")[: rng.choice((1, 2, 2, 3))]}
        self.controllers = {
            name: Service(Machine(world, name), "controller", partial(ControllerNode, self, disk))
            for name, disk in self.disks.items()
        }
        self.tape = Tape(world)
        self.scheduler = Service(Machine(world, "s"), "scheduler", partial(SchedulerNode, self, self.tape))
        self.users = Service(Machine(world, "login"), "client", partial(Users, self))
        for name in ("h1", "h2", "h3")[: rng.randint(2, 3)]:
            host = self.hosts[name] = Host(world, name, {SLOTS: rng.randint(2, 6), MEMORY: 1 << 30}, self.auditor)
            host.worker = Service(host, "worker", partial(WorkerNode, self))
            host.keeper = Service(host, "keeper", partial(KeeperNode, self))
        config = Config(
            heartbeat_interval="500ms",
            inactive_heartbeat_count=3,
            worker_resync_window=rng.choice(("1s", "10m")),
            worker_resync_timeout=rng.choice(("500ms", "1s", "30s")),
            lost_after=rng.choice(("2s", "2s", "4s", "30m")),
            kill_grace="500ms",
            shared_resources={policies.LICENCE: rng.randint(1, 3)},
            **policies.settings(world),
        )
        self.log.start_with(Entry(1, EPOCH_MS, (Configured("init", "root", config),)))

    def run(self):
        faults = Faults(self)
        faults.plan()
        if self.world.chance(0.12):
            self.world.after(self.world.rng.uniform(1, self.stormy_for - 2), restores.back_up, self)
        for service in (*self.controllers.values(), self.scheduler, self.users):
            service.start()
        for host in self.hosts.values():
            host.power_on()
        self.world.run_for(self.stormy_for)
        faults.stop()
        self._wait(TIME_TO_RECOVER, lambda: self._out_of_contact() or self.auditor.intent_not_in_force())
        for host in self.hosts.values():
            host.finish_endless_jobs()
        self.world.after(0, self._skip_idle_time)
        self._wait(TIME_TO_DRAIN, self._not_at_rest)
        self.tape.verify()

    def _wait(self, limit, objection):
        deadline = self.world.now + limit
        while (violation := objection()) is not None:
            if self.world.now > deadline:
                raise violation
            self.world.run_for(0.5)

    def _skip_idle_time(self):
        """By a skewed clock a job may have minutes to wait, in which there would be nothing but heartbeats."""
        world = self.world
        if self.auditor.state.runs or not self._last_busy:
            self._last_busy = world.now
        elif world.now - self._last_busy > IDLE_AFTER and world.skipped_ms < 2 * MAX_SKEW_MS:
            world.skipped_ms += SKIP_MS
        world.after(0.5, self._skip_idle_time)

    def _out_of_contact(self):
        known = self.auditor.state.hosts
        for name in self.hosts:
            if name not in known or known[name].contact is not Contact.READY:
                return Violation(f"{name} never becomes READY")
        return None

    def _not_at_rest(self):
        state, users = self.auditor.state, self.users.process
        if users.unanswered:
            return Violation("a request is never answered")
        users.tidy_up()
        if violation := self.auditor.outcomes.unended() or self._out_of_contact():
            return violation
        for attempt in state.runs:
            return Violation(f"{attempt} stays charged", attempt.job)
        for host in self.hosts.values():
            keeper = host.keeper.process
            if keeper is None:
                return Violation(f"the {host.keeper} never returns")
            for attempt in (*host.live, *keeper.core.ledger.running, *keeper.core.ledger.unacknowledged):
                return Violation(f"{attempt} stays on {host.name}", attempt.job)
        return self._copy_not_at_rest()

    def _copy_not_at_rest(self):
        state = self.auditor.state
        if snapshot.decode(snapshot.encode(state), "the replayed log") != state:
            return Violation("the state's indexes differ from those that a snapshot gives")
        for service in self.controllers.values():
            if service.process is None or service.process.state != state:
                return Violation(f"the {service} never catches up with the log")
        scheduler = self.scheduler.process and self.scheduler.process.subscriber.scheduler
        if scheduler is None or scheduler.state.position != state.position:
            return Violation("the scheduler never catches up with the log")
        if scheduler.unanswered or scheduler.books.hosts or scheduler.books.shared:
            return Violation(f"the scheduler's books end at {scheduler.books.hosts}, {scheduler.books.shared}")
        return None


@dataclass
class Run:
    seed: int
    counts: Counter
    story: list
    problem: str | None = None
    job: int | None = None

    def tell(self, *, short):
        """The short story is the last of what befell the cluster and the job in question."""
        lines = self.story
        if short:
            lines = [line for line in lines if line[1] in (None, self.job)]
            last_of_job = max((i for i, line in enumerate(lines) if self.job and line[1]), default=len(lines))
            lines = lines[: last_of_job + SHORT_STORY // 2][-SHORT_STORY:]
        told = [f"{at:8.3f}  {text}" for at, _, text in lines]
        if self.problem is None:
            return "\n".join([*told, f"Seed {self.seed} passed."])
        replay = f"Replay it with: python -m tests.faultsim seed {self.seed}"
        return "\n".join([*told, f"Seed {self.seed} failed: {self.problem}", replay])


def simulate(seed):
    world = World(seed)
    run = Run(seed, world.counts, world.story)
    # Small sizes, so that a few jobs make several pages, several commits and a trimmed feed.
    with (
        patch.object(daemons, "PAGE", world.rng.choice((1, 2, daemons.PAGE))),
        patch.object(pipeline, "BATCH_WEIGHT", world.rng.choice((2, pipeline.BATCH_WEIGHT, pipeline.BATCH_WEIGHT))),
        patch.object(feed, "TAIL_WEIGHT", world.rng.choice((10, feed.TAIL_WEIGHT))),
        patch.object(jobs, "UNPACKED", (0, 2, jobs.UNPACKED)[seed % 3]),
        patch.object(snapshot, "zlib", _NO_COMPRESSION),
    ):
        try:
            Cluster(world).run()
        except Violation as violation:
            run.problem, run.job = str(violation), violation.job
        except Exception:  # noqa: BLE001  a core that raises fails its seed, and the soak goes on
            run.problem = traceback.format_exc()
    return run
