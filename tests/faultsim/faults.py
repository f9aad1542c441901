"""What goes wrong. A seed picks some kinds of fault and leaves out the rest, so that rare mixes get their turn."""

MAX_SKEW_MS = 180_000  # request keys are kept for longer than any two clocks differ
BURST = 1.5


class Faults:
    def __init__(self, cluster):
        self._cluster, self._world, self._rng = cluster, cluster.world, cluster.world.rng
        self._undo = []

    def plan(self):
        rng = self._rng
        kinds = (
            *[self._crash] * 4,
            *[self._partition, self._cut_link, self._delay, self._slow_rejoin] * 2,
            self._kill_keeper_and_launchers,
            self._reboot,
            self._freeze_primary,
            self._freeze_daemon,
            self._doubt_commits,
            self._slow_commits,
            self._step_clock,
            self._break_host,
        )
        chosen = rng.sample(kinds, rng.randint(3, len(kinds)))
        for _ in range(rng.randint(3, 12)):
            # In bursts, so that one fault often strikes while the last is being repaired.
            at = rng.uniform(0.5, self._cluster.stormy_for - BURST)
            for _ in range(rng.randint(1, 4)):
                self._world.after(at + rng.uniform(0, BURST), rng.choice(chosen))
        for machine in self._machines():
            if self._world.chance(0.3):
                self._skew(machine)

    def stop(self):
        self._world.calm = True
        self._world.tell("the faults stop")
        for undo in self._undo:
            undo()

    def _for_a_while(self, action, *args):
        """Runs the action later, or when the faults stop if that is sooner."""
        due = [action]

        def undo():
            if due:
                due.pop()(*args)

        self._undo.append(undo)
        duration = self._rng.choice((0.3, 1, 2.5, 6)) * self._rng.uniform(0.7, 1.3)
        self._world.after(duration, undo)
        return f"for {duration:.1f}s"

    def _machines(self):
        cluster = self._cluster
        return [*cluster.hosts.values(), cluster.scheduler.machine, *(c.machine for c in cluster.controllers.values())]

    def _host(self):
        return self._rng.choice(list(self._cluster.hosts.values()))

    def _primary(self):
        controllers = self._cluster.controllers
        return controllers.get(self._cluster.log.holder) or next(iter(controllers.values()))

    def _crash(self):
        cluster, host = self._cluster, self._host()
        anyone = self._rng.choice(list(cluster.controllers.values()))
        service = self._rng.choice((self._primary(), anyone, cluster.scheduler, host.worker, host.keeper))
        if service.process is None:
            return
        if self._world.chance(0.7):
            service.process.fuse = self._rng.randint(0, 12)
        else:
            self._world.fault(f"{service.kind} killed", service.machine.name)
            service.process.kill()

    def _kill_keeper_and_launchers(self):
        host = self._host()
        self._world.fault("keeper and launchers killed", host.name)
        for execution in host.live.values():
            execution.status_lost |= self._world.chance(0.7)
        if host.keeper.process:
            host.keeper.process.kill()

    def _reboot(self):
        host, lose_spool = self._host(), self._world.chance(0.2)
        self._world.fault("reboot that loses the spool" if lose_spool else "reboot", host.name)
        host.reboot(lose_spool=lose_spool)

    def _partition(self):
        cluster, network = self._cluster, self._cluster.network
        victim = self._rng.choice((self._host(), self._host(), self._primary().machine, cluster.scheduler.machine))
        others = [m.name for m in (*self._machines(), cluster.log.machine, cluster.users.machine) if m is not victim]
        if self._world.chance(0.3):
            others = self._rng.sample(others, len(others) // 2)
        outwards, inwards = [(victim.name, name) for name in others], [(name, victim.name) for name in others]
        routes = self._rng.choice((outwards, inwards, outwards + inwards))
        network.block(routes)
        kind = "one-way partition" if len(routes) == len(others) else "full partition"
        way = "to" if routes is inwards else "from"
        self._world.fault(kind, f"{way} {victim.name} {self._for_a_while(network.unblock, routes)}")

    def _cut_link(self):
        cluster = self._cluster
        service = self._rng.choice((self._host().worker, self._host().worker, cluster.scheduler))
        if service.process and service.process.link:
            self._world.fault("link cut", str(service))
            service.process.link.cut(notice_within=self._rng.choice((0.01, 0.5, 3)))

    def _delay(self, route=None, least=0.1):
        if route is None:
            ends = [
                self._primary().machine.name,
                self._rng.choice((self._host(), self._cluster.scheduler.machine)).name,
            ]
            route = tuple(self._rng.sample(ends, 2))
        slow = self._cluster.network.slow
        slow[route] = self._rng.uniform(least, 1.2)
        self._world.fault("delay", f"{slow[route]:.1f}s on {route} {self._for_a_while(slow.pop, route, None)}")

    def _slow_rejoin(self):
        """A round whose report is late, through the network or through a slow keeper."""
        host = self._host()
        self._delay((host.name, self._rng.choice((self._primary().machine, host, host)).name), least=0.6)
        if host.worker.process and host.worker.process.link:
            host.worker.process.link.cut(notice_within=0.01)

    def _freeze(self, kind, service):
        if process := service.process:
            process.freeze()
            self._world.fault(kind, f"{service} {self._for_a_while(process.thaw)}")

    def _freeze_primary(self):
        self._freeze("frozen primary", self._primary())

    def _freeze_daemon(self):
        host = self._host()
        service = self._rng.choice((host.worker, host.keeper, self._cluster.scheduler))
        self._freeze(f"frozen {service.kind}", service)

    def _doubt_commits(self):
        log = self._cluster.log
        log.doubt = 0.3
        self._for_a_while(setattr, log, "doubt", 0)

    def _slow_commits(self):
        log = self._cluster.log
        log.slowness = self._rng.uniform(0.2, 1.5)
        self._world.fault("slow commits", self._for_a_while(setattr, log, "slowness", 0))

    def _step_clock(self):
        self._skew(self._rng.choice((self._host(), self._primary().machine)))

    def _skew(self, machine):
        machine.skew_ms = self._rng.randint(-MAX_SKEW_MS, MAX_SKEW_MS)
        self._world.fault("skewed clock", f"{machine.name} by {machine.skew_ms} ms")

    def _break_host(self):
        host = self._host()
        host.broken = True
        self._world.tell(f"{host.name} cannot launch {self._for_a_while(setattr, host, 'broken', False)}")
