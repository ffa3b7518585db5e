"""The pieces that every picture is made of. None uses pyplot, so any thread may draw."""

import io
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefect_ensemble.analysis import spread

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from prefect_ensemble.study.study import Study

COLOUR = "#1f5fa8"
COLOURS = (COLOUR, "#e07b00", "#2a9d6f", "#c43c6c", "#7a54b0", "#8c6d31", "#36a9d6", "#555555")
"""For the groups of members in one picture."""
FEWEST_FOR_BANDS = 5
"""Quantiles of fewer members would suggest more than is known, so each is drawn instead."""
_NEARLY_LINEAR, _FEW_DECADES = 5, 50


def new_figure(width: float, height: float) -> "Figure":
    """An empty figure of this many inches, which lays itself out."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def to_png(figure: "Figure", dpi: int = 100, comment: str | None = None) -> bytes:
    return render(figure, "png", dpi, metadata={"Comment": comment})


def render(figure: "Figure", kind: str, dpi: int = 100, **options: Any) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format=kind, dpi=dpi, facecolor="white", **options)
    return picture.getvalue()


def literal(text: object) -> str:
    """Users' text as a label: matplotlib would read what lies between dollar signs as TeX."""
    return str(text).replace("$", r"\$")


def label_x(axes: "Axes", x: NDArray[Any], label: object) -> None:
    """Dates need no label, and get few enough ticks to be read."""
    from matplotlib import dates

    if x.dtype.kind != "M":
        axes.set_xlabel(literal(label))
        if x.dtype.kind in "iu":
            axes.locator_params("x", integer=True, min_n_ticks=1)
        return
    locator = dates.AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def logarithmic_ranges(study: "Study") -> set[str]:
    """Name the parameters that some section of a study draws from a loguniform range."""
    sections = study.sample, study.calibrate, study.sensitivity, study.posterior
    ranges = [each for section in sections if section for each in section.ranges.items()]
    return {name for name, given in ranges if isinstance(given, Mapping) and "loguniform" in given}


def spread_logarithmically(axes: "Axes", axis: str) -> None:
    """Give an axis a logarithmic scale, with plain labels that can be read in a small panel."""
    from matplotlib import ticker

    low, high = getattr(axes, f"get_{axis}lim")()
    axes.set(**{f"{axis}scale": "log"})
    ticks = getattr(axes, f"{axis}axis")
    ticks.set_minor_formatter(ticker.NullFormatter())
    ticks.set_major_formatter(ticker.FormatStrFormatter("%g"))
    if high < _NEARLY_LINEAR * low:
        ticks.set_major_locator(ticker.MaxNLocator(3))
        ticks.set_minor_locator(ticker.NullLocator())
    elif high < _FEW_DECADES * low:
        ticks.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))


def draw_observed(axes: "Axes", x: NDArray[Any], values: NDArray[Any]) -> None:
    """Draw observations as dots, which shrink and fade as they multiply so that bands show."""
    size, alpha = (5, 1.0) if len(x) <= 100 else (2, 0.8) if len(x) <= 500 else (1.3, 0.55)
    axes.plot(x, values, "o", color="black", ms=size, alpha=alpha, mew=0, label="observed")


def legend_beside(axes: "Axes") -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def draw_bands(
    axes: "Axes", x: ArrayLike, values: NDArray[Any], colour: str = COLOUR, group: str = ""
) -> None:
    """The median, with the middle 50% and 90%, of `values` (member, x). NaN is left out.

    The artists are labelled, for a legend. A `group` among others gets the outer band alone.
    """
    x, curves = np.asarray(x), curves_of(values)
    if len(values) < FEWEST_FOR_BANDS:
        axes.plot(x, curves.T, color=colour, linewidth=1.2)[0].set_label(group or "one member")
        return
    lowest, low, median, high, highest = curves
    width = 1.8 if len(x) <= 500 else 0.6  # or the median of a long record would hide its bands
    axes.plot(x, median, color=colour, linewidth=width, label=group or "median")
    if group:
        # Bands that overlap blend into one colour, so their edges tell them apart.
        axes.plot(x, curves[[0, -1]].T, ":", color=colour, linewidth=1)
        axes.fill_between(x, lowest, highest, color=colour, alpha=0.07, lw=0)
    else:
        axes.fill_between(x, low, high, color=colour, alpha=0.35, lw=0, label="middle 50%")
        axes.fill_between(x, lowest, highest, color=colour, alpha=0.15, lw=0, label="middle 90%")


def curves_of(values: NDArray[Any]) -> NDArray[Any]:
    """What `draw_bands` draws of `values` (member, x)."""
    if len(values) < FEWEST_FOR_BANDS:
        return values
    return quantiles(values, [0.05, 0.25, 0.5, 0.75, 0.95])


def quantiles(values: NDArray[Any], shares: list[float]) -> NDArray[np.float64]:
    """Along the first axis, of the finite values."""
    return spread.quantiles(np.where(np.isfinite(values), values, np.nan).astype(float), shares)
