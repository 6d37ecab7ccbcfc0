"""Expectation propagation for one latent function under a logistic likelihood (Minka 2001).

Where classes are well apart the posterior is skewed, its mode is far nearer zero than its mean, and Laplace's
probabilities are far too unsure (Kuss and Rasmussen 2005). Here each row's likelihood is replaced by a Gaussian site.
Without its site the row's value is Normal(m, v), under which its label has the probability Z(m). The site that gives
the right mean and variance has, with g and h the first two derivatives of log Z,

    precision = -h / (1 + v h),    information = (g - m h) / (1 + v h).

All sites are updated at once, so the order of the rows does not matter. A row of weight c has c equal sites.
"""

import functools

import numpy as np
from scipy.special import log_ndtr, logsumexp

from bayesml.models.gaussian_process.conditioning import Conditioner, LatentFit
from bayesml.numerics.linalg import dot

DAMPING = 0.7  # the share of an update that is taken. It is cut by that factor again while the sweeps oscillate.
# In posterior sds, the most that a whole update may still move a row. A step of the kernel search needs less, since
# the evidence is stationary in the sites.
TOLERANCE, WARM_TOLERANCE = 3e-3, 5e-2
MAX_SWEEPS = 100  # a guard: it takes 10 to 20
LEAST_SHARE = 1e-8  # of the prior's precision: a weaker site would lose its row's variance to rounding


def propagate_labels(
    conditioner: Conditioner, y: np.ndarray, counts: np.ndarray, centre: float, earlier: LatentFit | None = None
) -> LatentFit:
    """Fit to labels of 0 and 1, whose logits are `centre` + f. Any fit under a nearby kernel is the start."""
    copies, signs = np.maximum(counts, 1), 2 * y - 1
    least = copies * LEAST_SHARE / (np.mean(np.diag(conditioner.gram)) or 1)
    # The precision and the information of all a row's copies.
    sites = np.zeros((2, len(y))) if earlier is None or earlier.sites is None else earlier.sites.copy()
    sites[0] = np.maximum(sites[0], least)
    tolerance = TOLERANCE if earlier is None else WARM_TOLERANCE
    step, gap, moments = DAMPING, np.inf, np.full((2, len(y)), np.inf)
    for _ in range(MAX_SWEEPS):
        conditional = conditioner.condition(sites[0], sites[1])
        mean, variance = conditioner.values(conditional.weights), conditioner.variances(conditional)
        precision, information = sites / copies
        kept = np.maximum(1 - variance * precision, np.finfo(float).eps)
        m, v = (mean - variance * information) / kept, variance / kept
        log_z, g, h = _logistic_normal(signs * (centre + m), v)
        sd = np.sqrt(np.maximum(variance, np.finfo(float).eps))
        earlier_gap, gap, moments = gap, np.max(np.abs([mean, sd] - moments) / sd) / step, np.array([mean, sd])
        if gap < tolerance:
            break
        step = step * DAMPING if gap > earlier_gap else min(step / np.sqrt(DAMPING), DAMPING)
        matched = counts * np.array([-h, signs * g - m * h]) / (1 + v * h)
        sites = sites + step * (np.array([np.maximum(matched[0], least), matched[1]]) - sites)
    of_sites = (2 * m * information + v * information**2 - precision * m**2) * kept + np.log(kept)
    of_all = dot(sites[1], mean) - conditional.log_determinant
    return LatentFit(
        conditional,
        dot(counts, log_z) + (of_all - dot(copies, of_sites)) / 2,
        None,
        gap < tolerance,
        sites,
        np.array([m, v]),
    )


def _logistic_normal(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log E[sigmoid(f)] for a Normal f, and its first two derivatives in the mean."""
    scales, log_weights = _probit_mixture()
    sd = np.sqrt(variance + scales**2)
    z = mean / sd
    log_z = logsumexp(log_weights + log_ndtr(z), 0)
    densities = np.exp(log_weights - z**2 / 2 - log_z) / (np.sqrt(2 * np.pi) * sd)
    slope = densities.sum(0)
    return log_z, slope, -np.sum(densities * z / sd, 0) - slope**2


@functools.cache
def _probit_mixture() -> tuple[np.ndarray, np.ndarray]:
    """The logistic is a Normal whose sd is twice a Kolmogorov variable (Andrews and Mallows 1974).

    These nodes in that sd, with their log weights, give the sigmoid to six digits.
    """
    from scipy.stats import kstwobign

    halves = np.geomspace(0.25, 4, 24)[:, None]
    weights = halves * kstwobign.pdf(halves)
    return 2 * halves, np.log(weights / weights.sum())
