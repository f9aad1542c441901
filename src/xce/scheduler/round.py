"""One round: each shape takes its turn, and starts a job, has room made for one, or is blocked."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Self

from msgspec import Struct, structs

from xce.model.attempt import Attempt, Preemption
from xce.model.limits import AMOUNT
from xce.model.resources import SLOTS, Allocation, Amounts, Share, charge, fits, fits_again
from xce.model.spec import JobSpec
from xce.scheduler import choices, sleep
from xce.scheduler.allocator import Allocator
from xce.scheduler.decisions import (
    Backlog,
    Behind,
    LimitAwaited,
    LimitReached,
    Obstacle,
    Preempting,
    Stoppage,
    WindowClosed,
)
from xce.scheduler.occupancy import Holder
from xce.scheduler.open_hosts import Hosts
from xce.scheduler.picker import Demand, Shape
from xce.scheduler.planner import Planner
from xce.scheduler.policies import backfill, limits, preemption, resumption
from xce.scheduler.policies.placement import need_on
from xce.scheduler.terms import Terms

SEARCHES_FOR_VICTIMS = 32  # in one round. Their commit brings on the next.
TOO_WIDE_TURNS = 64  # after so many a shape sleeps, even on slots
PLACES_KEPT = 1000  # for jobs that wait for their victims to go
CROWD = 100  # shapes. Among fewer, passing one that is too wide costs less than its sleep would.


class Start(Struct, frozen=True):
    demand: Demand
    allocation: Allocation


class Evict(Struct, frozen=True):
    holder: Holder
    preemption: Preemption


class Wake(Struct, frozen=True):
    holder: Holder


Move = Start | Evict | Wake


class Round:
    """Use it in a `with`: what it keeps for waiting jobs is charged to the books until then."""

    def __init__(
        self,
        planner: Planner,
        shared_capacity: Amounts,
        now: int,
        stoppage: Callable[[str], Stoppage | None] | None = None,
    ) -> None:
        """`stoppage` says what keeps all of a queue's jobs back."""
        self._planner, self._occupancy, self._stoppage = planner, planner.occupancy, stoppage
        hosts, self._closed = planner.open_at(now)
        self.allocator = Allocator(hosts, shared_capacity, planner.occupancy, now)
        self.blocked: dict[Shape, int] = {}  # with the number of queues whose first waiting job was ahead of it
        self.preempting: dict[Demand, Allocation] = {}
        self._firsts: dict[str, tuple[Demand, Terms, Hosts]] = {}  # the first job of each queue that lacks only room
        self._promises: list[backfill.Promise | None] = []  # one for each of those, once it matters
        self._made: list[backfill.Promise] = []  # those that could be
        self._awaited: dict[tuple[limits.Tally, str], int] = {}  # the first job that waits under each limit
        self._set_aside: list[tuple[int, dict[limits.Tally, Amounts]]] = []  # of each limit, for each of `_firsts`
        self._searches = 0
        # When every free slot is on a promised host, no job that outlasts the promise may be wider than this.
        self._widest, self._promised_in = AMOUNT, 0
        self._kept: list[tuple[Attempt, Demand]] = []
        self._suspended: list[Holder] = []
        self._drowsy: list[tuple[Shape, sleep.Want, int]] = []
        if planner.occupancy.yielded:
            self._suspended = resumption.in_order(planner.occupancy, planner.config, self._closed)
            self.allocator.claims = resumption.Claims(self._suspended)
        if planner.standings:
            planner.standings.as_of(now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for shape, want, amount in self._drowsy:
            if shape.size:
                shape.line.put_to_sleep(shape, want, amount)
        for attempt, demand in self._kept:
            self._occupancy.remove(attempt)
            demand.count += 1
            if demand.count == 1:
                self._planner.picker.offer(demand)

    def moves(self) -> Iterator[Move]:
        """The caller enters each move in the occupancy before it asks for the next."""
        if self._closed.queues or self._closed.hosts:
            yield from self._close_windows()
        yield from self._turns()
        for holder in self._suspended:
            if self._has_room_to_resume(holder):
                yield Wake(holder)

    def survey(self, until: Demand) -> None:
        """Takes the turns ahead of a demand that was offered `alone`, and changes nothing for longer than the round."""
        self.allocator.thorough = True
        for move in self._turns(until):
            if isinstance(move, Start):
                self._keep(move.demand, move.allocation)

    def _close_windows(self) -> Iterator[Evict]:
        occupancy, config = self._occupancy, self._planner.config
        groups = [occupancy.preemptable.get(queue, {}) for queue in self._closed.queues]
        groups += [occupancy.preemptable_on.get(host, {}) for host in self._closed.hosts]
        for _, holder in sorted({attempt: holder for group in groups for attempt, holder in group.items()}.items()):
            yield Evict(holder, preemption.order_for(config, holder, None))

    def _turns(self, until: Demand | None = None) -> Iterator[Start | Evict]:
        planner, blocked, firsts = self._planner, self.blocked, self._firsts
        lowest, most_free = planner.lowest_preempting, self._occupancy.free.most
        if until is None and not most_free and lowest is None:
            return
        # A survey counts who is ahead, so it wakes all.
        watch = sleep.Watch(self.allocator, firsts, self.stoppage, wakes_all=until is not None)
        crowded = len(planner.picker.shapes) > CROWD
        for shape in planner.picker.turns(blocked, watch, planner.standings):
            if until is not None:
                if shape is until.shape:
                    return
            elif not most_free and (lowest is None or shape.terms.queue.priority < lowest):
                return
            if shape.only_needs_room and shape.spec.queue in firsts:
                too_wide = shape.slots > most_free
                if not too_wide:
                    if len(self._promises) < len(firsts):
                        self.promises()
                    too_wide = shape.slots > self._widest and (shape.spec.time_limit or AMOUNT) > self._promised_in
                if too_wide:
                    blocked[shape] = len(firsts)
                    if crowded:
                        shape.too_wide += 1
                        if shape.too_wide >= TOO_WIDE_TURNS:
                            self._let_sleep(shape)
                    continue
            demand, terms = shape.first, shape.terms
            spec = demand.spec
            if choice := spec.placing and self._choose(spec, terms, demand.shuns):
                spec = choice.spec
            if self._may_try(demand.job, spec, terms) and not (firsts and planner.config.policy == "fcfs"):
                if shape.slots <= most_free and (
                    allocation := choice.allocation if choice else self.place(spec, terms, demand.shuns)
                ):
                    self._take(demand, allocation)
                    yield Start(demand, allocation)
                    most_free = self._occupancy.free.most
                    continue
                if terms.queue.preempts and (room := self._make_room(spec, terms)):
                    yield from self._evict_for(demand, *room, survey=until is not None)
                    most_free = self._occupancy.free.most
                    continue
                blocked[shape] = len(firsts)
                if spec.queue not in firsts and (hosts := self.allocator.prospects(spec, terms)):
                    firsts[spec.queue] = structs.replace(demand, spec=spec) if choice else demand, terms, hosts
                    self._set_aside.append((demand.job, self._counted(spec, terms) if terms.caps else {}))
                    if planner.config.policy == "fcfs" and until is None:
                        return
                elif shape.only_needs_room:
                    self._let_sleep(shape)
            else:
                blocked[shape] = len(firsts)
                self._let_sleep_at_a_gate(shape)

    def _counted(self, spec: JobSpec, terms: Terms) -> dict[limits.Tally, Amounts]:
        return {tally: amounts for _, tally, amounts in limits.counted(*self._anywhere(spec, terms))}

    def _choose(self, spec: JobSpec, terms: Terms, shuns: tuple[str, ...] = ()) -> choices.Choice | None:
        def within_limits(plain: JobSpec) -> bool:
            return not (terms.caps and any(True for _ in self._limits(plain, terms, len(self._firsts))))

        if not choices.has_choices(spec):
            return None
        return choices.choose(self.allocator, spec, terms, self.promises(), shuns, within_limits)

    def stand_in(self, spec: JobSpec) -> JobSpec:
        """The plain request that it waits for."""
        choice = spec.placing and self._choose(spec, self._planner.rules.terms(spec))
        return choice.spec if choice else spec

    def _let_sleep(self, shape: Shape) -> None:
        if want := sleep.for_room(self.allocator, shape.spec):
            self._drowsy.append((shape, *want))
        elif shape.too_wide >= TOO_WIDE_TURNS:
            self._drowsy.append((shape, *sleep.for_slots(shape.spec.queue, shape.slots)))
        shape.too_wide = 0

    def _let_sleep_at_a_gate(self, shape: Shape) -> None:
        spec, terms = shape.spec, shape.terms
        if stoppage := self.stoppage(spec.queue):
            if not isinstance(stoppage, Backlog):  # which is over in a moment
                self._drowsy.append((shape, sleep.Want("queue", spec.queue), 0))
            return
        plain = not (spec.placing or spec.exclusive)  # what the others count depends on the hosts
        if plain and (want := sleep.for_limit(self.allocator, limits.counted(*self._anywhere(spec, terms)))):
            self._drowsy.append((shape, *want))

    def _may_try(self, job: int, spec: JobSpec, terms: Terms) -> bool:
        """Under a limit jobs keep their order, or a stream of small ones would starve a large one."""
        if (self._stoppage or self._closed.queues) and self.stoppage(spec.queue):
            return False
        if not terms.caps:
            return True
        refusals = list(self._limits(spec, terms, len(self._firsts)))
        reached = [each for each in refusals if not isinstance(each, LimitAwaited)]
        could_start = all(short.need <= short.total for each in reached for short in each.shortages)
        if reached and could_start and self.allocator.prospects(spec, replace(terms, caps=())):
            for each in reached:
                for short in each.shortages:
                    self._awaited.setdefault(((each.limit, each.whose), short.resource), job)
        return not refusals

    def _anywhere(self, spec: JobSpec, terms: Terms) -> tuple[list[limits.Cap], Allocation]:
        """The limits that count a job wherever it goes, and the least that it would hold."""
        caps = [cap for cap in terms.caps if not cap.local]
        if spec.placing and (tasks := spec.placing.tasks):
            shares = (Share("", spec.with_tasks(count).needs) for count in tasks.on_each(spec.hosts))
            return caps, Allocation(tuple(shares) if caps else (), spec.shared)
        hosts = self.allocator.hosts.large_enough(spec).values() if caps and spec.exclusive else ()
        least = need_on(spec, min(hosts, key=lambda capacity: capacity.get(SLOTS, 0), default={}))
        return caps, Allocation((Share("", least),) * spec.hosts, spec.shared)

    def _limits(self, spec: JobSpec, terms: Terms, firsts: int) -> Iterator[LimitReached | LimitAwaited]:
        """A job that passes a promised one leaves it room under their limit, or it would lose its promise."""
        caps, anywhere = self._anywhere(spec, terms)
        reached = list(limits.breaches(caps, anywhere, self._occupancy.tallies))
        yield from reached
        for cap, tally, amounts in limits.counted(caps, anywhere) if (self._awaited or firsts) and not reached else ():
            ahead = next(filter(None, (self._awaited.get((tally, name)) for name in amounts)), None)
            taken = dict(self._occupancy.tallies.get(tally, {}))
            for first, parts in self._set_aside[:firsts]:
                if ahead is None and tally in parts:
                    charge(taken, parts[tally])
                    ahead = None if fits(amounts, cap.most, taken) else first
            if ahead is not None:
                yield LimitAwaited(*tally, ahead)

    def stoppage(self, queue: str) -> Stoppage | None:
        if queue in self._closed.queues:
            return WindowClosed(queue, self._closed.queues[queue])
        return self._stoppage(queue) if self._stoppage else None

    def promises(self, firsts: int | None = None) -> list[backfill.Promise]:
        """Those made to the first waiting jobs of that many queues, or of all so far."""
        if len(self._promises) < len(self._firsts):
            for demand, terms, hosts in islice(self._firsts.values(), len(self._promises), firsts):
                self._promises.append(promise := self._promise(demand, terms, hosts))
                if promise:
                    self._made.append(promise)
        return self._made if firsts is None else [*filter(None, self._promises[:firsts])]

    def _promise(self, demand: Demand, terms: Terms, hosts: Hosts) -> backfill.Promise | None:
        spec, occupancy, now, shared = demand.spec, self._occupancy, self.allocator.now, self.allocator.shared_capacity
        if self._promises:
            hosts, shared = backfill.left_by(self._made, hosts, shared)
            if len(hosts) < spec.hosts or not fits(spec.shared, shared, {}):
                return None
        reach = preemption.within_reach(self._planner.config, occupancy, terms) if terms.queue.preempts else {}
        promise = backfill.promise(demand.job, spec, hosts, shared, occupancy, now, reach)
        if occupancy.free.only_on(promise.room):
            self._widest = 0
            for room in promise.room.values():
                self._widest = max(self._widest, room.get(SLOTS, 0))
            self._promised_in = AMOUNT - 1 if promise.at is None else promise.at - now
        return promise

    def place(self, spec: JobSpec, terms: Terms, shuns: tuple[str, ...] = ()) -> Allocation | None:
        return self.allocator.place(spec, terms, self.promises() if self._firsts else (), shuns)

    def _take(self, demand: Demand, allocation: Allocation) -> None:
        for promise in self._made:
            promise.passed_by(allocation, self.allocator.ends(demand.spec))
        demand.count -= 1
        if not demand.count:
            self._planner.picker.withdraw(demand)

    def _keep(self, demand: Demand, allocation: Allocation) -> None:
        attempt = Attempt(demand.job, len(self._kept), 0, 0)  # no real attempt has the number 0
        self._kept.append((attempt, demand))
        self._occupancy.set(Holder(attempt, demand.spec, allocation, self.allocator.ends(demand.spec)))

    @cached_property
    def _search(self) -> preemption.Search:
        return preemption.Search(self._planner.config, self.allocator)

    def _make_room(self, spec: JobSpec, terms: Terms) -> tuple[Allocation, list[preemption.Victim]] | None:
        if len(self._kept) >= PLACES_KEPT:
            return None
        room = self._search.make_room(spec, terms, self.promises(), new_victims=False)
        if room is None and self._searches < SEARCHES_FOR_VICTIMS:
            room = self._search.make_room(spec, terms, self.promises(), new_victims=True)
            self._searches += room is not None
        return room

    def _evict_for(
        self, demand: Demand, allocation: Allocation, victims: list[preemption.Victim], *, survey: bool
    ) -> Iterator[Evict]:
        for victim in () if survey else victims:
            self._search.take(victim)
            yield Evict(victim.holder, preemption.order_for(self._planner.config, victim.holder, demand.job))
        self.preempting.setdefault(demand, allocation)
        self._take(demand, allocation)
        self._keep(demand, allocation)

    def _has_room_to_resume(self, holder: Holder) -> bool:
        freed, books, hosts = resumption.freed_by(holder), self._occupancy.books, self._planner.known_hosts
        return fits(freed.shared, self.allocator.shared_capacity, books.shared) and all(
            fits_again(share.amounts, hosts[share.host].info.capacity, books.hosts.get(share.host, {}))
            for share in freed.shares
        )

    def would_start(self, job: int, spec: JobSpec, terms: Terms) -> Allocation | None:
        """After `survey`: where the job would go at once, if it asked for this."""
        return None if any(True for _ in self._gates(job, spec, terms, len(self._firsts))) else self.place(spec, terms)

    def obstacles_after_survey(self, demand: Demand) -> list[Obstacle]:
        spec, terms = self.stand_in(demand.spec), self._planner.rules.terms(demand.spec)
        found = list(self.obstacles_to(demand.job, demand.spec))
        gated = any(True for _ in self._gates(demand.job, spec, terms, len(self._firsts)))
        if found and terms.queue.preempts and not gated and (room := self._make_room(spec, terms)):
            return [Preempting(tuple(room[0].hosts))]
        return found

    def obstacles(self, demand: Demand, shape: Shape | None = None) -> Iterator[Obstacle]:
        """All that keeps a demand from starting, as this round has left the books."""
        if demand in self.preempting:
            return iter([Preempting(tuple(self.preempting[demand].hosts))])
        return self.obstacles_to(demand.job, demand.spec, shape)

    def obstacles_to(self, job: int, spec: JobSpec, shape: Shape | None = None) -> Iterator[Obstacle]:
        terms = self._planner.rules.terms(spec)
        ahead = self.blocked.get(shape, len(self._firsts)) if shape else len(self._firsts)
        if choice := spec.placing and self._choose(spec, terms):
            spec = choice.spec
        gates = list(self._gates(job, spec, terms, ahead))
        if choice and choice.allocation:
            yield from gates
            return
        behind = [gate for gate in gates if isinstance(gate, Behind)]
        yield from (gate for gate in gates if gate not in behind)
        promises = [] if behind or not self._occupancy.free.most else self.promises(ahead)
        yield from (each for each in self.allocator.obstacles(spec, terms, promises) if each not in gates)
        yield from behind

    def _gates(self, job: int, spec: JobSpec, terms: Terms, firsts: int) -> Iterator[Obstacle]:
        if stoppage := self.stoppage(spec.queue):
            yield stoppage
        yield from self._limits(spec, terms, firsts)
        if firsts and self._planner.config.policy == "fcfs":
            yield from (Behind(first.job) for first, _, _ in self._firsts.values() if first.job != job)
