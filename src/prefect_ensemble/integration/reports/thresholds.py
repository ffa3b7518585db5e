"""How likely each series is to pass the `thresholds` among its attributes, such as a flood's."""

import functools

import numpy as np

from prefect_ensemble.analysis.plots.parts import to_png
from prefect_ensemble.analysis.plots.sample import StoreSample
from prefect_ensemble.analysis.plots.spread import draw_spread
from prefect_ensemble.analysis.spread import Spread
from prefect_ensemble.integration.reports.markdown import escape, image, table
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import MemberProgress, OutputReader
from prefect_ensemble.study.observations.matched import Floats, Positions

_MOST_SERIES = 4


def thresholds_report(place: Place, sample: StoreSample, by: str | None) -> str:
    """Empty if no series has any. `sample` is grouped `by` that parameter."""
    outputs = [OutputReader(place, sample.catalog, name) for name in sample.drawable]
    series = [each for each in outputs if each.clock_dim and not each.sizes]
    parts = []
    for output in [each for each in series if "thresholds" in each.array.attributes][:_MOST_SERIES]:
        attributes, members = output.array.attributes, sample.members.tolist()
        spread = Spread(
            place, [output.name], exceeds=attributes["thresholds"], by=by, members=members
        )
        levels, units = spread.thresholds, attributes.get("units", "")
        rows = []
        for group, reach in sample.groups.items():
            peaks = _peaks(output, reach.members)
            # As in the picture, a member without any value is neither above nor below.
            total = np.count_nonzero(~np.isnan(peaks))
            counts = [np.count_nonzero(peaks > level) for level in levels]
            shares = [f"{n / total:.1%} ({n:,} of {total:,})" if total else "none" for n in counts]
            rows.append([group or "all", *shares])
        parts += [
            f"## Probability of high {escape(output.name)}",
            table(["members", *(f"ever above {level:g} {units}" for level in levels)], rows),
            image(to_png(draw_spread(spread, by)), "The probability at each time"),
        ]
    return "\n\n".join(parts)


def _peaks(output: OutputReader, members: Positions) -> Floats:
    windows = output.windows(np.arange(len(output.steps)))

    def of_block(block: MemberProgress) -> Floats:
        strips = (output.floats(block, range(each.start, each.stop)) for each in windows)
        peaks = (np.fmax.reduce(each, axis=1) for each in strips)
        return np.asarray(functools.reduce(np.fmax, peaks))

    return np.concatenate([of_block(block) for block in output.by_block(members)])
