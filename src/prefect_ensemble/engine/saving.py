"""What checkpoints refer to by its module and name. Neither may ever change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def view_of(base: NDArray[Any], offset: int, shape: Any, strides: Any, dtype: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, base, offset, strides)
