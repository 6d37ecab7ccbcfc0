"""Predictions for rows with blank numbers.

A model sees a blank as its column's mean. The value that it hides would move the row's predictors, and that move is
taken as Gaussian, with a covariance that each family works out. A blank in a column that had none in training is then
integrated out. Where training had blanks, their indicator has already learned the mean over what they hide. So there
the predictors are also shifted until the expected value is what it was, and only the error bars change.
"""

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from bayesml.data.blanks import Blanks, Incomplete
from bayesml.data.table import Rows, take_rows
from bayesml.distributions import Bernoulli, Categorical, NegativeBinomial, Normal, Poisson
from bayesml.distributions.families import Family
from bayesml.numerics.arrays import Array
from bayesml.numerics.padding import padded_size
from bayesml.posterior.latent import (
    SOFTMAX_NODES,
    LatentGaussian,
    LogNormalRate,
    NormalMixture,
    predictors_of,
    shifted_by,
    symmetric_root,
)
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture
from bayesml.posterior.representation import BLOCK, Block, Representation

ROW_NODES = 128  # about the most components that a row with one predictor is given here
MATCHED, MAX_STEPS = 1e-11, 50  # the error in a log probability at which Newton's method stops.
RIDGE = 1e-9  # keeps a step defined where a class has the same probability under every component

type Predict = Callable[[Rows], Iterator[Block]]  # a representation's own prediction, for rows that have no blanks


