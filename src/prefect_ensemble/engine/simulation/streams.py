"""Random numbers that belong to a member, whichever worker or companions it has."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefect_ensemble.io.digests import mix
from prefect_ensemble.study.identity import Keys, keys_of

GOLDEN = 0x9E3779B97F4A7C15
INCREMENT = GOLDEN
"""Of every generator that follows a path. It must be odd."""
# The distributions that draw one number at a time, by how many arguments come before `size`.
_ARGUMENTS = {
    name: count
    for count, names in enumerate(
        [
            "standard_cauchy standard_exponential",
            "chisquare geometric logseries pareto poisson power rayleigh standard_gamma "
            "standard_t weibull zipf",
            "beta binomial f gamma gumbel integers laplace logistic negative_binomial "
            "vonmises wald",
            "hypergeometric triangular",
        ]
    )
    for name in names.split()
}
Size = int | tuple[int, ...] | None
Draws = NDArray[np.float64]


class Noise(NamedTuple):
    """What tells a member's random numbers from those of others, besides the seed."""

    is_common: bool = False
    """Whether scenarios share them."""
    ensemble_names: Collection[str] = ()
    """The parameters that name the members of a posterior or a filter, which are no scenarios."""
    era: str = ""
    """Sets a study apart from the one that it starts from, and from that of another date."""
    follows_arrays: bool = False
    """Whether the array parameters that vary count, as the scalar ones do."""

    def keys(self, seed: int, labels: Mapping[str, NDArray[Any]], count: int) -> Keys:
        own = {"replicate", *self.ensemble_names} if self.is_common else labels
        # No parameter can have these names, unlike `seed`.
        shared = {"the seed": seed} | ({"the era": self.era} if self.era else {})
        columns = {name: labels[name] for name in own if name in labels}
        return keys_of(columns | {k: np.array([v]) for k, v in shared.items()}, count)


def generator_for(keys: Keys) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(keys[:, 0].tolist()))


def state_for(keys: Keys) -> dict[str, Any]:
    """Give a generator's state that is these very bits, which is far quicker than seeding it."""
    low, high = keys[:, 0].tolist()
    words = {"state": high << 64 | low, "inc": INCREMENT}
    return {"bit_generator": "PCG64", "state": words, "has_uint32": 0, "uinteger": 0}


def uniform(seeds: NDArray[np.uint64], count: int) -> Draws:
    """Give `count` numbers between 0 and 1 for each seed, along a further axis."""
    bits = mix(seeds[..., None] + np.arange(count, dtype=np.uint64) * GOLDEN)
    return ((bits >> 12) + 0.5) * 2.0**-52


def rng_state(rng: Any) -> Any:
    """None where there is nothing to save."""
    if not isinstance(rng, np.random.Generator):
        return None
    seeds: Any = rng.bit_generator.seed_seq
    return rng.bit_generator.state, seeds.n_children_spawned


def restore_rng(rng: np.random.Generator, state: Any) -> None:
    """In place, as the model may have kept the generator that `initialize` was given."""
    seeds: Any = rng.bit_generator.seed_seq
    rng.bit_generator.state, spawned = state
    seeds.spawn(max(spawned - seeds.n_children_spawned, 0))


class MemberStreams:
    """`ctx.rng` in a vectorized model: a Generator's distributions, with the member axis first.

    A draw is a hash of the member's key, the step, the number of the call within that step and the
    draw's place in the call. So there is no generator to make for each member and no state between
    steps, and a draw that only a companion needed does not shift the draws of later steps.
    """

    def __init__(self, keys: Keys, step: Callable[[], int]) -> None:
        self._keys, self._step = keys, step
        self._last_step = self._calls = 0
        self._inverts = False

    def reseed(self, keys: Keys) -> None:
        """Follow a path. No stored member has its bits, so counts are drawn the quick way."""
        self._keys, self._inverts = keys, True

    def random(self, size: Size = None) -> Draws:
        shape = self._shape(size)
        return uniform(self._next_call() ^ self._keys[1], math.prod(shape[1:])).reshape(shape)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Draws:
        return self._scaled(self.random, low, np.subtract(high, low), size)

    def standard_normal(self, size: Size = None) -> Draws:
        from scipy.special import ndtri

        return ndtri(self.random(size))

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Draws:
        return self._scaled(self.standard_normal, loc, _not_negative(scale), size)

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Draws:
        return np.exp(self.normal(mean, sigma, size))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Draws:
        return self._scaled(
            lambda shape: -np.log(self.random(shape)), 0, _not_negative(scale), size
        )

    def __getattr__(self, name: str) -> Callable[..., NDArray[Any]]:
        if name not in _ARGUMENTS:
            raise AttributeError(
                f"In a vectorized model ctx.rng has no '{name}'. Use a distribution that draws one "
                "number at a time, such as random, normal, integers or binomial."
            )

        def draw(*values: Any, size: Size = None, **named: Any) -> NDArray[Any]:
            if len(values) > _ARGUMENTS[name]:
                values, size = values[: _ARGUMENTS[name]], values[_ARGUMENTS[name]]
            options = {key: named.pop(key) for key in ("dtype", "endpoint") if key in named}
            shape = self._shape(size, *values, *named.values())
            if self._inverts and name in ("binomial", "poisson"):
                from prefect_ensemble.engine.simulation import counts

                return np.asarray(getattr(counts, name)(self.random(shape), *values, **named))
            given = [np.broadcast_to(value, shape) for value in (*values, *named.values())]
            bits = np.random.Philox(0)
            state: Any = bits.state
            method, draws = getattr(np.random.Generator(bits), name), []
            for key, *own in zip(
                np.stack([self._next_call(), self._keys[1]], 1), *given, strict=True
            ):
                state["state"]["key"] = key
                bits.state = state
                by_name = dict(zip(named, own[len(values) :], strict=True))
                draws.append(
                    method(*own[: len(values)], size=shape[1:] or None, **by_name, **options)
                )
            return np.array(draws)

        return draw

    def _scaled(self, draw: Callable[[Size], Draws], shift: Any, scale: Any, size: Size) -> Draws:
        return np.asarray(shift + scale * draw(self._shape(size, shift, scale)))

    def _next_call(self) -> NDArray[np.uint64]:
        step = self._step()
        self._last_step, self._calls = step, (self._calls if step == self._last_step else 0) + 1
        return mix(self._keys[0] + np.uint64(((step << 32) + self._calls) * GOLDEN % 2**64))

    def _shape(self, size: Size, *arguments: ArrayLike) -> tuple[int, ...]:
        count = self._keys.shape[1]
        if size is None:
            shape = np.broadcast_shapes(*map(np.shape, arguments)) or (count,)
        else:
            shape = tuple(np.atleast_1d(size).tolist())
        if shape[:1] != (count,):
            raise ValueError(
                f"In a vectorized model a draw has the member axis first, so its shape starts with "
                f"{count}, unlike {shape}. Leave size out, or take it from a parameter or a state."
            )
        return shape


def _not_negative(scale: ArrayLike) -> NDArray[Any]:
    values = np.asarray(scale)
    if (values < 0).any():
        raise ValueError("scale < 0")
    return values
