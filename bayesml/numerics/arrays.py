"""The types of arrays.

Code that runs on the host says `np.ndarray`, and code that JAX traces says `jax.Array`. The unions here are for the
formulas and records that serve both.
"""

import jax
import numpy as np
import scipy.sparse as sp

type Array = np.ndarray | jax.Array
type ArrayLike = float | np.ndarray | jax.Array
type Matrix = np.ndarray | sp.csr_array
