"""The ratings with one side's vectors integrated out, and exact draws of those vectors.

Take one user's ratings r, less what the prior's mean predicts, and the items' factors as the rows of V. If the user's
factors have the prior covariance t · D, and the bias has the variance v, then

    r ~ Normal(0, t · VDV' + v · 11' + noise² · I).

The eigenvectors of VDV' turn r into pseudo-ratings whose covariance is a diagonal, t · λ + noise², plus the bias's
rank one. The determinant lemma and the Sherman-Morrison formula then give the density at any t, v and noise in one
pass over them. A user with few ratings has a small matrix, whatever the rank. For one with more ratings than unknowns,
a QR decomposition first leaves as many pseudo-ratings as unknowns, and one more, with the same likelihood.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesml.models.factorization.equations import GATHERED, RatingBlock, Ratings, RatingsById, VectorPrior

type IdGroups = list[tuple[np.ndarray, RatingBlock]]  # some ids, and their ratings

LENGTHS_PER_DOUBLING = 3  # ids are padded to these lengths. A decomposition is cubic, so padding at most doubles it.


def groups_by_length(ratings: Ratings, side: int) -> IdGroups:
    """The ids of one side in groups with nearly as many ratings each, and those ratings."""
    by_id, groups = RatingsById(ratings, side, np.float64), []
    grades = np.ceil(LENGTHS_PER_DOUBLING * np.log2(np.maximum(by_id.lengths, 1)))
    for grade in np.unique(grades):
        ids = np.flatnonzero(grades == grade)
        groups += np.array_split(ids, min(1 + by_id.lengths[ids].sum() // GATHERED, len(ids)))
    return [(ids, by_id.block(ids)) for ids in groups]


class _PseudoRatings(NamedTuple):
    """Those of some ids, each as (ids, pseudo-ratings). Padding is zero throughout, and so has no effect."""

    ids: np.ndarray
    others: np.ndarray  # with a last axis, for the entries of the other side's vectors
    values: np.ndarray
    eigenvalues: np.ndarray


class MarginalRatings:
    """The ratings given the `other` side's vectors, under a `prior` for this side's, of which `rank` are factors.

    The methods take `variances`: that of the noise, and the multiples of the prior's for the factors and for the bias.
    """

    def __init__(self, groups: IdGroups, other: np.ndarray, prior: VectorPrior, rank: int) -> None:
        self._mean, is_factor = prior.mean.copy(), np.arange(len(prior.mean)) < rank
        self._factor_variance, self._bias_sd = prior.variance * is_factor, np.sqrt(prior.variance) * ~is_factor
        self._groups = [self._turned(ids, block, other) for ids, block in groups]
        self._values = np.concatenate([group.values.ravel() for group in self._groups])
        self._eigenvalues = np.concatenate([group.eigenvalues.ravel() for group in self._groups])
        self._loadings = np.concatenate([(group.others @ self._bias_sd).ravel() for group in self._groups])
        lengths = np.concatenate([np.full(len(group.ids), group.values.shape[1]) for group in self._groups])
        self._starts = np.cumsum(lengths) - lengths

    def _turned(self, ids: np.ndarray, block: RatingBlock, other: np.ndarray) -> _PseudoRatings:
        others = other.take(block.others.reshape(len(ids), -1), 0).astype(float)
        rows = np.concatenate([others, (block.values.reshape(len(ids), -1) - others @ self._mean)[..., None]], -1)
        if block.weights is not None:
            rows *= np.sqrt(block.weights).reshape(len(ids), -1, 1)
        if rows.shape[1] > rows.shape[2]:
            rows = np.linalg.qr(rows, "r")
        eigenvalues, axes = np.linalg.eigh(rows[..., :-1] * self._factor_variance @ rows[..., :-1].mT)
        rows = axes.mT @ rows
        return _PseudoRatings(ids, rows[..., :-1], rows[..., -1], np.maximum(eigenvalues, 0))

    @property
    def explained(self) -> np.ndarray:
        """The sums of squares that the factors and the bias are expected to add to the ratings, under the prior."""
        return np.array([self._eigenvalues.sum(), np.sum(self._loadings**2)])

    def _of_biases(self, precisions: np.ndarray, multiple: float) -> tuple[np.ndarray, np.ndarray]:
        """The conditional mean and variance of each id's bias, in units of `_bias_sd`, with its factors unknown."""
        weighted = precisions * self._loadings
        variance = 1 / (1 / multiple + np.add.reduceat(weighted * self._loadings, self._starts))
        return variance * np.add.reduceat(weighted * self._values, self._starts), variance

    def deviance(self, variances: np.ndarray) -> float:
        """What takes the place of squares / noise² in minus twice the log density, with the vectors integrated out."""
        noise, factors, bias = variances
        precisions = 1 / (noise + factors * self._eigenvalues)
        mean, variance = self._of_biases(precisions, bias)
        of_factors = np.sum(precisions * self._values**2 - np.log(noise * precisions))
        return float(of_factors - np.sum(mean**2 / variance + np.log(variance / bias)))

    def draw(
        self, variances: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Groups of ids, with a draw of their vectors, and the Gram matrix of each entry's term and the residual.

        The bias is drawn first. Then, by Matheron's rule, a draw of the factors from their prior is corrected by
        regression on what it leaves of the ratings and of a simulated noise.
        """
        noise, factors, bias = variances
        mean, variance = self._of_biases(1 / (noise + factors * self._eigenvalues), bias)
        ends = np.cumsum([len(group.ids) for group in self._groups])
        factor_variance = factors * self._factor_variance
        for group, biases in zip(self._groups, np.split(rng.normal(mean, np.sqrt(variance)), ends), strict=False):
            deviations = np.sqrt(factor_variance) * rng.standard_normal((len(biases), len(self._mean)), np.float32)
            deviations += biases[:, None] * self._bias_sd
            left = rng.normal(group.values - np.matvec(group.others, deviations), np.sqrt(noise))
            deviations += factor_variance * np.vecmat(left / (noise + factors * group.eigenvalues), group.others)
            terms = (group.others * deviations[:, None]).reshape(-1, len(self._mean))
            rows = np.column_stack([terms, group.values.ravel() - terms.sum(1)])
            yield group.ids, self._mean + deviations, rows.T @ rows
