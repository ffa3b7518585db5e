"""`prefect-ensemble plot`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from prefect_ensemble.analysis.plots.ensemble import MOST_PANELS, draw_ensemble
from prefect_ensemble.analysis.plots.fields import draw_fields, varied_arrays
from prefect_ensemble.analysis.plots.parts import render
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.analysis.plots.spread import draw_spread
from prefect_ensemble.analysis.spread import Spread
from prefect_ensemble.cli.arguments import (
    add_spread,
    add_store,
    add_where,
    read_store,
    read_where,
    split_names,
)
from prefect_ensemble.errors import InputError
from prefect_ensemble.store.place import Place

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = ("png", "svg", "pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="the .png, .svg or .pdf file to write (default: the store's name with .png, in "
        "this folder)",
    )
    parser.add_argument(
        "--variables",
        nargs="+",
        default=[],
        metavar="NAME",
        help=f"the outputs to draw, or else array parameters, which get maps of their mean and "
        f"spread (default: the first {MOST_PANELS})",
    )
    parser.add_argument(
        "--by", metavar="PARAMETER", help="draw the members apart for each value of this parameter"
    )
    parser.add_argument(
        "--log", action="store_true", help="draw series on a logarithmic scale, as suits flows"
    )
    add_where(parser)
    add_spread(parser)


def execute(arguments: argparse.Namespace) -> int:
    place = read_store(arguments)
    file = Path(arguments.output or f"{Path(place.name).stem}.png").expanduser()
    kind = file.suffix.lower().removeprefix(".")
    if kind not in _KINDS:
        raise InputError(f"{file} names no kind of picture. End it in .png, .svg or .pdf.")
    names = split_names(*arguments.variables)
    chosen = {"where": read_where(arguments), "by": arguments.by}
    if arguments.with_error and arguments.exceeds is None:
        arguments.quantiles = arguments.quantiles or "0.05,0.5,0.95"
    if arguments.quantiles is None and arguments.exceeds is None:
        figure = _draw_members(place, StoreSample(place, **chosen), names, is_log=arguments.log)
    else:
        levels = {
            "quantiles": arguments.quantiles,
            "exceeds": arguments.exceeds,
            "with_error": arguments.with_error,
        }
        figure = draw_spread(
            Spread(place, names, **levels, **chosen), arguments.by, is_log=arguments.log
        )
    picture = render(figure, kind, dpi=130)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture)
    except OSError as error:
        raise InputError(f"{file} cannot be written ({error.strerror}). Choose another.") from None
    print(file)
    return 0


def _draw_members(place: Place, sample: StoreSample, names: list[str], *, is_log: bool) -> "Figure":
    arrays = [n for n in names if n in varied_arrays(sample.catalog) and n not in sample.drawable]
    if not arrays or not len(sample.members):
        return draw_ensemble(sample, names, is_log=is_log)
    if len(arrays) < len(names) or len(sample.groups) > 1:
        raise InputError(
            f"'{arrays[0]}' is an array parameter, and those get a picture of their own.",
            remedy="Leave out the outputs and --by, and choose members with --where.",
        )
    return draw_fields(place, sample.catalog, arrays, sample.members)
