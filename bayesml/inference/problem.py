"""What an engine is given, and how a likelihood offers engines of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.inference.methods import Method
from bayesml.model import Model
from bayesml.parameters import Layout
from bayesml.posterior import Posterior
from bayesml.posterior.posterior import State
from bayesml.posterior.representation import Context, Tally


@dataclass(frozen=True, eq=False)
class Problem:
    """A model, its data and a method. `state` is what learning the prior, or earlier batches, left to go on from."""

    model: Model
    data: Dataset
    method: Method
    seed: int
    state: State | None = None
    tally: Tally | None = None  # of these rows and any earlier batches

    def state_as[S: State](self, kind: type[S]) -> S | None:
        """The state, if it is of the family that asks."""
        return self.state if isinstance(self.state, kind) else None

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model.prior, self.data.axes)

    def context(self, layout: Layout, by_row: bool = True) -> Context:
        """What the posterior must keep of this problem, in order to predict."""
        y_row_shape = () if self.data.y is None else self.data.y.shape[1:]
        schema, classes = self.data.schema, self.data.classes
        return Context(schema, classes, y_row_shape, self.seed, by_row, self.model, layout, self.tally)


Engine = Callable[[Problem], Posterior]


@runtime_checkable
class OffersEngines(Protocol):
    """A likelihood whose form allows a faster answer than the engines for any model give.

    If its engines for point estimates obey `solver=`, it lists the choices in an attribute `solvers`.
    """

    def engine_for(self, problem: Problem) -> Engine | None:
        """An engine for this method, or None unless it recognises every entry of `problem.model.prior`."""


@runtime_checkable
class LearnsSchema(Protocol):
    """A likelihood that says for itself which columns of `X` hold levels."""

    def learn_schema(self, source: Source, rows: np.ndarray | None, /) -> Schema:
        """The schema of these rows of the source, or of all of them."""
