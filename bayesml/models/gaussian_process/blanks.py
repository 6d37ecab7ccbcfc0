"""Blank numbers in a Gaussian process, whose mean function is tried at values that they may hide."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_expit

from bayesml.data.blanks import Incomplete
from bayesml.data.filling import FilledDataset
from bayesml.data.table import take_rows
from bayesml.kernels.tiles import dense_rows, typical_lengths
from bayesml.models.gaussian_process.posterior import ProcessPosterior
from bayesml.posterior.blanks import BlankBars, Scatter
from bayesml.posterior.representation import BLOCK, Representation

DONORS = 64  # each costs a prediction of the mean. As quantiles they follow a column's cdf to within 1 / 128
MIDDLES = (np.arange(DONORS) + 0.5) / DONORS


@dataclass(frozen=True, eq=False, kw_only=True)
class ProcessBars(BlankBars):
    """The mean and covariance of a row's predictors, as its blanks are filled from each donor in turn."""

    donors: np.ndarray  # (donors, features but the indicators)

    @classmethod
    def of(cls, data: FilledDataset) -> Self:
        """Donors that keep each column's distribution, and the way in which the columns go together.

        In a column they are evenly spaced quantiles, moved to its exact mean and variance. They are put in the order of
        the values in a systematic sample of the rows. Neither step depends on the order of the rows, or on repeats.
        """
        blanks, weights, rng = data.schema.blanks, data.row_weights[:, None], np.random.default_rng(0)
        assert blanks is not None
        (_, mean, variance), lengths = blanks.observed, typical_lengths(data.features)
        projection = data.matrix @ (rng.standard_normal(len(lengths)) / lengths)
        sample, donors = _at_quantiles(projection[:, None], weights)[:, 0], np.empty((DONORS, len(mean)))
        size = max(BLOCK // data.n_rows, 1)
        for start in range(0, len(mean), size):
            span = slice(start, min(start + size, len(mean)))
            values = dense_rows(data.matrix[:, span], slice(None))
            is_blank = 0 if data.blank_cells is None else data.blank_cells[:, span].toarray()
            quantiles = np.take_along_axis(values, _at_quantiles(values, weights * (1 - is_blank)), 0)
            quantiles -= quantiles[0]  # so that equal ones have no spread at all
            standard = (quantiles - quantiles.mean(0)) / np.where(quantiles.any(0), quantiles.std(0), 1)
            ties = rng.random(standard.shape[::-1]).T  # drawn column by column, so that the size of a span is no matter
            order = np.lexsort([ties, values[sample]], axis=0)
            np.put_along_axis(donors[:, span], order, mean[span] + np.sqrt(variance[span]) * standard, 0)
        return cls(donors=donors)

    def scatter(self, fitted: Representation, X: Incomplete) -> Scatter:
        assert isinstance(fitted, ProcessPosterior)
        (n_donors, n_features), n_latents = self.donors.shape, fitted.weights.shape[1]
        found = Scatter(np.zeros((X.shape[0], n_latents)), np.zeros((X.shape[0], n_latents, n_latents)))
        incomplete, indicated = np.flatnonzero(np.diff(X.cells.indptr)), fitted.context.schema.indicated
        size = max(BLOCK // (n_donors * max(X.shape[1], n_latents)), 1)
        for start in range(0, len(incomplete), size):
            rows = incomplete[start : start + size]
            part = take_rows(X, rows)
            points, means_at = fitted.mean_function(part.rows)
            is_blank, tried = (
                part.cells.toarray() > 0,
                np.tile(points, (1 + n_donors, 1, 1)),
            )  # the first stays as it is
            tried[1:, :, :n_features] = np.where(is_blank, self.donors[:, None], points[:, :n_features])
            tried[1:, :, n_features : n_features + len(indicated)] *= ~is_blank[:, indicated]
            latent = fitted.link.centre + fitted.link.unit * means_at(tried.reshape(-1, points.shape[1]))
            predictors = (log_expit(latent) if fitted.process.per_class else latent).reshape(len(tried), len(rows), -1)
            moves = predictors[1:] - predictors[0]
            found.mean[rows] = moves.mean(0)
            moves -= found.mean[rows]
            found.covariance[rows] = np.einsum("dik,dil->ikl", moves, moves) / n_donors
        return found


def _at_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column, the row at the middle of each of `DONORS` equal shares of the weight, from least to greatest."""
    order = np.argsort(values, 0)
    cumulative = np.cumsum(np.take_along_axis(weights, order, 0), 0)
    ranks = [np.searchsorted(column, MIDDLES * column[-1]) for column in cumulative.T]
    return np.take_along_axis(order, np.transpose(ranks), 0)
