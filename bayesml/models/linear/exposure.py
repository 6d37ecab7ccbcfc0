"""Exposure: the time, area or number at risk behind each count. A row's mean is its exposure times its rate."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import as_numbers, cells_of
from bayesml.data.dataset import Dataset
from bayesml.data.features import Features
from bayesml.data.schema import Unseen
from bayesml.data.source import read_source
from bayesml.data.table import Rows, traceable
from bayesml.errors import warn_at_caller
from bayesml.numerics.arrays import Array, Matrix
from bayesml.posterior import Posterior, Predictive
from bayesml.posterior.latent import shifted_by
from bayesml.posterior.representation import Arrays, Block, Representation

PER_UNIT = (
    "The model was fitted with exposure=, and none is given here, so this predicts the count in one unit of exposure. "
    "Pass each row's exposure, or exposure=1 if the rate is what you want."
)


def read_exposure(exposure: Any, n_rows: int, kept: np.ndarray | None = None) -> np.ndarray:
    """The exposure of each row that is `kept`. One number serves for all."""
    values = as_numbers(cells_of(exposure), "exposure").astype(np.float64)
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"exposure must have shape ({n_rows},), one for each row, or be a number; got {values.shape}.")
    values, rows = np.broadcast_to(values, n_rows), np.arange(n_rows) if kept is None else kept
    if len(bad := rows[~((values[rows] > 0) & (values[rows] < np.inf))]):
        raise ValueError(
            f"exposure is {values[bad[0]]:g} in row {bad[0]}, but must be positive and finite. Give it as it is, not "
            "its logarithm, and drop any rows that had none."
        )
    return values[rows]


@dataclass(frozen=True, eq=False)
class SparseLeaf:
    """A sparse matrix inside a pytree, where `take_rows` and `traceable` take every leaf for an array."""

    matrix: Matrix
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def __getitem__(self, rows: np.ndarray | slice) -> SparseLeaf:
        return SparseLeaf(self.matrix[rows])

    def view(self) -> Any:
        return traceable(self.matrix)


class ExposedRows(eqx.Module):
    """What a likelihood sees as `X` in a fit with an exposure."""

    features: Any
    log_exposure: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.features.shape

    def __matmul__(self, coef: Array) -> jax.Array:
        return self.features @ coef


@dataclass(frozen=True, eq=False, kw_only=True)
class ExposedDataset(Dataset):
    """Training rows with their exposures."""

    plain: Dataset
    exposure: np.ndarray

    @cached_property
    def matrix(self) -> Matrix:
        return self.plain.matrix

    @cached_property
    def features(self) -> Features:
        return self.plain.features


def with_exposure(data: Dataset, exposure: Any, sample_weight: Any) -> Dataset:
    """The data with a user's exposure, which like `sample_weight` still has entries for any rows of weight zero."""
    if exposure is None:
        return data
    exposure = read_exposure(exposure, data.n_rows if data.kept is None else len(cells_of(sample_weight)), data.kept)
    X: Any = ExposedRows(SparseLeaf(data.matrix) if sp.issparse(data.X) else data.X, np.log(exposure))
    return ExposedDataset(data.schema, X, data.y, data.weights, None, data.kept, plain=data, exposure=exposure)


def exposure_of(data: Dataset) -> np.ndarray | None:
    return data.exposure if isinstance(data, ExposedDataset) else None


@dataclass(frozen=True, eq=False)
class AtExposure(Representation):
    """A posterior for rates, predicting the counts of rows with these exposures."""

    rates: Representation
    exposure: np.ndarray

    def __post_init__(self) -> None:
        vars(self).update(context=self.rates.context, is_point=self.rates.is_point)

    def estimate(self) -> Arrays:
        return self.rates.estimate()

    def sd(self) -> Arrays:
        return self.rates.sd()

    def quantile(self, probability: float) -> Arrays:
        return self.rates.quantile(probability)

    def draws(self) -> Arrays:
        return self.rates.draws()

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        return self._exposed(self.rates.predict(X, unseen, n_rows))

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        return self._exposed(self.rates.simulate(X, unseen, count, rng, n_rows))

    def _exposed(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            yield dataclasses.replace(block, mixture=shifted_by(block.mixture, np.log(self.exposure[block.rows, None])))


def predictive_at(posterior: Posterior, X: Any, exposure: Any, borrow: bool = False) -> Predictive:
    """The predictive distribution of the counts of these rows, at a user's exposure."""
    predictor = posterior.representation
    if exposure is not None:
        rows = predictor.context.schema.encode(read_source(X))[0]
        assert rows is not None
        predictor = AtExposure(predictor, read_exposure(exposure, rows.shape[0]))
    elif getattr(posterior.model.likelihood, "has_exposure", False):
        warn_at_caller(PER_UNIT, UserWarning)
    return Predictive(predictor, posterior.method, X, borrow)
