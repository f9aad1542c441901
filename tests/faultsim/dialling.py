"""How a daemon finds the primary."""

from tests.faultsim.world import Process


class Dialler(Process):
    """A process with at most one connection to a controller."""

    def __init__(self, cluster, service):
        super().__init__(service)
        self.cluster = cluster
        self.link = None
        self.hint = None  # where a standby said that the primary is

    def dial(self):
        controllers = self.cluster.controllers
        target = controllers.get(self.hint) or self.world.rng.choice(list(controllers.values()))
        self.link, self.hint = self.cluster.network.dial(self, target), None
        return self.link is not None

    def drop_link(self):
        if self.link is not None:
            self.link.close()
            self.link = None
