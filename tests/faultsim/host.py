"""A host's kernel and disk: what really ran, and what its spool really holds. The auditor takes this as the truth."""

import signal
from dataclasses import dataclass

from tests.faultsim import wire
from tests.faultsim.world import Machine
from xce.model.resources import MEMORY
from xce.protocol.daemons import Launch
from xce.worker.keeper.core import Exit
from xce.worker.keeper.records import Over

ENDLESS = 10_000.0
STOPPING = (signal.SIGINT, signal.SIGUSR2, signal.SIGXCPU, signal.SIGTERM, signal.SIGKILL)


@dataclass
class Execution:
    """What became of one launch."""

    launch: Launch
    began: float
    started_at: int  # by its host's clock
    left: float = 0  # seconds of work
    resumed: float | None = None  # None while it is frozen
    code: int = 0
    stubborn: bool = False  # only SIGKILL ends it
    memory: int = 0
    post_fails: bool = False
    started: bool = False
    alive: bool = False
    watched: bool = False  # a keeper has seen its process
    told_to_stop: bool = False
    pending_signal: int | None = None
    exit: Exit | None = None
    finished_at: int | None = None
    status_lost: bool = False  # its launcher was killed
    wiped: bool = False  # a reboot left no outcome of it on the disk

    @property
    def over_memory(self):
        return self.memory > self.launch.spec.needs.get(MEMORY, self.memory)

    @property
    def cpu_limit(self):
        """Only a job that has one uses any CPU, and then all of one."""
        handling = self.launch.spec.handling
        return handling.cpu_limit if handling and not self.launch.placeholder else None


class Spool:
    def __init__(self, name):
        self.id = name
        self._records = []
        self._synced = 0

    def write(self, record):
        self._records.append(wire.encode(record))

    def sync(self):
        self._synced = len(self._records)

    def read(self):
        return map(wire.record, self._records)

    def lose_power(self, rng):
        """Returns how many writes were lost."""
        kept = rng.choice((self._synced, rng.randint(self._synced, len(self._records))))
        lost = len(self._records) - kept
        del self._records[kept:]
        self.sync()
        return lost


class Host(Machine):
    def __init__(self, world, name, capacity, auditor):
        super().__init__(world, name)
        self.capacity = capacity
        self.boots = 1
        self.spool = Spool(f"{name}-spool-1")
        self.executions = {}
        self.live = {}
        self.past_prolog, self.past_epilog = set(), set()
        self.broken = False  # every launch fails
        self.worker = self.keeper = None
        self._auditor = auditor

    @property
    def disk_fault(self):
        """When the second host is broken, its keeper knows why."""
        return "cannot write the spool" if self.broken and self.name == "h2" else None

    @property
    def boot_id(self):
        return f"{self.name}-boot-{self.boots}"

    def spawn(self, launch):
        world, rng, attempt = self.world, self.world.rng, launch.attempt
        execution = Execution(launch, world.now, self.wall)
        self._auditor.launching(self, launch)
        self.executions[attempt] = execution
        if self.broken:
            world.fault("launch fails through the host's fault", f"{attempt} on {self.name}")
            execution.exit = Exit(self.monotonic, problem="cannot fork", host_fault=True)
        elif not launch.command:
            execution.exit = Exit(self.monotonic, problem="its command was lost")
        elif world.chance(0.03) and not launch.placeholder:
            execution.exit = Exit(self.monotonic, problem="no such command")
        else:
            execution.left = rng.choice((0.05, 0.5, 0.5, 2, 2, 5)) * rng.uniform(0.2, 1.2)
            if not world.calm and world.chance(0.1):
                execution.left = ENDLESS
            if launch.placeholder:
                execution.left = ENDLESS
            execution.code = rng.randint(1, 125) if world.chance(0.3) else 0
            execution.stubborn = world.chance(0.3)
            execution.memory = rng.choice((1, 1, 1, 200)) << 20
            around = wire.command(launch.command).execution
            execution.post_fails = bool(around and around.post) and not launch.placeholder and world.chance(0.4)
            execution.started = execution.alive = True
            self.live[attempt] = execution
            world.tell(f"{attempt} really starts on {self.name}", attempt.job)
            self._auditor.started(self, execution)
            self._resume(execution)
        return execution

    def _resume(self, execution):
        execution.resumed = self.world.now
        self.world.after(execution.left, self._work_done, execution, execution.resumed)

    def _work_done(self, execution, resumed):
        if execution.resumed == resumed:
            self._exit(execution, code=execution.code)

    def finish_endless_jobs(self):
        for execution in self.live.values():
            if execution.left > ENDLESS / 2 and not execution.launch.placeholder:
                execution.left = self.world.rng.random()
                if execution.resumed is not None:
                    self._resume(execution)

    def signal(self, attempt, number):
        execution = self.live.get(attempt)
        if execution is None or number == signal.SIGTSTP:  # with no terminal, that one does nothing
            return
        self._auditor.signalled(execution, number)
        execution.told_to_stop |= number in STOPPING
        if execution.launch.placeholder and number not in (signal.SIGTERM, signal.SIGKILL):
            return
        if number == signal.SIGKILL or not execution.stubborn:
            execution.pending_signal = int(number)
            self._take_signal(execution)

    def _take_signal(self, execution):
        number = execution.pending_signal
        if number == signal.SIGKILL or (number is not None and execution.resumed is not None):
            self.world.after(self.world.rng.random() * 0.1, self._exit, execution, None, number)

    def set_frozen(self, attempt, frozen):
        execution = self.live.get(attempt)
        if execution is None or frozen == (execution.resumed is None):
            return
        if frozen:
            execution.left -= self.world.now - execution.resumed
            execution.resumed = None
        else:
            self._resume(execution)
            self._take_signal(execution)

    def _exit(self, execution, code=None, number=None):
        if not execution.alive:
            return
        attempt = execution.launch.attempt
        execution.alive = False
        del self.live[attempt]
        execution.exit = Exit(self.monotonic, code, number, post_failed=execution.post_fails)
        execution.finished_at = execution.started_at + round((self.world.now - execution.began) * 1000)
        self.world.tell(f"{attempt} really ends on {self.name}: code {code}, signal {number}", attempt.job)
        if keeper := self.keeper.process:
            keeper.after(self.world.rng.random() * 0.01, keeper.reap, attempt)

    def reboot(self, *, lose_spool):
        world = self.world
        for service in (self.worker, self.keeper):
            service.enabled = False
            if service.process:
                service.process.kill(silently=True)
        for execution in self.live.values():
            execution.alive = False
        self.live.clear()
        self.boots += 1
        self.booted = world.now
        if lose_spool:
            self.spool = Spool(f"{self.name}-spool-{self.boots}")
        elif lost := self.spool.lose_power(world.rng):
            world.fault("unsynced writes dropped", f"{lost} on {self.name}")
        kept = {record.outcome.attempt for record in self.spool.read() if isinstance(record, Over)}
        for attempt, execution in self.executions.items():
            execution.wiped |= attempt not in kept
        world.after(world.rng.choice((0.2, 1, 5)), self.power_on)

    def power_on(self):
        for service in (self.keeper, self.worker):
            service.enabled = True
            service.start()
