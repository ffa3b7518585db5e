"""Sensitivity indices as bars, or as curves over time, with their confidence intervals."""

from dataclasses import astuple
from typing import TYPE_CHECKING

import numpy as np

from prefect_ensemble.analysis.plots.parts import (
    COLOUR,
    COLOURS,
    legend_beside,
    literal,
    new_figure,
    to_png,
)
from prefect_ensemble.analysis.search.sensitivity import SensitivityResult
from prefect_ensemble.methods.sensitivity.indices import Course, Indices
from prefect_ensemble.study.observations.matched import evenly

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_QUANTITIES = 8
MOST_PARAMETERS = 25


def draw_indices(result: SensitivityResult) -> bytes:
    shown = result.indices[:MOST_QUANTITIES]
    heights = [1.2 + 0.5 * min(len(each.importance), MOST_PARAMETERS) for each in shown]
    courses = result.over_time[:MOST_QUANTITIES]
    heights += [3.2] * len(courses)
    figure = new_figure(8, sum(heights))
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for row, indices in enumerate(shown):
        _draw(figure.add_subplot(grid[row]), indices, result.confidence)
    for row, course in enumerate(courses, len(shown)):
        _draw_course(figure.add_subplot(grid[row]), course)
    return to_png(figure)


def _draw(axes: "Axes", indices: Indices, confidence: float) -> None:
    note = f" ({indices.samples_left_out:,} base samples left out)" * bool(indices.samples_left_out)
    axes.set_title(literal(indices.quantity) + note, loc="left")
    if not indices.importance:
        axes.text(0.5, 0.5, "the same for every member", ha="center")
        axes.set_axis_off()
        return
    names = list(indices.importance)[:MOST_PARAMETERS][::-1]
    rows = np.arange(len(names))
    series = [
        (0.2, COLOUR, "alone (first order)", indices.first_order),
        (-0.2, "#e8a33d", "with interactions (total)", indices.total),
    ]
    if indices.effects:
        series = [(0, COLOUR, "mu*", indices.importance)]
    for offset, colour, label, estimates in series:
        values = [estimates[name].value for name in names]
        margins = [estimates[name].high - estimates[name].value for name in names]
        axes.barh(rows + offset, values, 0.38, xerr=margins, color=colour, capsize=3, label=label)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(rows, list(map(literal, names)))
    measure = "mean size of the effects" if indices.effects else "share of the variance"
    axes.set_xlabel(f"{measure}, with {100 * confidence:g}% confidence intervals")
    legend_beside(axes)


def _draw_course(axes: "Axes", course: Course) -> None:
    found = [each.importance for each in course.indices]
    curves = {
        name: np.array([astuple(each[name]) if each else (np.nan,) * 3 for each in found]).T
        for name in course.names
    }
    names = sorted(curves, key=lambda name: -np.nanmax(curves[name][0]))
    for name, colour in zip(names, COLOURS, strict=False):
        value, low, high = curves[name]
        axes.plot(course.positions, value, color=colour, label=literal(name))
        axes.fill_between(course.positions, low, high, color=colour, alpha=0.2, lw=0)
    ticks = evenly(len(course.times), 5)
    axes.set_xticks(np.take(course.positions, ticks), [course.times[at] for at in ticks])
    is_morris = any(each.effects for each in course.indices)
    axes.set(xlabel="time", ylabel="mu*" if is_morris else "total index")
    axes.set_title(literal(course.quantity), loc="left")
    if names:
        legend_beside(axes)
