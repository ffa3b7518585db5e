"""Reasons to doubt a finished sample, in plain words."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from prefect_ensemble.methods.smc import Sampler

_MEMBERS_PER_PARAMETER = 10
_FAR_DEVIATIONS = 5


def distinct_particles(sampler: Sampler) -> int:
    return len(np.unique(sampler.points, axis=0))


def doubts(sampler: Sampler, names: Sequence[str]) -> Iterator[str]:
    count, distinct = len(sampler.points), distinct_particles(sampler)
    fewest = min(stage.effective_members for stage in sampler.stages)
    if distinct < count / 2:
        yield (
            f"The sample has collapsed: only {distinct:,} of its {count:,} members differ. Do not "
            "trust its intervals. Raise members; if the model is noisy, widen the errors."
        )
    elif fewest < _MEMBERS_PER_PARAMETER * len(names):
        yield (
            f"The sample collapsed to {fewest:.0f} effective members on the way, so it may have "
            "lost part of the posterior. Raise members, or narrow the priors to where the model "
            "can give the observations."
        )
    if stuck := [stage for stage in sampler.stages if not stage.has_mixed]:
        yield (
            f"The members hardly moved in {len(stuck)} of {len(sampler.stages)} stages, as happens "
            "with separate peaks, thin ridges or a noisy model. The intervals and the evidence may "
            "be wrong: compare with another seed."
        )
    middles = np.abs(ndtri(np.median(sampler.points, axis=0)))
    for name in np.array(names)[middles > _FAR_DEVIATIONS]:
        yield (
            f"The observations push '{name}' to the very edge of its prior, where the sampler "
            "ends. Widen that prior, or check the model and the units."
        )
