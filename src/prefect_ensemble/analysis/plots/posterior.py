"""A posterior's pictures: its parameters alone and in pairs, its predictions and its residuals."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.designs import beside
from prefect_ensemble.analysis.plots.fields import draw_fields, varied_arrays
from prefect_ensemble.analysis.plots.parts import (
    COLOUR,
    draw_bands,
    draw_observed,
    label_x,
    legend_beside,
    literal,
    logarithmic_ranges,
    new_figure,
    quantiles,
    spread_logarithmically,
    to_png,
)
from prefect_ensemble.analysis.plots.residuals import draw_residuals
from prefect_ensemble.analysis.predictions import MemberErrors
from prefect_ensemble.analysis.scoring.comparison import compare
from prefect_ensemble.analysis.scoring.likelihood import Term, open_terms
from prefect_ensemble.analysis.scoring.residuals import Residuals
from prefect_ensemble.analysis.scoring.traces import times_of
from prefect_ensemble.analysis.search.posterior.inference import Inference
from prefect_ensemble.analysis.search.posterior.result import PosteriorResult
from prefect_ensemble.io.wording import with_units
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import read_derived
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.posterior import LOG_LIKELIHOOD
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.members import Columns
from prefect_ensemble.study.observations.matched import Positions, evenly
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
_WIDE_RATIO = 10
_NARROW = 0.3
"""A posterior that takes less than this share of its prior's width is shown alone."""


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
        members = np.flatnonzero(np.isfinite(stored[LOG_LIKELIHOOD]))
        singles = {name: each[members] for name, each in draws.items() if each.ndim == 1}
        logarithmic, pictures = logarithmic_ranges(inference.study), {}
        labels = {name: literal(with_units(name, result.units.get(name))) for name in singles}
        if singles:
            prior = inference.prior(_PRIOR_DRAWS)
            pictures["marginals"] = _marginals(prior, singles, labels, logarithmic)
        if len(singles) > 1:
            pictures["pairs"] = _pairs(singles, labels, logarithmic)
        if arrays := [name for name in varied_arrays(catalog) if name in draws]:
            pictures["fields"] = to_png(draw_fields(place, catalog, arrays, members))
        fits = _fits(inference.study, place, catalog)
        pictures["predictive"] = _predictive(fits, members, singles)
        terms = [each for each in open_terms(inference.study, place, catalog) if not each.own]
        if found := [Residuals.of(term, members, draws) for term in terms[:MOST_FITS]]:
            pictures["residuals"] = to_png(draw_residuals(found))
        places = {kind: beside(place, f"{kind}.png") for kind in pictures}
        for kind, target in places.items():
            target.volume.put(target.name, pictures[kind], writer.grant)
    return replace(result, pictures={k: each.location for k, each in places.items()}), pictures


def _marginals(
    prior: Columns, draws: Columns, labels: dict[str, str], logarithmic: set[str]
) -> bytes:
    names = list(draws)[:MOST_MARGINALS]
    columns, rows = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    figure = new_figure(2.3 * columns + 0.5, 2.1 * rows + 0.4)
    for cell, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, cell)
        _draw_marginal(axes, draws[name], prior[name], is_log=name in logarithmic)
        axes.set(xlabel=labels[name], yticks=[])
    handles, kinds = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, kinds, loc="outside upper center", ncols=2, frameon=False)
    return to_png(figure)


