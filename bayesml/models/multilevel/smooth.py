"""A penalised cubic spline, written so that its coefficients are independent and share one scale.

The second derivative of a cubic spline f is a broken line, with heights d at the knots. The usual penalty is
∫ f''² = dᵀ M d, for a tridiagonal M. In coefficients z = Lᵀ d, where M = L Lᵀ, that is |z|², which is a Normal prior
(Wand and Ormerod 2008). Straight lines have no penalty, and are left to the fixed terms.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from bayesml.errors import NoEstimateError
from bayesml.models.multilevel.expressions import Cells, label_of, numbers_of
from bayesml.models.multilevel.syntax import LEAST_BASIS
from bayesml.numerics.linalg import covariance_root


class Smooth(NamedTuple):
    """The basis of `s(expression)`. Beyond the range of the training data it goes on straight."""

    expression: str
    low: float
    span: float
    knots: np.ndarray  # with the range scaled to run from 0 to 1
    coefficients: np.ndarray  # of B-splines, for each function of the basis
    line: np.ndarray  # the intercept and the slope that are taken from each

    @classmethod
    def learn(cls, expression: str, n_functions: int, cells: Cells, weights: np.ndarray) -> Smooth:
        """Knots at quantiles of the distinct values, and functions that are uncorrelated over these rows."""
        values = numbers_of(expression, cells)
        if len(distinct := np.unique(values)) < LEAST_BASIS:
            name = label_of(expression)
            raise NoEstimateError(f"s({name}) needs {LEAST_BASIS} distinct values or more. Use C({name}) for so few.")
        low, span = float(distinct[0]), float(np.ptp(distinct))
        corners = np.quantile((distinct - low) / span, np.linspace(0, 1, min(n_functions, len(distinct)) - 2))
        gaps = np.diff(corners)
        mass = np.diag(np.convolve(gaps, [1, 1])) / 3 + (np.diag(gaps, 1) + np.diag(gaps, -1)) / 6
        bends = BSpline(np.r_[0, corners, 1], covariance_root(np.linalg.cholesky(mass)), 1)
        spline, x, root = bends.antiderivative(2), (values - low) / span, np.sqrt(weights / weights.sum())[:, None]
        straight, basis = np.vander(x, 2, increasing=True) * root, spline(x) * root
        line = np.linalg.lstsq(straight, basis)[0]
        basis -= straight @ line
        sizes, axes = np.linalg.eigh(basis.T @ basis)
        # Any rotation keeps the prior. The signs are fixed, so that the same rows in any order give the same basis.
        axes = (axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))]))[:, ::-1] / np.sqrt(sizes.sum())
        return cls(expression, low, span, spline.t, spline.c @ axes, line @ axes)

    @property
    def name(self) -> str:
        return f"s({label_of(self.expression)})"

    @property
    def width(self) -> int:
        return self.line.shape[1]

    def matrix(self, cells: Cells) -> np.ndarray:
        """The functions of the basis at each row. Over the training rows, their squares sum to 1 on average."""
        x, spline = (
            (numbers_of(self.expression, cells) - self.low) / self.span,
            BSpline(self.knots, self.coefficients, 3),
        )
        inside = x.clip(0, 1)
        return spline(inside) + spline(inside, 1) * (x - inside)[:, None] - np.vander(x, 2, increasing=True) @ self.line
