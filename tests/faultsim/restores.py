"""A backup, a restore that throws away the log since then, and what the cluster owes to the attempts from before."""

from tests.faultsim.world import Violation
from xce.model import facts
from xce.model.attempt import Status
from xce.state import effects, snapshot
from xce.state.apply import apply_entry
from xce.store.restore import JUMP


def back_up(cluster):
    """The restore follows within a few seconds, unless the faults stop first."""
    world = cluster.world
    nodes = (service.process for service in cluster.controllers.values())
    primary = next((node for node in nodes if node and node.state.position == cluster.log.last), None)
    if primary is None:
        world.after(0.1, back_up, cluster)
    elif not world.calm:
        world.tell(f"a backup is made at entry {primary.state.position}")
        backup = snapshot.encode(primary.state), dict(primary.disk.history), cluster.auditor.memo()
        world.after(world.rng.uniform(0, 5), _restore, cluster, *backup)


def _restore(cluster, data, history, memo):
    world = cluster.world
    if world.calm:
        return
    world.fault("restore", f"the log is lost at entry {cluster.log.last}")
    state = snapshot.decode(data, "the backup")
    state.position += JUMP
    now = cluster.users.machine.wall
    entry = facts.Entry(state.position + 1, now, (facts.Restored(now, state.next_job + JUMP),))
    cluster.auditor.rewind(snapshot.decode(data, "the backup"), memo)
    cluster.log.start_with(entry)
    apply_entry(state, entry)
    for name, service in cluster.controllers.items():
        if service.process:
            service.process.kill()
        cluster.disks[name].snapshot, cluster.disks[name].history = snapshot.encode(state), dict(history)


class Aftermath:
    """Until there is a restore, no attempt is old and it has nothing to check."""

    def __init__(self, world, hosts, state):
        self.unheard = set()  # hosts that may run what the state does not know
        self.released = set()  # jobs that somebody has let go since, and so may start once more
        self._world, self._hosts, self._state = world, hosts, state
        self._awaited = set()
        self._over = set()  # attempts whose end this log has been told
        self._reported = set()  # with their hosts

    def is_old(self, attempt):
        return attempt.generation < self._state.generation

    def begin(self, over):
        self.unheard, self._awaited, self._over = set(self._hosts), set(self._state.hosts), over

    def follow(self, fact, happened, outcomes):
        state = self._state
        match fact:
            case facts.Reported() if fact.host in state.hosts:
                for finding in fact.findings:
                    self._check_recovered(fact.host, finding, outcomes)
            case facts.RoundEnded(name, session, _, True) if name in self.unheard and name in state.hosts:
                if state.hosts[name].session == session:
                    self._check_all_is_told(self._hosts[name])
                    self._heard(name)
            case facts.HostControlled(action="forget") if fact.host not in state.hosts:
                self._awaited.discard(fact.host)
            case facts.RestoreReleased():
                self._awaited.clear()
            case facts.Controlled(action=facts.Action.RELEASE):
                self.released.update(target.job for target in fact.targets)
        for effect in happened:
            if isinstance(effect, effects.Admitted) and not effect.needs_round:
                self._heard(effect.host)
            elif isinstance(effect, effects.Dispatched) and self._awaited:
                attempt = effect.run.attempt
                raise Violation(f"{attempt} is dispatched before {min(self._awaited)} has reported", attempt.job)

    def _heard(self, name):
        self.unheard.discard(name)
        self._awaited.discard(name)

    def _check_recovered(self, host, finding, outcomes):
        attempt = finding.attempt
        self._reported.add((attempt, host))
        if finding.status is Status.RUNNING or not self.is_old(attempt) or attempt in self._over:
            return
        self._over.add(attempt)
        if finding.status is Status.FINISHED_OK and outcomes.is_undisturbed(attempt):
            self._world.counts["seen: outcome recovered after a restore"] += 1
            if not outcomes.has_ended(attempt.job, attempt.index):
                raise Violation(f"the success of {attempt} is thrown away after the restore", attempt.job)

    def _check_all_is_told(self, host):
        if self._state.config.worker_resync_window == "10m":
            for attempt, execution in host.executions.items():
                if self.is_old(attempt) and not execution.wiped and (attempt, host.name) not in self._reported:
                    raise Violation(f"{host.name} does not tell of {attempt} after the restore", attempt.job)