class Scatter(NamedTuple):
    """How the values that blanks hide would move each row's predictors."""

    mean: np.ndarray  # (rows, predictors)
    covariance: np.ndarray  # (rows, predictors, predictors)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlankBars(abc.ABC):
    """What blanks do to a representation's predictions."""

    # The share of the fitted noise's variance, or of the dispersion, that is not the scatter of training's own blanks.
    noise_share: float = 1.0
    excess: np.ndarray | None = None  # for each indicator, the variance that its rows showed beyond their scatter
    is_for_mean: bool = False  # whether the work that changes only the error bars is spared

    @abc.abstractmethod
    def scatter(self, fitted: Representation, X: Incomplete) -> Scatter:
        """The moves of these rows' predictors, if the `cells` of `X` took the values that their columns take."""

    @functools.cached_property
    def for_mean(self) -> BlankBars:
        return replace(self, noise_share=1.0, is_for_mean=True)

    def predict(self, fitted: Representation, X: Rows, predict: Predict) -> Iterator[Block]:
        """The representation's blocks, with the blanks integrated out."""
        for block, move in self._blocks(fitted, X, predict):
            yield replace(block, mixture=_scattered(block.mixture, move)) if move else block

    def simulate(
        self, fitted: Representation, X: Rows, predict: Predict, simulate: Predict, rng: np.random.Generator
    ) -> Iterator[Block]:
        """The same distribution by draws. Each row hides its own values. Any `copies` must come in one block."""
        if not isinstance(X, Incomplete):
            yield from map(self._quieter, simulate(X))
            return
        n_predictors = _count_predictors(fitted)
        means, roots = np.zeros((X.shape[0], n_predictors)), np.zeros((X.shape[0], n_predictors, n_predictors))
        for block, move in self._blocks(fitted, X, predict):
            if move:
                means[block.rows], roots[block.rows] = move.mean, symmetric_root(move.covariance)
        for block in map(self._quieter, simulate(X.rows)):
            assert isinstance(block.mixture, EqualMixture)
            root, count = roots[block.rows], _count_components(block.mixture)
            normals = np.tile(rng.standard_normal((count, len(root) // X.copies, n_predictors)), (1, X.copies, 1))
            yield replace(block, mixture=shifted_by(block.mixture, means[block.rows] + _times(root, normals)))

    def _blocks(self, fitted: Representation, X: Rows, predict: Predict) -> Iterator[tuple[Block, Scatter | None]]:
        """The blocks of the filled rows, each with the move of its predictors, or None if they stay."""
        if not isinstance(X, Incomplete):
            yield from ((self._quieter(block), None) for block in predict(X))
            return
        n_rows, n_predictors = X.shape[0], _count_predictors(fitted)
        size = padded_size(n_rows, BLOCK // (ROW_NODES if n_predictors == 1 else SOFTMAX_NODES * n_predictors))
        blanks, is_new = fitted.context.schema.blanks, np.ones(X.cells.shape[1], bool)
        assert blanks is not None
        is_new[blanks.indicated] = False
        for start in range(0, n_rows, size):
            part = X if size >= n_rows else take_rows(X, slice(start, start + size))
            first_met = Incomplete(part.rows, _in_columns(part.cells, is_new))
            new = self.scatter(fitted, first_met) if first_met.cells.nnz else None
            is_shifted = not self.is_for_mean and part.cells.nnz > first_met.cells.nnz
            whole = self._whole_covariance(fitted, blanks, part) if is_shifted else None
            for block in map(self._quieter, predict(part.rows)):
                rows = np.arange(part.shape[0])[block.rows]
                move = new and Scatter(new.mean[rows], new.covariance[rows])
                if whole is not None:
                    move = _keeping_mean(block.mixture, move, whole[rows])
                yield replace(block, rows=start + rows), move

    def _whole_covariance(self, fitted: Representation, blanks: Blanks, X: Incomplete) -> np.ndarray:
        """The covariance that all of each row's blanks add, with what training's own blanks showed."""
        covariance = self.scatter(fitted, X).covariance
        if self.excess is not None:
            covariance = covariance + (X.cells[:, blanks.indicated] @ self.excess)[:, None, None]
        return covariance * _inflation(blanks, X.cells)

    def _quieter(self, block: Block) -> Block:
        return block if self.noise_share == 1 else replace(block, mixture=_with_less(block.mixture, self.noise_share))


def _count_predictors(fitted: Representation) -> int:
    classes = fitted.context.classes
    return len(classes) if classes is not None and len(classes) > 2 else 1


def _count_components(mixture: EqualMixture) -> int:
    return len(predictors_of(mixture))


def _in_columns(cells: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    """The entries of some of the columns."""
    kept = is_kept[cells.indices]
    if kept.all():
        return cells
    return sp.csr_array((cells.data[kept], cells.indices[kept], np.append(0, kept.cumsum())[cells.indptr]), cells.shape)


def _inflation(blanks: Blanks, cells: sp.csr_array) -> np.ndarray:
    """The factor 1 + 1 / n of each row's covariance, as for a new value about the mean of n others.

    An indicator learned its mean from the n training rows that it marks, whose scatter the fit took for less than it
    is. A row with several blanks counts its rarest.
    """
    inverse_counts, indicated = np.zeros(cells.shape[1]), blanks.indicated
    inverse_counts[indicated] = 1 / np.maximum(blanks.weight - blanks.observed.weight[indicated], 1)
    factors = np.ones(cells.shape[0])
    rows = np.repeat(np.arange(len(factors)), np.diff(cells.indptr))
    np.maximum.at(factors, rows, 1 + inverse_counts[cells.indices])
    return factors[:, None, None]


def _times(roots: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Each row's root times its normal values, which are (draws, rows or 1, predictors)."""
    return np.einsum("ikl,dil->dik", roots, normals, optimize=True)


def _with_less(mixture: PredictiveMixture, share: float) -> PredictiveMixture:
    """The mixture with this share of its noise's variance, or of its dispersion."""
    if isinstance(mixture, NormalMixture):
        return replace(mixture, noise=mixture.noise * share**0.5)
    if isinstance(mixture, LogNormalRate):
        return replace(mixture, dispersion=mixture.dispersion * share)
    assert isinstance(mixture, EqualMixture)
    if isinstance(mixture.stacked, Normal):
        return eqx.tree_at(lambda each: each.stacked.scale, mixture, replace_fn=lambda scale: scale * share**0.5)
    return eqx.tree_at(lambda each: each.stacked.concentration, mixture, replace_fn=lambda value: value / share)


def _scattered(mixture: PredictiveMixture, move: Scatter) -> PredictiveMixture:
    """The mixture with a Gaussian added to each row's predictors."""
    if isinstance(mixture, EqualMixture) and _count_components(mixture) == 1:
        mixture = _ready_to_spread(mixture)
    variance = move.covariance[:, 0, 0]
    if isinstance(mixture, NormalMixture):
        return replace(mixture, loc=mixture.loc + move.mean[:, 0], mean_spread=mixture.mean_spread + variance)
    if isinstance(mixture, LatentGaussian):
        return replace(mixture, loc=mixture.loc + move.mean[:, 0], sd=np.sqrt(mixture.sd**2 + variance))
    assert isinstance(mixture, EqualMixture)
    predictors = np.asarray(predictors_of(mixture))
    normals = _lattice_normals(len(predictors), move.mean.shape[1])
    # A single predictor takes the points in order of its size, so that the pairs are evenly spread too.
    paired = normals[predictors.argsort(0).argsort(0)] if predictors.ndim == 2 else normals[:, None]
    return shifted_by(mixture, move.mean + _times(symmetric_root(move.covariance), paired))


def _ready_to_spread(point: EqualMixture) -> PredictiveMixture:
    """A point estimate's prediction, in a form whose predictors can be given a variance."""
    likelihood, predictors, zeros = point.stacked, np.asarray(predictors_of(point)), np.zeros(point.shape)
    if isinstance(likelihood, Categorical):
        return EqualMixture(Categorical(logits=np.repeat(predictors, SOFTMAX_NODES, 0)), point.shape)
    if isinstance(likelihood, Bernoulli):
        return LatentGaussian(Family.BERNOULLI, predictors[0], zeros)
    if isinstance(likelihood, Normal):
        return NormalMixture(predictors, zeros[None], np.asarray(likelihood.scale), np.zeros(1))
    if isinstance(likelihood, NegativeBinomial):
        return LogNormalRate(
            Family.NEGATIVE_BINOMIAL, predictors[0], zeros, 1 / np.asarray(likelihood.concentration)[0]
        )
    return LogNormalRate(Family.POISSON, predictors[0], zeros, np.zeros(()))


@functools.lru_cache
def _lattice_normals(count: int, size: int) -> np.ndarray:
    """Evenly spread standard normal points: the quantiles, in the order of the multiples of a prime's square root."""
    quantiles = ndtri((np.arange(count) + 0.5) / count)
    primes = (n for n in itertools.count(2) if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
    places = np.outer(np.arange(count) + 0.5, np.sqrt(list(itertools.islice(primes, size)))) % 1
    return (quantiles / quantiles.std())[places.argsort(0).argsort(0)]


def _keeping_mean(mixture: PredictiveMixture, move: Scatter | None, covariance: np.ndarray) -> Scatter:
    """A move with a wider covariance, which gives each row the expected value that `move` does."""
    wider = Scatter(move.mean if move else np.zeros(covariance.shape[:2]), covariance)
    likelihood = mixture.stacked if isinstance(mixture, EqualMixture) else None
    if isinstance(mixture, NormalMixture) or isinstance(likelihood, Normal):
        return wider
    if isinstance(mixture, LogNormalRate) or isinstance(likelihood, Poisson | NegativeBinomial):
        added = covariance - (move.covariance if move else 0)
        return wider._replace(mean=wider.mean - added[:, 0] / 2)  # a log-normal's mean is exp(m + v / 2)
    reach = 1 + np.sqrt(np.einsum("ikk->i", covariance))
    shift = _matching_shift(_scattered(mixture, wider), _scattered(mixture, move) if move else mixture, reach)
    return wider._replace(mean=wider.mean + np.asarray(shift))


@jax.jit
def _matching_shift(mixture: PredictiveMixture, target: PredictiveMixture, reach: Array) -> jax.Array:
    """The shift of each row's logits that gives the classes the target's probabilities. No step goes beyond `reach`."""
    wanted = _log_probabilities(target)[0]
    n_classes = wanted.shape[1]

    def step(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        shift, _, count = state
        found, jacobian = _log_probabilities(shifted_by(mixture, shift))
        # The Jacobian is blind to a shift of all classes. Adding a constant to it fixes that direction.
        change = jnp.linalg.solve(jacobian + 1 + RIDGE * jnp.eye(n_classes), (wanted - found)[..., None])[..., 0]
        change = change[:, 1:] - change[:, :1] if n_classes == 2 else change - change.mean(1, keepdims=True)
        change /= jnp.maximum(jnp.abs(change).max(1) / reach, 1)[:, None]
        return shift + change, jnp.abs(wanted - found).max(), count + 1

    start = jnp.zeros((len(wanted), 1 if n_classes == 2 else n_classes)), jnp.array(jnp.inf), jnp.array(0)
    return jax.lax.while_loop(lambda state: (state[1] > MATCHED) & (state[2] < MAX_STEPS), step, start)[0]


def _log_probabilities(mixture: PredictiveMixture) -> tuple[jax.Array, jax.Array]:
    """Each row's log probability of each class, and its Jacobian in a shift of the logits."""
    stacked, log_weights = mixture.components()
    assert isinstance(stacked, Bernoulli | Categorical)
    logits = jnp.asarray(stacked.logits)
    logs = jax.nn.log_softmax(jnp.stack([0 * logits, logits], -1) if isinstance(stacked, Bernoulli) else logits)
    joint = logs + jax.nn.log_softmax(log_weights.reshape(len(logs), -1, 1), 0)
    jacobian = jnp.eye(logs.shape[-1]) - jnp.einsum("cik,cil->ikl", jax.nn.softmax(joint, 0), jnp.exp(logs))
    return jax.nn.logsumexp(joint, 0), jacobian
