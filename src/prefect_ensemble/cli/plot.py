"""`prefect-ensemble plot`"""

import argparse
from pathlib import Path

from prefect_ensemble.analysis.plots.ensemble import MOST_PANELS, draw_ensemble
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
        help=f"the outputs to draw (default: the first {MOST_PANELS})",
    )
    parser.add_argument(
        "--by", metavar="PARAMETER", help="draw the members apart for each value of this parameter"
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
    if arguments.quantiles is None and arguments.exceeds is None:
        figure = draw_ensemble(StoreSample(place, **chosen), names)
    else:
        levels = {"quantiles": arguments.quantiles, "exceeds": arguments.exceeds}
        figure = draw_spread(Spread(place, names, **levels, **chosen), arguments.by)
    picture = render(figure, kind, dpi=130)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture)
    except OSError as error:
        raise InputError(f"{file} cannot be written ({error.strerror}). Choose another.") from None
    print(file)
    return 0
