"""The shells of a host's worker and keeper."""

from functools import partial

from tests.faultsim import wire
from tests.faultsim.dialling import Dialler
from tests.faultsim.world import TICK, Process, Violation
from xce.model.host import HostInfo
from xce.protocol.daemons import Probed, Redirect
from xce.protocol.keeper import DiskFault, Tell
from xce.worker import core as worker
from xce.worker.busy import Load
from xce.worker.keeper import core as keeper
from xce.worker.keeper.records import Acknowledged, acknowledged_tasks, read_ledger

SYNC_AFTER = 1.0


class WorkerNode(Dialler):
    def __init__(self, cluster, service):
        super().__init__(cluster, service)
        self.core = worker.Worker(self.machine.name, HostInfo(self.machine.capacity, "", ""))
        self._keeper = None

    def begin(self):
        self.every(TICK, self._tick)
        self._connect()

    def _tick(self):
        if self.world.chance(0.1):
            self.core.measured(Load(0, 100, 0 if self.world.chance(0.05) else 100))
        if self.core.config.host_probe and self.world.chance(0.3):
            sick = not self.world.calm and self.world.chance(0.1)
            self.core.probed(Probed({}, "/data is not mounted") if sick else Probed({"scratch": "large"}))
        self.core.tick(self.machine.monotonic)
        self._flush()
        self._connect()

    def _connect(self):
        if self._keeper is None:
            self._keeper = self.cluster.network.dial(self, self.machine.keeper)
        elif self.link is None and self.core.hello is not None and self.dial():
            self.core.connected(self.machine.monotonic)
            self._flush()

    def received(self, end, data):
        if end is self._keeper:
            self.core.from_keeper(wire.from_keeper(data))
        elif isinstance(message := wire.to_worker(data), Redirect):
            self.hint = message.primary
            self.closed(end)
        else:
            self.core.from_primary(message, self.machine.monotonic)
        self._flush()

    def closed(self, end):
        if end is self._keeper:
            self._keeper = None
            self.core.keeper_lost()
        else:
            self.drop_link()
            self.core.disconnected()
            self.after(self.world.rng.random() * 0.1, self._connect)
        self._flush()

    def _flush(self):
        for action in self.core.drain():
            self.step()
            match action:
                case worker.ToPrimary(message):
                    self.link.send(message)
                case worker.ToKeeper(message):
                    self._keeper.send(message)
                case worker.HangUp(why):
                    self.world.tell(f"{self.machine.name} hangs up: {why}")
                    self.drop_link()
                case worker.LeaveKeeper():
                    self.world.counts["seen: hung keeper left"] += 1
                    self._keeper.close()
                    self._keeper = None
                case worker.Quit(why):
                    raise Violation(f"the only worker of {self.machine.name} was turned away for good: {why}")


class KeeperNode(Process):
    def __init__(self, cluster, service):
        super().__init__(service)
        host = self.machine
        self.core = keeper.Keeper(
            host.boot_id, host.spool.id, read_ledger(host.spool.read()), lambda: acknowledged_tasks(host.spool.read())
        )
        self._auditor = cluster.auditor
        self._worker = self._told_fault = None
        self._watched, self._in_prolog = set(), set()
        self._unacknowledged_since = {}

    @property
    def _now(self):
        return keeper.Now(self.machine.wall, self.machine.monotonic)

    def begin(self):
        self.every(TICK, self._tick)
        for attempt in list(self.core.launched):
            if attempt in self.machine.executions:
                self._watch(attempt)
            else:
                problem = "its keeper died before the launch"
                self.core.ended(attempt, keeper.Exit(self.machine.monotonic, problem=problem, host_fault=True))
        self._flush()

    def _watch(self, attempt):
        self._watched.add(attempt)
        execution = self.machine.executions[attempt]
        if execution.alive:
            self.core.spawned(attempt)
            self._flush()
            execution.watched = True
        else:
            self.reap(attempt)

    def reap(self, attempt):
        if attempt in self._watched:
            self._watched.remove(attempt)
            execution = self.machine.executions[attempt]
            self.core.ended(attempt, keeper.Exit(execution.exit.at) if execution.status_lost else execution.exit)
            self._flush()

    def _failure(self, command):
        if getattr(self.core.config, command) and not self.world.calm and self.world.chance(0.05):
            self.world.counts[f"fault: {command} fails"] += 1
            return f"the {command} failed"
        return None

    def _end_prolog(self, attempt, *, stopped):
        if attempt in self._in_prolog:
            self._in_prolog.remove(attempt)
            failure = "the prolog was killed" if stopped else self._failure("prolog")
            if failure is None:
                self.machine.past_prolog.add(attempt)
            self.core.prolog_ended(attempt, failure, self._now)
            self._flush()

    def _end_epilog(self, attempt):
        self.machine.past_epilog.add(attempt)
        self.core.epilog_ended(attempt, self._failure("epilog"))
        self._flush()

    def _sample(self, execution):
        cpu_ms = int((self.world.now - execution.began) * 1000) if execution.cpu_limit else 0
        return keeper.Sample(execution.memory, cpu_ms)

    def _tick(self):
        now, live = self._now, self.machine.live
        self.core.tick(now)
        if self.world.chance(0.3):
            watched = [attempt for attempt in live if attempt in self._watched]
            self.core.measured({attempt: self._sample(live[attempt]) for attempt in watched}, now)
        self._flush()
        since = self._unacknowledged_since
        since = self._unacknowledged_since = {a: since.get(a, now.monotonic) for a in self.core.ledger.unacknowledged}
        if since and now.monotonic - min(since.values()) >= SYNC_AFTER:
            self.machine.spool.sync()

    def accepted(self, end):
        if self._worker is not None:
            self._worker.close()
        self._worker, self._told_fault = end, None
        end.send(self.core.hello())

    def received(self, end, data):
        self.core.receive(wire.to_keeper(data), self._now)
        self._flush()

    def closed(self, end):
        if end is self._worker:
            self._worker = None

    def _flush(self):
        host = self.machine
        if self._worker is not None and host.disk_fault != self._told_fault:
            self._told_fault = host.disk_fault
            self._worker.send(DiskFault(host.disk_fault))
        for action in self.core.drain():
            self.step()
            match action:
                case keeper.Write(record):
                    if isinstance(record, Acknowledged):
                        self._auditor.acknowledged(host, record.attempts)
                    host.spool.write(record)
                case keeper.Spawn(launch):
                    host.spawn(launch)
                    self.after(self.world.rng.random() * 0.03, self._watch, launch.attempt)
                case keeper.Kill(attempt, number, scope):  # here a job has no tasks
                    placeholder = attempt in host.live and host.live[attempt].launch.placeholder
                    if scope in (None, "command") or (scope == "all" and not placeholder):
                        host.signal(attempt, number)
                case keeper.RunProlog(task):
                    self._in_prolog.add(task.attempt)
                    self.after(self.world.rng.random() * 0.3, partial(self._end_prolog, stopped=False), task.attempt)
                case keeper.StopProlog(attempt):
                    self.after(self.world.rng.random() * 0.03, partial(self._end_prolog, stopped=True), attempt)
                case keeper.RunEpilog(task):
                    self.world.counts["seen: report written"] += task.wants_report
                    self.after(self.world.rng.random() * 0.1, self._end_epilog, task.attempt)
                case keeper.Freeze(attempt, frozen):
                    host.set_frozen(attempt, frozen)
                case keeper.ToWorker(message) if self._worker is not None:
                    if isinstance(message, Tell):
                        self._auditor.told(host, message)
                    self._worker.send(message)
