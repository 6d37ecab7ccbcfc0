"""What the choice of a Gaussian process's kernel leaves for the engine."""

from dataclasses import dataclass

from bayesml.models.gaussian_process.uncertainty import Uncertainty
from bayesml.posterior.posterior import State


@dataclass(frozen=True)
class ProcessState(State):
    """How many of the training rows chose the kernel and the noise, and how sure they left them."""

    random_rows: int
    neighbouring_rows: int  # more rows, in blocks of neighbours
    uncertainty: Uncertainty
