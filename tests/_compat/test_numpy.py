import numpy as np

from prefect_ensemble._compat.numpy import pcg64_memory


def test_the_memory_of_a_generator_is_its_whole_state():
    first, second = np.random.default_rng(1), np.random.default_rng(2)
    first.random(dtype=np.float32)  # leaves half a draw unused
    memories = [pcg64_memory(each.bit_generator) for each in (first, second)]
    for source, target in zip(*memories, strict=True):
        target[:] = source
    assert second.bit_generator.state == first.bit_generator.state
    low, high = memories[0][0][:2].tolist()
    assert high << 64 | low == first.bit_generator.state["state"]["state"]
