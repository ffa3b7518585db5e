"""How many runs of a model the searches need, beside Optuna, cmaes and Equinor's smoother.

Run it from the repository's root, as `python -m benchmarks.searches`, after
`pip install iterative_ensemble_smoother`. It counts runs, so its figures depend on no machine.
"""

import importlib.resources
import itertools
from types import SimpleNamespace

import cmaes
import iterative_ensemble_smoother as equinor
import numpy as np
import optuna
import pandas as pd

from prefect_ensemble.gallery.hymod import Hymod
from prefect_ensemble.methods.emulator import emulator
from prefect_ensemble.methods.pareto import front
from prefect_ensemble.methods.protocol import Problem
from prefect_ensemble.methods.smc import smc
from prefect_ensemble.methods.smoother import smoother
from prefect_ensemble.methods.surrogate import surrogate
from tests.methods import problems

SEEDS = range(5)
ROUND, MOST_RUNS = 10, 400
RANGES = {
    "cmax": (1, 500),
    "bexp": (0.1, 2),
    "alpha": (0.1, 0.99),
    "Ks": (0.001, 0.1),
    "Kq": (0.1, 0.99),
}
WHOLE_FRONT = 0.4567


class River:
    """`hymod` on SPOTPY's catchment, with 2012 as a warm-up."""

    dimensions, objectives = 5, 1

    def __init__(self):
        file = importlib.resources.files("spotpy") / "examples/hymod_python/hymod_input.csv"
        *self.weather, flow = pd.read_csv(file, sep=";", index_col=0).to_numpy().T
        self.is_gauged = ~np.isnan(flow)
        self.observed = flow[self.is_gauged]

    def model(self, points):
        river, ctx, flows = Hymod(), SimpleNamespace(dt=1.0), []
        for (name, (low, high)), shares in zip(RANGES.items(), points.T, strict=True):
            setattr(river, name, low + shares * (high - low))
        river.area = 1.783
        river.initialize(ctx)
        for river.rain, river.evaporation in zip(*self.weather, strict=True):
            river.step(ctx)
            flows.append(river.discharge)
        return np.array(flows)[self.is_gauged].T

    def losses(self, points, values):
        return np.sqrt(np.square(values - self.observed).mean(axis=1, keepdims=True))

    def is_solved(self, losses):
        return losses.min() <= 7.55


class RiverFront(River):
    """Its front for 1 - NSE of the flow and of the flow's logarithm."""

    objectives = 2

    def losses(self, points, values):
        pairs = (values, self.observed), (np.log(values + 0.1), np.log(self.observed + 0.1))
        return np.transpose([np.square(a - b).mean(axis=1) / b.var() for a, b in pairs])

    def is_solved(self, losses):
        first, second = np.array(sorted(losses[front(losses)].clip(max=1).tolist())).T
        return np.diff(first, append=1) @ (1 - second) >= 0.98 * WHOLE_FRONT


class Hartmann:
    dimensions, objectives, observed = 6, 1, None

    def model(self, points):
        return problems.hartmann(points)[:, None]

    def losses(self, points, values):
        return values

    def is_solved(self, losses):
        return losses.min() <= -3.30


def by_surrogate(task, seed):
    fit = None if task.observed is None else task
    problem = Problem(task.dimensions, MOST_RUNS, ROUND, task.objectives, fit=fit)
    rounds, answers = surrogate(problem, np.random.default_rng(seed)), None
    while True:
        answers = problems.answers_of(task, rounds.send(answers).points)
        yield answers.losses


def by_optuna(task, seed):
    study = optuna.create_study(
        directions=["minimize"] * task.objectives,
        sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True),
    )
    while True:
        trials = [study.ask() for _ in range(ROUND)]
        points = [[t.suggest_float(str(n), 0, 1) for n in range(task.dimensions)] for t in trials]
        losses = problems.answers_of(task, np.array(points)).losses
        for trial, loss in zip(trials, losses.tolist(), strict=True):
            study.tell(trial, loss)
        yield losses


