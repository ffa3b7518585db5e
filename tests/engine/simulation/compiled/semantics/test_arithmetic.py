import numba
import numpy as np

from prefect_ensemble.engine.simulation.compiled.semantics.arithmetic import round_decimal


def test_rounding_is_pythons_at_and_beside_every_kind_of_tie():
    rng, rounded = np.random.default_rng(0), numba.njit(lambda x, n: round_decimal(x, n))
    for digits in range(-22, 26):
        wholes = rng.integers(-(10 ** rng.integers(1, 18, 200)), 1000)
        ties = (wholes + 0.5) * 10.0 ** -min(digits, 5 if digits > 22 else 22)
        for number in np.concatenate([ties, np.nextafter(ties, 0)]).tolist():
            assert repr(rounded(number, digits)) == repr(round(number, digits)), (number, digits)
