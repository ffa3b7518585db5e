import numpy as np

from prefect_ensemble._compat.numpy import pcg64_memory
from prefect_ensemble.engine.simulation.compiled.seeding import seeded_states
from prefect_ensemble.engine.simulation.streams import generator_for


def test_members_are_seeded_as_numpy_seeds_them():
    keys = np.random.default_rng(0).integers(2**64, size=(2, 20), dtype=np.uint64)
    keys[0, :3], keys[1, 2:5] = [0, 7, 2**32 - 1], [5, 0, 2**32]
    for member, state in enumerate(seeded_states(keys)):
        generator = generator_for(keys[:, [member]])
        assert pcg64_memory(generator.bit_generator)[0].tolist() == state.tolist()
