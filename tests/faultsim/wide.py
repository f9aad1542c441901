"""Whether what the log says of an attempt on several hosts is true of those hosts."""

from tests.faultsim.world import Violation
from xce.model import facts
from xce.model.attempt import Reason, Status


class WideAttempts:
    def __init__(self, world, hosts, state):
        self.hosts_of = {}
        self.broken = set()  # a part has ended or was cut loose, so the others may be killed
        self._world, self._hosts, self._state = world, hosts, state
        self._cut_loose = set()  # with their hosts
        self._lost = set()

    def dispatched(self, run):
        if len(run.allocation.hosts) > 1:
            self.hosts_of[run.attempt] = run.allocation.hosts

    def before(self, fact):
        if isinstance(fact, facts.Undelivered):
            self.broken.add(fact.attempt)
            self._lost.add(fact.attempt)
        elif isinstance(fact, facts.Reported):
            for finding in (finding for finding in fact.findings if finding.status is not Status.RUNNING):
                self.broken.add(finding.attempt)
                if finding.status in (Status.LOST, Status.UNRECOGNIZED):
                    self._lost.add(finding.attempt)

    def cut_loose(self, attempt, hosts):
        self._cut_loose.update((attempt, host) for host in hosts)
        self.broken.add(attempt)
        self._lost.add(attempt)

    def was_cut_loose(self, attempt, host):
        return (attempt, host) in self._cut_loose

    def _executions(self, attempt):
        return {name: self._hosts[name].executions.get(attempt) for name in self.hosts_of[attempt]}

    def check_launch(self, host, launch):
        first, *others = self.hosts_of[launch.attempt]
        if launch.placeholder != (host.name != first):
            raise Violation(f"{host.name} is given the wrong part of {launch.attempt}", launch.attempt.job)
        if host.name == first:
            self._world.counts["seen: command started on several hosts"] += 1
            if not all(launch.attempt in self._hosts[name].executions for name in others):
                raise Violation(f"{launch.attempt} starts before all its hosts are ready", launch.attempt.job)

    def check_departure(self, attempt):
        for name, execution in self._executions(attempt).items():
            if execution and execution.alive and not self.was_cut_loose(attempt, name):
                raise Violation(f"the job of {attempt} moves on while {name} still runs it", attempt.job)

    def explains(self, finding):
        """Whether the reason is true of some host, if not of the first."""
        if finding.attempt not in self.hosts_of:
            return False
        executions = list(filter(None, self._executions(finding.attempt).values()))
        true = {
            Reason.MEMORY: any(execution.over_memory for execution in executions),
            Reason.LAUNCH: any(not execution.started for execution in executions),
            Reason.LOST: finding.attempt in self._lost,
        }.get(finding.reason, False)
        self._world.counts[f"seen: several hosts stopped, for {finding.reason}"] += true
        return true
