"""An epidemic in discrete time on a contact graph."""

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import Graph
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.process import Process
from prefect_ensemble.model.variables import diagnostic, param, state

SUSCEPTIBLE, INFECTED, RECOVERED = range(3)
# Bounds the contacts that are in memory at once. The draws depend on it.
_NODES_PER_LOOKUP = 10_000


class NetworkSIR(Process):
    """Each step, every infected node may infect its successors, and then may recover.

    The chances are per step, whatever the step's length. With `recovery` at 1 this is the
    Reed-Frost model on a graph.
    """

    model_version = "1"

    contacts: Graph = param(description="Who can infect whom")
    transmission: float = param(0.05, ge=0, le=1, description="Chance that a contact infects")
    recovery: float = param(1.0, ge=0, le=1, description="Chance of recovering after a step")
    initial_infected: int = param(1, ge=0, description="Nodes infected at random at the start")
    max_contacts: int = param(
        0, ge=0, description="Neighbours that a node meets in a step, drawn anew; 0 for all"
    )

    susceptible: int = state(description="Nodes never infected")
    infected: int = state(description="Nodes that are infectious")
    recovered: int = state(description="Nodes that are immune")

    @diagnostic(
        dims="node",
        attrs={"flag_values": [0, 1, 2], "flag_meanings": "susceptible infected recovered"},
    )
    def health(self) -> NDArray[np.int8]:
        """The compartment of each node"""
        return self._health.copy()

    def initialize(self, ctx: Context) -> None:
        if not isinstance(self.contacts, Graph):
            raise InputError("'contacts' must be a graph: {graph: contacts.txt, directed: false}.")
        population = self.contacts.num_nodes
        if self.initial_infected > population:
            raise InputError(
                f"'initial_infected' is {self.initial_infected}, but the graph has only "
                f"{population} nodes. Lower it."
            )
        self._infectious = ctx.rng.choice(population, self.initial_infected, replace=False)
        self._health = np.full(population, SUSCEPTIBLE, np.int8)
        self._health[self._infectious] = INFECTED
        self.recovered = 0
        self._count()

    def step(self, ctx: Context) -> None:
        infectious = self._infectious
        new_cases = [
            self._infect_contacts(infectious[start : start + _NODES_PER_LOOKUP], ctx.rng)
            for start in range(0, len(infectious), _NODES_PER_LOOKUP)
        ]
        recovers = ctx.rng.random(len(infectious)) < self.recovery
        self._health[infectious[recovers]] = RECOVERED
        self._infectious = np.concatenate([infectious[~recovers], *new_cases])
        self.recovered += int(recovers.sum())
        self._count()

    def _infect_contacts(
        self, nodes: NDArray[np.int64], rng: np.random.Generator
    ) -> NDArray[np.int64]:
        if self.max_contacts:
            met = self.contacts.sample_successors(nodes, self.max_contacts, rng=rng).nodes
        else:
            met = self.contacts.successors(nodes).nodes
        exposed = met[self._health[met] == SUSCEPTIBLE]
        cases = np.unique(exposed[rng.random(len(exposed)) < self.transmission])
        self._health[cases] = INFECTED
        return cases

    def _count(self) -> None:
        self.infected = len(self._infectious)
        self.susceptible = len(self._health) - self.infected - self.recovered
