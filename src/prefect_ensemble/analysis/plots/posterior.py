"""A posterior's pictures: each prior against it, pairs of parameters, and predictive bands."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.analysis.plots.parts import (
    COLOUR,
    draw_bands,
    label_x,
    legend_beside,
    literal,
    new_figure,
    quantiles,
    to_png,
)
from prefect_ensemble.analysis.scoring.comparison import compare
from prefect_ensemble.analysis.scoring.likelihood import Term, open_terms
from prefect_ensemble.analysis.scoring.traces import times_of
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.analysis.search.posterior.result import PosteriorResult
from prefect_ensemble.io.wording import with_units
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.matched import evenly
from prefect_ensemble.study.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MARGINALS = 24
MOST_PAIRED = 6
MOST_FITS = 8
_MOST_MEMBERS = 1000
_MOST_OBSERVATIONS = 2000
_COLUMNS = 3
_BINS = 30
_PRIOR_DRAWS = 30_000
"""With only as many as there are members, a flat prior would look ragged."""
_PRIOR_COLOUR = "#999999"


def add_pictures(
    inference: Inference, result: PosteriorResult
) -> tuple[PosteriorResult, dict[str, bytes]]:
    """Put them beside the store. Returns the result with their places, and each PNG."""
    place = inference.place
    with Lease(place, wait=True) as writer:
        catalog = read_catalog(place)
        stored = {name: each.values for name, each in read_derived(place, catalog).items()}
        stored |= read_members(place, catalog).columns
        draws = {name: stored[name] for name in result.parameters}
        pictures = {"marginals": _marginals(inference.prior(_PRIOR_DRAWS), draws)}
        if len(draws) > 1:
            pictures["pairs"] = _pairs(draws)
        pictures["predictive"] = _predictive(_fits(inference.study, place, catalog), draws)
        places = {kind: beside(place, f"{kind}.png") for kind in pictures}
        for kind, target in places.items():
            target.volume.put(target.name, pictures[kind], writer.grant)
    return replace(result, pictures={k: each.location for k, each in places.items()}), pictures


def _marginals(prior: Columns, draws: Columns) -> bytes:
    names = list(draws)[:MOST_MARGINALS]
    columns, rows = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    figure = new_figure(3 * columns + 0.5, 2.4 * rows + 0.4)
    for cell, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, cell)
        _draw_marginal(axes, draws[name], prior[name])
        axes.set(xlabel=literal(name), yticks=[])
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return to_png(figure)


def _draw_marginal(axes: "Axes", draws: NDArray[Any], prior: NDArray[Any]) -> None:
    series = (prior, _PRIOR_COLOUR, "prior"), (draws, COLOUR, "posterior")
    if (
        len(options := np.unique(np.r_[prior, draws])) <= _BINS // 2
        or draws.dtype.kind not in "iuf"
    ):
        for offset, (values, colour, label) in zip((-0.2, 0.2), series, strict=True):
            shares = (values[:, None] == options).mean(axis=0)
            axes.bar(np.arange(len(options)) + offset, shares, 0.4, color=colour, label=label)
        axes.set_xticks(np.arange(len(options)), list(map(literal, options)))
        return
    low, high = np.quantile(prior, [0.01, 0.99])
    is_log = min(prior.min(), draws.min()) > 0 and high > 20 * np.median(prior) - 19 * low
    for values, colour, label in series:
        inner = np.log(values) if is_log else values
        counts, edges = np.histogram(inner, _BINS, tuple(np.quantile(inner, [0.002, 0.998])))
        # Each to its own height: on one scale a wide prior would be a flat line.
        edges = np.exp(edges) if is_log else edges
        # The outline shows a peak that is narrower than a pixel.
        heights = counts / counts.max()
        axes.stairs(heights, edges, fill=True, fc=colour, ec=colour, lw=0.8, alpha=0.7, label=label)
    axes.set_xscale("log" if is_log else "linear")


def _pairs(draws: Columns) -> bytes:
    names = list(draws)[:MOST_PAIRED]
    shown = {
        name: column if column.dtype.kind in "iuf" else np.array(list(map(literal, column)))
        for name, column in draws.items()
    }
    side, some = len(names) - 1, evenly(len(draws[names[0]]), 5 * _MOST_MEMBERS)
    figure = new_figure(*[max(2.2 * side + 0.8, 4.5)] * 2)
    grid: Any = figure.subplots(side, side, sharex="col", sharey="row", squeeze=False)
    for row, column in np.ndindex(side, side):
        axes, x, y = grid[row, column], names[column], names[row + 1]
        if column > row:
            axes.remove()
            continue
        axes.plot(shown[x][some], shown[y][some], "o", color=COLOUR, ms=3, alpha=0.3, mew=0)
        axes.set(xlabel=literal(x), ylabel=literal(y))
        axes.label_outer()
    return to_png(figure)


def _fits(study: Study, place: Place, catalog: Catalog) -> list[tuple[str, Term]]:
    """Each with its title. A set that was held back borrows the error of one that was not."""
    terms = open_terms(study, place, catalog)
    fits = [(term.comparison.set_name, term) for term in terms]
    lenders = {
        term.comparison.output.name: term
        for term in reversed(terms)
        if not term.comparison.observations.scales
    }
    for spec in (each for each in study.validation if not (each.error or each.rerun)):
        for comparison in compare(place, catalog, spec, study.folder):
            if term := lenders.get(comparison.output.name):
                title = f"{spec.name}, held back, with the error of {term.comparison.set_name}"
                fits.append((title, replace(term, comparison=comparison)))
    return fits[:MOST_FITS]


def _predictive(fits: list[tuple[str, Term]], draws: Columns) -> bytes:
    figure = new_figure(9, 3.4 * len(fits))
    for row, (title, term) in enumerate(fits, 1):
        _draw_predictive(figure.add_subplot(len(fits), 1, row), title, term, draws)
    return to_png(figure)


def _draw_predictive(axes: "Axes", title: str, term: Term, draws: Columns) -> None:
    """The model at the observations, and what might have been observed: the model with errors."""
    observations = term.comparison.observations.thinned(_MOST_OBSERVATIONS)
    comparison = replace(term.comparison, observations=observations)
    output, everywhere = comparison.output, slice(None)
    members = evenly(output.catalog.members, _MOST_MEMBERS)
    values = observations.source.read(everywhere)
    present = ~np.isnan(values)
    simulated = np.block(
        [
            [
                comparison.simulated_at(block, rows)[:, present[rows]]
                for rows in output.windows(observations.snapshots)
            ]
            for block in output.by_block(members)
        ]
    )
    scale = replace(term, comparison=comparison).scale(everywhere, draws, members)
    if scale is not None:
        scale = scale[present] if observations.scales else scale[:, 0]
    possible = term.error.draw(simulated, np.random.default_rng(0), scale)
    low, high = quantiles(possible, [0.05, 0.95])
    observed, is_series = values[present], observations.points == 1 < len(observations.steps)
    x, x_label = np.arange(len(observed)), "observation"
    if is_series:
        x, x_label = times_of(output.catalog.clock, output.steps[observations.snapshots])
    label = "with errors, 90%"
    if len(x) > 1:
        axes.fill_between(x, low, high, color=_PRIOR_COLOUR, alpha=0.3, lw=0, label=label)
        draw_bands(axes, x, simulated)
    else:
        axes.vlines(x, low, high, color=_PRIOR_COLOUR, alpha=0.5, lw=20, label=label)
    axes.plot(x, observed, "o", color="black", ms=1.5 if len(x) > 100 else 5, label="observed")
    inside = np.mean((low <= observed) & (observed <= high))
    title += f": {inside:.0%} of the observations lie in the grey band"
    axes.set_title(literal(title), loc="left")
    axes.set_ylabel(literal(with_units(output.name, output.array.attributes.get("units"))))
    label_x(axes, x, x_label)
    legend_beside(axes)
