"""The workloads for xarray-simlab. They change in `finalize_step`, so that a snapshot labelled t
is the state at t."""

import workloads
import xsimlab as xs


@xs.process
class Small:
    value = xs.variable()
    susceptible = xs.variable(intent="out")
    infected = xs.variable(intent="out")
    recovered = xs.variable(intent="out")

    def initialize(self) -> None:
        self.susceptible, self.infected, self.recovered = 0.99, 0.01, 0.0

    def finalize_step(self) -> None:
        s, i, dt = self.susceptible, self.infected, workloads.SMALL_DT
        new, gone = self.value * s * i * dt, 0.3 * i * dt
        self.susceptible, self.infected = s - new, i + (new - gone)
        self.recovered += gone


@xs.process
class Field:
    value = xs.variable()
    u = xs.variable(dims=("y", "x"), intent="out")

    def initialize(self) -> None:
        self.u = workloads.random_field()

    def finalize_step(self) -> None:
        workloads.diffuse(self.u, self.value)


MODELS = {"small": xs.Model({"model": Small}), "field": xs.Model({"model": Field})}
