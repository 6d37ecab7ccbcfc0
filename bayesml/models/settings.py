"""Arguments that several estimators share."""

import numbers
from typing import Any

import numpy as np

from bayesml.distributions import Distribution, Gamma

NOISE_SHAPE = 0.5  # of the default Gamma prior. A shape under 1 spreads it over many orders of magnitude.


def is_auto(value: Any, name: str, otherwise: Any = Distribution) -> bool:
    """Whether an argument is "auto". It raises unless it is that or of the type `otherwise`."""
    if isinstance(value, str) and value == "auto":
        return True
    if not isinstance(value, otherwise):
        raise ValueError(
            f'{name} must be "auto" or a distribution, such as bm.Normal(0, 1) or bm.HalfNormal(1); got {value!r}.'
        )
    return False


def read_noise(noise: Any, unit: float) -> Distribution | float:
    """A known standard deviation, or a prior for it. `unit` is the spread of `y`."""
    if is_auto(noise, "noise", Distribution | numbers.Real):
        return Gamma(NOISE_SHAPE, NOISE_SHAPE / unit)  # wide on the log scale below `unit`, and falling quickly above
    if not isinstance(noise, Distribution):
        if not 0 < noise < np.inf:
            raise ValueError(f"noise is a standard deviation, so it must be positive; got {noise!r}.")
        return float(noise)
    if not np.all(np.asarray(noise.support.bounds[0]) >= 0):
        raise ValueError(f"The prior for noise must be on positive numbers, such as bm.HalfNormal(1); got {noise!r}.")
    return noise
