import numpy as np

from prefect_ensemble.methods.pareto import front


def test_the_front_is_what_no_row_beats():
    losses = np.random.default_rng(0).integers(0, 6, (80, 3)).astype(float)
    losses[0] = -1, -1, np.inf
    sound = losses[1:]
    is_beaten = [((sound <= row).all(axis=1) & (sound < row).any(axis=1)).any() for row in sound]
    assert front(losses).tolist() == [False, *np.logical_not(is_beaten)]
