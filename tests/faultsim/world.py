"""Simulated time, and the machines and processes that live in it."""

import heapq
import itertools
import random
from collections import Counter

EPOCH_MS = 1_800_000_000_000
TICK = 0.25


class Violation(AssertionError):
    """A promise was broken. The story is told from the point of view of `job`, if there is one."""

    def __init__(self, problem, job=None):
        super().__init__(problem)
        self.job = job


class Crash(Exception):
    """Ends the process that raises it, in the middle of whatever it was doing."""


class World:
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.now = 0.0
        self.skipped_ms = 0  # by every wall clock
        self.counts = Counter()
        self.story = []
        self.calm = False  # no more faults
        self._agenda = []
        self._order = itertools.count()

    def after(self, delay, action, *args):
        self.schedule(self.now + delay, None, action, args)

    def schedule(self, at, process, action, args=()):
        heapq.heappush(self._agenda, (at, next(self._order), process, action, args))

    def run_for(self, duration):
        until, agenda = self.now + duration, self._agenda
        while agenda and agenda[0][0] <= until:
            self.now, _, process, action, args = heapq.heappop(agenda)
            if process is None:
                action(*args)
            else:
                process.run(action, args)
        self.now = until

    def chance(self, probability):
        return self.rng.random() < probability

    def tell(self, text, job=None):
        self.story.append((self.now, job, text))

    def fault(self, kind, detail):
        self.counts[f"fault: {kind}"] += 1
        self.tell(f"FAULT {kind}: {detail}")


class Machine:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.skew_ms = 0
        self.booted = -world.rng.uniform(1, 1000)

    @property
    def wall(self):
        return EPOCH_MS + round(self.world.now * 1000) + self.world.skipped_ms + self.skew_ms

    @property
    def monotonic(self):
        return self.world.now - self.booted


class Service:
    """Starts a kind of process on a machine, and starts it again when it dies."""

    def __init__(self, machine, kind, start):
        self.machine, self.kind, self.process = machine, kind, None
        self.enabled = True
        self._start = start

    def __str__(self):
        return f"{self.kind} on {self.machine.name}"

    def start(self):
        if self.process is None and self.enabled:
            self.process = self._start(self)
            self.process.run(self.process.begin)

    def died(self):
        world = self.machine.world
        self.process = None
        world.tell(f"the {self} is dead")
        world.after(world.rng.choice((0.02, 0.2, 1, 4)) * world.rng.uniform(0.5, 1.5), self.start)


class Process:
    """Subclasses define `begin`, and `accepted`, `received` and `closed` for their connections."""

    def __init__(self, service):
        self.service, self.machine, self.world = service, service.machine, service.machine.world
        self.alive = True
        self.fuse = None  # steps left until it crashes
        self.ends = []
        self._overdue = None  # a list while it is frozen

    def after(self, delay, action, *args):
        self.world.schedule(self.world.now + delay, self, action, args)

    def every(self, period, action):
        world = self.world

        def again():
            world.schedule(world.now + period, self, again)
            action()

        self.after(period * self.world.rng.random(), again)

    def run(self, action, args=()):
        if not self.alive:
            return
        if self._overdue is not None:
            self._overdue.append((action, args))
            return
        try:
            action(*args)
        except Crash:
            self.kill()

    def step(self):
        """Marks a point between two acts, where a crash may fall."""
        if self.fuse is not None and not self.world.calm:
            self.fuse -= 1
            if self.fuse < 0:
                self.world.fault(f"{self.service.kind} crashes in mid-step", self.machine.name)
                raise Crash

    def kill(self, *, silently=False):
        self.alive = False
        for end in list(self.ends):
            if silently or self.world.chance(0.3):
                end.cut(notice_within=5 if silently else 0.01)
            end.close()
        self.service.died()

    def freeze(self):
        if self._overdue is None:
            self._overdue = []

    def thaw(self):
        """Timers and sockets that came due meanwhile are served in any order."""
        overdue, self._overdue = self._overdue or [], None
        self.world.rng.shuffle(overdue)
        for action, args in overdue:
            self.run(action, args)
