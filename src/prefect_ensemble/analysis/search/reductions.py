"""One number for each member, from all the snapshots of an output."""

from typing import Any

import numpy as np

from prefect_ensemble.store.reader import MemberProgress, OutputReader
from prefect_ensemble.study.observations.matched import Floats, Positions


def reduce_output(output: OutputReader, how: str, members: Positions) -> Floats:
    """Over the snapshots of each whole member. NaN within a field is passed over."""
    blocks = output.by_block(members)
    return np.concatenate([_reduce_block(output, how, block) for block in blocks])


def reduce_snapshots(
    output: OutputReader, how: str, snapshots: Positions, members: Positions
) -> Floats:
    """By member and snapshot, over the output's own dimensions."""
    reduce: Any = {"sum": np.nansum, "min": np.nanmin, "max": np.nanmax}.get(how, np.nanmean)

    def of_part(block: MemberProgress, some: Positions) -> Floats:
        values = output.at_snapshots(block, some).reshape(len(block), len(some), -1)
        reduced, present = np.full(values.shape[:2], np.nan), ~np.isnan(values).all(axis=2)
        reduced[present] = reduce(values[present], axis=1)
        return reduced

    windows = [snapshots[window] for window in output.windows(snapshots)]
    return np.block([[of_part(b, some) for some in windows] for b in output.by_block(members)])


@np.errstate(invalid="ignore")
def _reduce_block(output: OutputReader, how: str, block: MemberProgress) -> Floats:
    valid = output.snapshots_reached(block) * block.has_end
    snapshots = np.unique(valid[valid > 0] - 1) if how == "last" else np.arange(valid.max())
    sums, counts = np.zeros((2, len(block)))
    lowest, highest = np.full((2, len(block)), np.nan)
    for window in output.windows(snapshots):
        some = snapshots[window]
        values = output.at_snapshots(block, some)
        if how == "last" and "time" in output.sizes:
            values = _at_own_end(output, values)
        values = values.reshape(len(block), len(some), -1)
        is_due = some == valid[:, None] - 1 if how == "last" else some < valid[:, None]
        values[~is_due] = np.nan
        # A snapshot with no number at all means that the model broke down.
        sums[(np.isnan(values).all(axis=2) & is_due).any(axis=1)] = np.nan
        sums += np.nansum(values, axis=(1, 2))
        counts += (~np.isnan(values)).sum(axis=(1, 2))
        lowest = np.fmin(lowest, np.fmin.reduce(values, axis=(1, 2)))
        highest = np.fmax(highest, np.fmax.reduce(values, axis=(1, 2)))
    means = sums / counts
    reduced = {"last": means, "mean": means, "sum": sums, "min": lowest, "max": highest}[how]
    return np.where(np.isnan(means), np.nan, reduced)


def _at_own_end(output: OutputReader, values: Floats) -> Floats:
    """A model that does not step returns its times as a dimension of its one snapshot."""
    series = np.moveaxis(values, 2 + list(output.sizes).index("time"), 2)
    series = series.reshape(*series.shape[:3], -1)
    if not output.lengths:
        return series[:, :, -1]
    padding = np.isnan(series[:, :, ::-1]).all(axis=3).argmin(axis=2)
    return np.take_along_axis(series, -1 - padding[:, :, None, None], axis=2)
