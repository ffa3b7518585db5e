"""The picture of a store's scores: each fit, and the objective against each parameter."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prefect_ensemble.analysis.plots.assimilation import draw_assimilation
from prefect_ensemble.analysis.plots.parts import (
    COLOUR,
    FEWEST_FOR_BANDS,
    curves_of,
    draw_bands,
    draw_observed,
    label_x,
    legend_beside,
    literal,
    logarithmic_ranges,
    new_figure,
    spread_logarithmically,
    to_png,
)
from prefect_ensemble.analysis.plots.thinning import at_extremes
from prefect_ensemble.analysis.runner import AnalysisRunner
from prefect_ensemble.analysis.scoring.comparison import Comparison, compare
from prefect_ensemble.analysis.scoring.metrics import Goal, goal_of, ranked_by, ranking
from prefect_ensemble.analysis.scoring.scorecard import brief, picture_place
from prefect_ensemble.analysis.scoring.scores import rerun_place
from prefect_ensemble.analysis.scoring.traces import Trace, trace_of
from prefect_ensemble.io.digests import digest
from prefect_ensemble.io.wording import some_of, with_units
from prefect_ensemble.store.catalog import Catalog, read_catalog
from prefect_ensemble.store.derived import Derived, read_derived
from prefect_ensemble.store.place import Place, Writer
from prefect_ensemble.store.reader import read_member_progress
from prefect_ensemble.store.table import read_members
from prefect_ensemble.study.identity import find
from prefect_ensemble.study.members import Members
from prefect_ensemble.study.observations.matched import Floats, Positions, evenly
from prefect_ensemble.study.observations.sections import COUNT, ScoreName
from prefect_ensemble.study.observations.sites import Sites
from prefect_ensemble.study.study import Study
from prefect_ensemble.study.validation_check import objective_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_FITS = 8
MOST_PARAMETERS = 12
_BAND_MEMBERS = 500
_BAND_VALUES = 8_000_000
_MOST_POINTS = 4000
_MOST_DOTS = 10_000
_COLUMNS = 3
_BEST_COLOUR = "#d1495b"


@dataclass(frozen=True)
class _Fit:
    title: str
    y_label: str
    trace: Trace
    ensemble: Floats
    best: Floats
    """Empty if the best member has no values for this set."""


def update_picture(
    writer: Writer, study: Study, runner: AnalysisRunner, best: int | None = None
) -> bytes | None:
    """Put the picture beside the store, unless it is there. None if no member has a score.

    `best` is the member to mark, if not the one with the best score. A filter's members are no
    rivals, so its store gets a picture of the filter's work.
    """
    place, objective = writer.place, objective_of(study)
    catalog, target = read_catalog(place), picture_place(place)
    scores = read_derived(place, catalog)
    ranked = ranked_by(objective, scores)
    is_filtered = catalog.is_filtered and study.assimilate is not None
    if not (
        ranked.size or (is_filtered and read_member_progress(place, catalog).has_results.any())
    ):
        return None
    contents = [(name, digest(each.values), each.attributes) for name, each in scores.items()]
    best = next(map(int, ranked), 0) if best is None else best
    key = digest(repr([objective, best, catalog.clock.steps, sorted(contents)]))
    png = target.volume.get(target.name)
    if png is None or key.encode() not in png:
        if is_filtered:
            figure = draw_assimilation(place, study, runner)
        else:
            members = read_members(place, catalog)
            fits = _fits(place, study, members.take(np.r_[best, ranked]), runner)
            figure = _draw(
                fits,
                catalog,
                members,
                objective,
                scores[str(objective)],
                best,
                logarithmic_ranges(study),
            )
        png = to_png(figure, comment=key)
        target.volume.put(target.name, png, writer.grant)
    return png


def _fits(place: Place, study: Study, ranked: Members, runner: AnalysisRunner) -> list[_Fit]:
    """Draw up each comparison, for as many sites as there is room. `ranked` has the best first."""
    fits: list[_Fit] = []
    most_sites = max(MOST_FITS // sum(len(spec.compare) for spec in study.validation), 1)
    for spec in study.validation[:MOST_FITS]:
        there = rerun_place(place, spec) if spec.rerun else place
        catalog = read_catalog(there)
        scores = read_derived(there, catalog)
        members = read_members(there, catalog)
        order = find(ranked.keys(), members.keys())
        for comparison in compare(there, catalog, spec, study.folder)[: MOST_FITS - len(fits)]:
            scored = np.flatnonzero(scores[str(comparison.name(COUNT))].values > 0)
            sites = [(site, scored[rows]) for site, rows in comparison.by_site(scored) if rows.size]
            sites.sort(key=lambda each: order[0] not in each[1])
            source = comparison.observations.source
            names = source.names if isinstance(source, Sites) else []
            for site, own in sites[:most_sites]:
                best = next(iter(order[np.isin(order, own)]), -1) if names else order[0]
                fit = _fit(site, own, best, runner)
                where = "".join(f"{name} {members.columns[name][own[0]]}, " for name in names)
                fits.append(replace(fit, title=where + fit.title))
    return fits


def _fit(comparison: Comparison, scored: Positions, best: int, runner: AnalysisRunner) -> _Fit:
    output, catalog = comparison.output, comparison.output.catalog
    trace = trace_of(comparison)
    most = min(_BAND_MEMBERS, max(_BAND_VALUES // len(trace.x), FEWEST_FOR_BANDS))
    # At random, as even strides through a sweep could all meet one value of a parameter.
    sample = np.random.default_rng(0).permutation(scored)[:most]
    members = np.union1d(sample, scored[scored == best])
    parts = runner.map_members(trace.simulate, members, catalog.block, comparison.block_bytes)
    values = np.concatenate(parts)
    fit = _Fit(
        f"{comparison.set_name}: {trace.subject}, {some_of(len(sample), len(scored))} members",
        with_units(output.name, output.array.attributes.get("units")),
        trace,
        values[np.isin(members, sample)],
        values[members == best],
    )
    return fit if len(trace.x) <= _MOST_POINTS else _thinned(fit)


def _thinned(fit: _Fit) -> _Fit:
    trace, width = fit.trace, -(-len(fit.trace.x) // (_MOST_POINTS // 4))
    kept = at_extremes(np.vstack([curves_of(fit.ensemble), fit.best]), width)
    return _Fit(
        f"{fit.title}\ncurves thinned to the extremes of every {width:,} values",
        fit.y_label,
        replace(trace, x=trace.x[kept]),
        fit.ensemble[:, kept],
        fit.best[:, kept],
    )


def _draw(
    fits: list[_Fit],
    catalog: Catalog,
    members: Members,
    objective: ScoreName,
    scores: Derived,
    best: int,
    logarithmic: set[str],
) -> "Figure":
    columns = {
        name: column.astype(str) if column.dtype.kind == "O" else column
        for name, column in members.columns.items()
        if name != "replicate" and column.ndim == 1 and column.dtype.kind != "c"
    }
    names = list(columns)[:MOST_PARAMETERS]
    heights = [3.2] * len(fits) + [2.6] * -(-len(names) // _COLUMNS)
    figure = new_figure(9, sum(heights))
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for row, fit in enumerate(fits):
        _draw_fit(figure.add_subplot(grid[row]), fit)
    goal = goal_of(objective.metric, scores.attributes)
    for row, first in enumerate(range(0, len(names), _COLUMNS), len(fits)):
        cells = grid[row].subgridspec(1, min(len(names), _COLUMNS))
        for cell, name in enumerate(names[first : first + _COLUMNS]):
            axes = figure.add_subplot(cells[cell])
            _draw_scores(axes, columns[name], scores.values, goal, best)
            if name in logarithmic and columns[name].min() > 0:
                spread_logarithmically(axes, "x")
            units = catalog.arrays[catalog.columns[name]].attributes.get("units")
            axes.set_xlabel(literal(with_units(name, units)))
            axes.set_ylabel("" if cell else literal(f"{objective.metric} on {objective.set}"))
    return figure


def _draw_fit(axes: "Axes", fit: _Fit) -> None:
    trace = fit.trace
    if len(trace.x) > 1:
        draw_bands(axes, trace.x, fit.ensemble)
    else:
        axes.plot(trace.x.repeat(len(fit.ensemble)), fit.ensemble, "_", color=COLOUR, ms=20)
    is_dense = len(trace.observed) > 100
    for best in fit.best:
        style = "-" if len(trace.x) > 1 else "*"
        width = 1 if is_dense else 1.8
        axes.plot(trace.x, best, style, color=_BEST_COLOUR, lw=width, label="best member")
    draw_observed(axes, trace.observed_x, trace.observed)
    axes.set_title(literal(fit.title), loc="left")
    axes.set_ylabel(literal(fit.y_label))
    label_x(axes, trace.x, trace.x_label)
    legend_beside(axes)


def _draw_scores(axes: "Axes", column: NDArray[Any], scores: Floats, goal: Goal, best: int) -> None:
    ranked = ranking(goal, scores)
    dots = np.sort(ranked[evenly(len(ranked), _MOST_DOTS)])
    x = np.array(list(map(literal, column))) if column.dtype.kind == "U" else column
    is_dense = len(dots) > 200
    size, alpha = (3, 0.35) if is_dense else (5, 0.8)
    axes.plot(x[dots], scores[dots], "o", color=COLOUR, ms=size, alpha=alpha, mew=0)
    axes.plot(x[best], scores[best], "*", color=_BEST_COLOUR, ms=13)
    axes.set_title(literal(f"best: {brief(column[best].item())}"), loc="left", fontsize="medium")
    axes.margins(y=0.08)
    if column.dtype.kind != "U":
        axes.locator_params("x", nbins=6)
    # A few very poor members would flatten all the others.
    low, high = np.sort(scores[ranked[[0, len(ranked) * 95 // 100]]])
    if is_dense and goal != "zero" and 0 < high - low < np.ptp(scores[ranked]) / 3:
        axes.set_ylim(low - (high - low) / 15, high + (high - low) / 15)