def by_cmaes(task, seed):
    bounds = np.tile([0.0, 1.0], (task.dimensions, 1))
    search = cmaes.CMA(bounds.mean(axis=1), 0.25, bounds, seed=seed, population_size=ROUND)
    while True:
        points = np.array([search.ask() for _ in range(ROUND)])
        losses = problems.answers_of(task, points).losses
        search.tell(list(zip(points, losses[:, 0], strict=True)))
        yield losses


def runs_needed(task, rounds):
    for losses in itertools.accumulate(rounds, lambda before, new: np.r_[before, new]):
        if task.is_solved(losses):
            return len(losses)
        if len(losses) >= MOST_RUNS:
            break
    return np.inf


def optimisers():
    goals = {
        "`hymod`, an RMSE of 7.55": River(),
        "Hartmann-6, -3.30": Hartmann(),
        "`hymod`, 98% of a front": RiverFront(),
    }
    print("| goal | `surrogate` | Optuna's TPE | cmaes |\n|---|---|---|---|")
    for goal, task in goals.items():
        searches = [by_surrogate, by_optuna, by_cmaes][: 3 if task.objectives == 1 else 2]
        runs = np.array([[runs_needed(task, each(task, s)) for s in SEEDS] for each in searches])
        cells = [f"{np.median(each):.0f} ({each.max():.0f})" for each in runs]
        print(
            "|", goal, "|", " | ".join(cells).replace("inf", f"over {MOST_RUNS}"), "|", flush=True
        )


def by_smoother(field, seed):
    rounds, _ = problems.fitted(smoother, field.fit, seed, size=50, budget=250, **field.problem)
    return field.fields(rounds[-1].points)


def by_equinor(kind):
    def members(field, seed):
        fields = field.fields(np.random.default_rng(seed).random((50, field.size))).T
        observed = field.fit.observed
        method = kind(np.full(len(observed), field.fit.deviation**2), observed, alpha=4, seed=seed)
        for _ in range(method.num_assimilations()):
            method.prepare_assimilation(Y=field.forward(fields.T).T)
            fields = method.assimilate_batch(X=fields)
        return fields.T

    return members


def smoothers():
    (linear, darcy), (direct, square) = problems.line_problems(), problems.square_problems()
    fields = {
        "200 cells, means of five": (linear, 0),
        "200 cells, heads": (darcy, 6000),
        "20 by 20 cells, 25 of them": (direct, 0),
        "20 by 20 cells, 25 heads": (square, 900),
    }
    methods = by_smoother, by_equinor(equinor.ESMDA), by_equinor(equinor.AdaptiveESMDA)
    print("\n| observed | `smoother` | ES-MDA | adaptive ES-MDA |\n|---|---|---|---|")
    for name, (field, steps) in fields.items():
        known, cells = field.posterior(steps), []
        for method in methods:
            found = []
            for members in (method(field, seed) for seed in SEEDS):
                misfits = np.square(field.fit.residuals(None, field.forward(members))).mean(axis=1)
                found.append([*problems.error_and_spread(members, *known), np.median(misfits)])
            cells.append("{:.2f}, {:.2f}, {:.1f}".format(*np.median(found, axis=0)))
        print("|", name, "|", " | ".join(cells), "|", flush=True)


def samplers():
    school = problems.BoardingSchool()
    print("\n| method | runs | worst mean, in deviations | worst deviation |\n|---|---|---|---|")
    for method, budget in ((emulator, 300), (smc, None)):
        found = []
        for seed in SEEDS:
            rounds, _ = problems.fitted(method, school, seed, dimensions=3, budget=budget)
            drawn = school.parameters(rounds[-1].points)
            mean = np.abs((drawn.mean(axis=1) - school.means) / school.deviations).max()
            deviation = np.abs(drawn.std(axis=1, ddof=1) / school.deviations - 1).max()
            found.append([sum(len(each.points) for each in rounds), mean, deviation])
        cells = "{:,.0f} | {:.2f} | {:.0%}".format(*np.median(found, axis=0))
        print(f"| `{method.__name__}` | {cells} |")


if __name__ == "__main__":
    optuna.logging.disable_default_handler()
    optimisers()
    smoothers()
    samplers()
