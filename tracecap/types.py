"""Type names that the whole package shares."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

Verdict = Literal["consistent", "violation", "inconclusive"]
