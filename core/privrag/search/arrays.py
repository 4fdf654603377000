"""The kinds of array that searches pass around."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from privrag.inputs import Floats as Floats

Rows: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
