"""The scheduler's shell."""

from tests.faultsim import wire
from tests.faultsim.dialling import Dialler
from tests.faultsim.world import TICK
from xce.protocol.daemons import Redirect
from xce.scheduler.subscriber import Subscriber

SILENCE_LIMIT = 2.5


class SchedulerNode(Dialler):
    def __init__(self, cluster, service):
        super().__init__(cluster, service)
        self.subscriber = Subscriber()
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
        for message in self.subscriber.step(self.machine.wall, self.machine.monotonic):
            self.step()
            self.link.send(message)
        scheduler = self.subscriber.scheduler
        if scheduler is not None and scheduler.state.position != self._compared:
            self._compared = scheduler.state.position
            self.cluster.auditor.compare_scheduler(scheduler)
