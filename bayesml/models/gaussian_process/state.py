"""What the choice of a Gaussian process's kernel leaves for the engine to report."""

from dataclasses import dataclass

from bayesml.posterior.posterior import State


@dataclass(frozen=True)
class ProcessState(State):
    """A record that the kernel was learned from only some of the training rows."""

    evidence_rows: int
