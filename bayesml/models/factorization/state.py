"""What the search for a factorization's priors hands on to its MAP fit."""

from dataclasses import dataclass

import numpy as np

from bayesml.posterior.posterior import State


@dataclass(frozen=True, eq=False)
class FactorizationState(State):
    """A starting point: the users' and the items' vectors, laid out as in `sweeps.Factorization`."""

    tables: list[np.ndarray]
