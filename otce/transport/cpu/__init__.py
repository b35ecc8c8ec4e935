"""The compiled CPU back end, for plans that are sparse."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Indices = NDArray[Any]  # of any integer type: Numba indexes fastest with unsigned ones