def _draw_marginal(axes: "Axes", draws: NDArray[Any], prior: NDArray[Any], *, is_log: bool) -> None:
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
    is_log |= min(prior.min(), draws.min()) > 0 and high > 20 * np.median(prior) - 19 * low
    own = np.quantile(draws, [0.002, 0.998])
    for values, colour, label in series:
        inner = np.log(values) if is_log else values
        # The prior reaches as far as the posterior does, which may lie at its very edge.
        ends = np.quantile(values, [0.002, 0.998]), own
        span = np.array([np.min(ends), np.max(ends)])
        bins = min(_BINS, int(1.5 * len(values) ** 0.5))
        counts, edges = np.histogram(inner, bins, tuple(np.log(span) if is_log else span))
        # Each to its own height: on one scale a wide prior would be a flat line.
        edges = np.exp(edges) if is_log else edges
        # The outline shows a peak that is narrower than a pixel.
        heights = counts / counts.max()
        style: Any = {"fc": colour, "ec": colour, "alpha": 0.3 if values is prior else 0.8}
        axes.stairs(heights, edges, fill=True, lw=0.8, label=label, **style)
    spans = np.array([own, [low, high]])
    own_width, prior_width = np.ptp(np.log(spans) if is_log else spans, axis=1)
    if 0 < own_width < _NARROW * prior_width:
        margins = np.array([-0.3, 0.3]) * own_width
        axes.set_xlim(own * np.exp(margins) if is_log else own + margins)
        axes.set_title(f"98% of the prior: {low:.3g} to {high:.3g}", fontsize="small", loc="left")
    if is_log:
        spread_logarithmically(axes, "x")
    else:
        axes.locator_params("x", nbins=4)


def _pairs(draws: Columns, labels: dict[str, str], logarithmic: set[str]) -> bytes:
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
        axes.set(xlabel=labels[x], ylabel=labels[y])
        for axis, name in (("x", x), ("y", y)):
            if name in logarithmic:
                spread_logarithmically(axes, axis)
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


def _predictive(fits: list[tuple[str, Term]], members: Positions, draws: Columns) -> bytes:
    figure, some = new_figure(8, 3.4 * len(fits)), evenly(len(members), _MOST_MEMBERS)
    draws = {name: column[some] for name, column in draws.items()}
    for row, (title, term) in enumerate(fits, 1):
        _draw_predictive(figure.add_subplot(len(fits), 1, row), title, term, members[some], draws)
    return to_png(figure)


def _draw_predictive(
    axes: "Axes", title: str, term: Term, members: Positions, draws: Columns
) -> None:
    """Draw the model at the observations, and what might have been observed: it with errors."""
    observations = term.comparison.observations.thinned(_MOST_OBSERVATIONS)
    term = replace(term, comparison=replace(term.comparison, observations=observations))
    output, observed = term.comparison.output, term.observed
    simulated = term.comparison.at_observations(members)
    x, x_label = np.arange(len(observed)), "observation"
    if observations.points == 1 < len(observations.steps):
        x, x_label = times_of(output.catalog.clock, output.steps[observations.snapshots])
    if term.can_draw(draws):
        possible = MemberErrors(term.error, draws).add(
            simulated, np.arange(len(members)), term.scales
        )
        low, high = quantiles(possible, [0.05, 0.95])
        style: Any = {"color": _PRIOR_COLOUR, "alpha": 0.4, "label": "with errors, 90%"}
        if len(x) > 1:
            axes.fill_between(x, low, high, lw=0, **style)
        else:
            axes.vlines(x, low, high, lw=20, **style)
        inside = np.mean((low <= observed) & (observed <= high))
        title += f": {inside:.0%} of the observations lie in the grey band"
    if len(x) > 1:
        draw_bands(axes, x, simulated)
    else:
        axes.plot(x.repeat(len(simulated)), simulated, "_", color=COLOUR, ms=20)
    draw_observed(axes, x, observed)
    # Errors that are a share of the value make a band of even width on this scale.
    if term.error.kind == "lognormal" and observed.max() > _WIDE_RATIO * observed.min() > 0:
        axes.set_yscale("log")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], observed.min() / _WIDE_RATIO))
    axes.set_title(literal(title), loc="left")
    axes.set_ylabel(literal(with_units(output.name, output.array.attributes.get("units"))))
    label_x(axes, x, x_label)
    legend_beside(axes)
