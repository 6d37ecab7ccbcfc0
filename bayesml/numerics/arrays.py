"""The types of arrays.

Code that runs on the host says `np.ndarray`, and code that JAX traces says `jax.Array`. The unions here are for the
formulas and records that serve both.
"""

from typing import TypeAlias

import jax
import numpy as np
import scipy.sparse as sp

Array: TypeAlias = np.ndarray | jax.Array
ArrayLike: TypeAlias = float | np.ndarray | jax.Array
Matrix: TypeAlias = np.ndarray | sp.csr_array
