"""The scheduler's shell, and the recording that it keeps in memory."""

import io
import random
from pathlib import Path

from tests.faultsim import wire
from tests.faultsim.dialling import Dialler
from tests.faultsim.world import TICK, Violation
from xce.protocol.daemons import Redirect
from xce.scheduler.subscriber import Subscriber
from xce.sim import display
from xce.sim.player import Player
from xce.sim.segments import SegmentFolder

SILENCE_LIMIT = 2.5


class Tape(SegmentFolder):
    """The recording of every scheduler of one run, and what their books really said after each round."""

    def __init__(self, world):
        super().__init__(Path("recording"))
        self._world, self._files, self._charges = world, {}, {}
        self._rng = random.Random(str(world.rng.getstate()[1][:4]))  # its own, so that it moves no other fault

    def segments(self):
        return list(self._files)

    def _open(self, segment):
        return io.BytesIO(self._files[segment])

    def store(self, subscriber):
        recorder = subscriber.recorder
        for chunk in recorder.drain():
            if chunk.opens is not None:
                self._files[chunk.opens] = bytearray()
            else:
                books = subscriber.scheduler.books
                totals = {host: dict(used) for host, used in books.hosts.items()}, dict(books.shared)
                self._charges[recorder.next_round - 1] = totals
                if self._rng.random() < 0.03:
                    recorder.pause()  # so the next segment must start from a snapshot, maybe after a gap
            self._files[next(reversed(self._files))] += chunk.data
        if not recorder.active and self._rng.random() < 0.7:
            self.resume(recorder)

    def resume(self, recorder):
        recorder.resume(next(reversed(self._charges), 0) + 1)

    def verify(self):
        unplayed = dict(self._charges)
        player = Player(self)
        for played in player:
            for pair in played.pairs:
                if pair.differs:
                    told = "\n".join(display.mismatch_lines(player.state, played, pair))
                    raise Violation(f"the replay decides otherwise:\n{told}", display.job_of(pair.decision))
            books, live = player.replay.in_use(), unplayed.pop(played.round)
            if (books.hosts, books.shared) != live:
                raise Violation(f"round {played.round} replays to {books.hosts}, {books.shared}, but was {live}")
        if unplayed:
            raise Violation(f"round {min(unplayed)} is not replayed")
        self._world.counts["seen: round replayed"] += len(self._charges)


class SchedulerNode(Dialler):
    def __init__(self, cluster, tape, service):
        super().__init__(cluster, service)
        self.subscriber = Subscriber()
        self._tape = tape
        tape.resume(self.subscriber.recorder)
        self._heard = 0.0
        self._compared = None

    def begin(self):
        self.every(TICK, self._tick)

    def _tick(self):
        if self.link is not None and self.world.now - self._heard > SILENCE_LIMIT:
            self.closed(self.link)
        if self.link is None and self.dial():
            self._heard = self.world.now
            self.subscriber.connected()
        if self.link is not None:
            self._step()

    def received(self, end, data):
        self._heard = self.world.now
        message = wire.to_scheduler(data)
        if isinstance(message, Redirect):
            self.hint = message.primary
            self.closed(end)
            return
        self.subscriber.receive(message)
        if self.world.chance(0.8):  # or else one read brings several messages
            self._step()

    def closed(self, end):
        self.drop_link()
        self.subscriber.disconnected()

    def _step(self):
        messages = self.subscriber.step(self.machine.wall, self.machine.monotonic)
        self._tape.store(self.subscriber)
        for message in messages:
            self.step()
            self.link.send(message)
        scheduler = self.subscriber.scheduler
        if scheduler is not None and scheduler.state.position != self._compared:
            self._compared = scheduler.state.position
            self.cluster.auditor.compare_scheduler(scheduler)
