import numpy as np
from tank import drained

from prefect_ensemble import Model, Process, diagnostic, link, param, state
from prefect_ensemble.graph import Graph


class Plain(Process):
    leak: float = param(0.5)
    start: float = param(8.0)
    level: float = state()

    def initialize(self, ctx):
        self.level = self.start

    def step(self, ctx):
        self.level = drained(self.level, self.leak, ctx.step)


class Vectorized(Plain):
    vectorized = True


class Compiled(Plain):
    """It cannot write to the diary, so `keep_diary` does that for it."""

    compiled = True

    def step(self, ctx):
        self.level *= 1 - self.leak


class Hole(Process):
    leak: float = param(0.5)
    level: float = link("tank", previous=True)
    left: float = state()

    def step(self, ctx):
        self.left = drained(self.level, self.leak, ctx.step)


class Tank(Process):
    start: float = param(8.0)
    left: float = link(Hole)
    level: float = state()

    def initialize(self, ctx):
        self.level = self.start

    def step(self, ctx):
        self.level = self.left


composed = Model(hole=Hole, tank=Tank)


class OnGraph(Process):
    """Each node shares what it keeps among its neighbours."""

    pipes: Graph = param()
    leak: float = param(0.5)
    start: float = param(8.0)
    water: np.ndarray = state(dims="node")

    @diagnostic()
    def level(self):
        return self.water.sum()

    def initialize(self, ctx):
        self.network = self.pipes  # so that checkpoints hold the handle
        self.water = np.zeros(self.pipes.num_nodes)
        self.water[0] = self.start

    def step(self, ctx):
        lists = self.network.successors(range(len(self.water)))
        shares = drained(self.water, self.leak, ctx.step) / lists.counts
        self.water = np.bincount(lists.nodes, np.repeat(shares, lists.counts))
