"""Expectation propagation for a classifier (Minka 2001), which finds the posterior's mean where its mode is far off.

Each row's likelihood is replaced by a Gaussian site in its predictors f. Without that site, f has the row's cavity
distribution, N(μ, v). If Z(μ) is the probability of the label under the cavity, with α = ∇ log Z and ν = -∇² log Z, the
cavity times the likelihood has the mean μ + v α. The site gives the same mean and variance if at that point it has

    the slope α    and the curvature (ν⁻¹ - v)⁻¹.

All sites are updated at once, and each update is followed by one Newton step on their sum. With v = 0 that is Newton's
method for the mode. Among several classes v is taken to be the same in every direction.
"""

from collections.abc import Callable

import numpy as np

from bayesml.distributions.derivatives import RowTerms
from bayesml.models.linear.covariance import Covariance, covariance_at, left_out_variances
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.state import Cavities
from bayesml.models.linear.steps import NewtonSolver
from bayesml.models.linear.tilted import Tilted, tilted
from bayesml.numerics.linalg import TINY
from bayesml.numerics.newton import Optimum
from bayesml.numerics.shards import total

MOST_NARROWING = 0.999  # of v ν, which is under 1 for a log-concave likelihood, but for the error of its integral
STEADY_MEAN = 1e-3  # on a step's decrement, for each direction that the data determine: the step is then 0.03 sds
STEADY_VARIANCE = 0.05  # on the root mean square change in log v. The next change is smaller by a factor of about 3
MAX_STEPS, MAX_SWEEPS = 40, 20  # several times what convergence usually takes
FINAL_TOLERANCE = 1e-4  # on the decrement: the mean is then within 0.01 sds of the sites' own


def label_terms(cavities: Cavities, y: np.ndarray) -> Tilted:
    """log Z and its derivatives in the predictors. One logit is the difference of two, each with half its variance."""
    means, variances = cavities
    if means.shape[1] > 1:
        return tilted(means, variances, y.astype(int))
    log_mass, slope, curvature = tilted(np.pad(means, ((0, 0), (1, 0))), variances / 2, y.astype(int))
    return Tilted(log_mass, slope[:, 1:], 1 / np.sum(1 / curvature, 1, keepdims=True))


class Sites(RowTerms):
    """The rows' Gaussian sites, in place of their likelihoods. Each integrates against its cavity to the row's Z."""

    def __init__(self, rows: RowTerms, cavities: Cavities) -> None:
        super().__init__(rows.family, rows.y, rows.weights)
        variances = cavities.variances[:, None]
        log_mass, self.slope, curvature = label_terms(cavities, rows.y)
        kept = 1 - np.minimum(curvature * variances, MOST_NARROWING)
        self.centre, self.precision = cavities.means + variances * self.slope, curvature / kept
        self.shares, self.trace, log_kept = None, curvature.sum(1), np.log(kept).sum(1)
        if curvature.shape[1] > 1:  # the inverse of diag(a) - a aᵀ / Σ a is diag(1 / a), up to a shift of all classes
            self.shares = self.precision / self.precision.sum(1, keepdims=True)
            log_kept += np.log(self.precision.sum(1) / self.trace)
            self.trace = self.trace - np.sum(curvature**2, 1) / self.trace
        self.loss_at_centre = (log_kept - np.sum(variances * self.slope**2, 1)) / 2 - log_mass

    def bend(self, rows: slice, gaps: np.ndarray) -> np.ndarray:
        """The sites' curvature times distances from their centres, as (rows, classes, points)."""
        if self.shares is not None:
            gaps = gaps - np.einsum("ik,ikb->ib", self.shares[rows], gaps)[:, None]
        return self.precision[rows, :, None] * gaps

    def __call__(self, rows: slice, predictors: np.ndarray, noise: float, order: int) -> list[np.ndarray]:
        gaps, slope, weights = predictors - self.centre[rows, :, None], self.slope[rows, :, None], self.weights[rows]
        bent = self.bend(rows, gaps)
        losses = self.loss_at_centre[rows, None] + np.sum(gaps * (bent / 2 - slope), 1)
        terms = [weights @ losses, weights[:, None, None] * (bent - slope)]
        if order < 2:
            return terms[: order + 1]
        terms.append((weights[:, None] * self.precision[rows])[..., None])
        return terms if self.shares is None else [*terms, self.shares[rows, :, None]]


class Propagation:
    """Expectation propagation from a position, and any cavities found before. It puts its sites into the objective.

    The means and the variances are updated in turn, since the variances cost far more and change far less.
    """

    def __init__(self, solver: NewtonSolver, position: np.ndarray, cavities: Cavities | None = None) -> None:
        self.solver, self.objective, self.position = solver, solver.objective, position
        design = self.objective.design
        self._place(cavities or Cavities(design.apply(position.reshape(self.objective.shape)), np.zeros(design.n_rows)))
        self.converged = True

    def _place(self, cavities: Cavities) -> None:
        self.cavities, self.sites = cavities, Sites(self.objective.terms, cavities)
        self.objective.use_terms(self.sites)

    def _means_at(self, variances: np.ndarray) -> np.ndarray:
        """The cavities' means, if they have these variances."""
        fitted, sites = self.objective.design.apply(self.position.reshape(self.objective.shape)), self.sites
        slope = sites.slope - sites.bend(slice(None), (fitted - sites.centre)[..., None])[..., 0]
        return fitted - variances[:, None] * slope

    @property
    def determined(self) -> float:
        """γ: how many parameters the data determine. It is the sum of the rows' leverages, v tr ν."""
        return float(total(self.sites.weights @ (self.cavities.variances * self.sites.trace)))

    def update_means(self) -> None:
        """Bring the mean and the sites into agreement, at the present variances. A step that grows is damped."""
        damping, previous = 1.0, np.inf
        for _ in range(MAX_STEPS):
            step, decrement = self.solver.fresh_step(self.position)
            self.position, (means, variances) = self.position + step, self.cavities
            damping = damping / 2 if decrement > previous else min(1.5 * damping, 1)
            self._place(Cavities(means + damping * (self._means_at(variances) - means), variances))
            self.converged, previous = decrement < STEADY_MEAN * damping**2 * max(self.determined, 1), decrement
            if self.converged:
                return

    def update_variances(self, variances: np.ndarray) -> bool:
        """Take new variances and follow them with the means. The result says whether they were already steady."""
        change = np.log((variances + TINY) / (self.cavities.variances + TINY))
        leverage = self.sites.weights * variances * self.sites.trace
        self._place(Cavities(self._means_at(variances), variances))
        self.update_means()
        return bool(total(leverage @ change**2) <= STEADY_VARIANCE**2 * total(leverage.sum()))

    def sweep(self) -> tuple[Covariance, bool]:
        """One update from a rough covariance. It gives that covariance, and whether the variances were steady."""
        covariance = covariance_at(self.objective, self.position, is_rough=True)
        return covariance, self.update_variances(left_out_variances(self.objective, self.position, covariance))

    def converge(self, variances: Callable[[LinearObjective, np.ndarray], np.ndarray] | None = None) -> None:
        """Update until the variances are steady. They come from the covariance, unless a function gives them."""
        for _ in range(MAX_SWEEPS):
            if self.update_variances(variances(self.objective, self.position)) if variances else self.sweep()[1]:
                return
        self.converged = False

    def mean(self) -> Optimum:
        """The mean of the prior times the sites."""
        found = self.solver.optimum(self.position, FINAL_TOLERANCE)
        return found._replace(converged=found.converged and self.converged)
