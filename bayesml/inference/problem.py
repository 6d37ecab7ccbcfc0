"""What an engine is given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesml.core.dataset import Dataset
from bayesml.inference.methods import Method
from bayesml.model import Model
from bayesml.parameters import Layout
from bayesml.posterior.law import Context


@dataclass(frozen=True, eq=False)
class Problem:
    model: Model
    data: Dataset
    method: Method
    seed: int

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model.prior, self.data.axes)

    def context(self, layout: Layout, by_row: bool = True) -> Context:
        y_row_shape = () if self.data.y is None else self.data.y.shape[1:]
        return Context(self.data.schema, self.data.classes, y_row_shape, self.seed, by_row, self.model, layout)
