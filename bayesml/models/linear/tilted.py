"""The probability of a label when the logits are independent Gaussians of equal variance, and its derivatives.

A softmax picks the class k whose logit plus a standard Gumbel is greatest. Let G and h = G' be the distribution and
the density of a Gumbel plus N(0, v). For logits with means μ, the probability of the label y is then one integral,

    Z = ∫ h(u - μ_y) Π_{k ≠ y} G(u - μ_k) du,

however many classes there are. With r = h / G, and averages over u weighted by the integrand,

    ∂ log Z / ∂μ_k = -E r(u - μ_k) for k ≠ y,    and    -∂² log Z / ∂μ_y² = Σ_{k ≠ y} E[-r'(u - μ_k)] - Var Σ_{k ≠ y} r.

The Hessian of -log Z is given the form of a softmax's, diag(a) - a aᵀ / Σ a. Each a_k is E[-r'], and a_y makes the
label's own curvature right. That is exact for two classes, and for more as v vanishes.

G and h are read from a table, in units of the sum's sd, so the error is the same for any v: about 1e-3.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import exprel, logsumexp, wrightomega

GUMBEL_VARIANCE = np.pi**2 / 6
LOWEST, HIGHEST = -15.0, 400.0  # of the table, in sds. Below, rounding would swamp r; above, e^-400 counts as zero
ANGLES, PLACES = 48, 512  # the table's size, over the share of the two terms in the sd and over the arcsinh of u
NODES = np.arange(-4.5, 7.5, 0.5)  # in sds from the integrand's peak. The Gumbel's right tail is the longer one
BISECTIONS = 7  # find that peak to a third of the nodes' spacing
ROWS_AT_ONCE = 256  # one size, so one compilation for each number of classes
LEAST_CURVATURE = 1e-30  # keeps the ratios of a row that tells nothing finite, even in float32

_ANGLES = np.linspace(0, np.pi / 2, ANGLES)
_PLACES = np.linspace(np.arcsinh(LOWEST), np.arcsinh(HIGHEST), PLACES)


class Tilted(NamedTuple):
    """For each row: log Z, its gradient in the means, and the a of its Hessian. The last two are (rows, classes)."""

    log_mass: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


def tilted(means: np.ndarray, variances: np.ndarray, labels: np.ndarray) -> Tilted:
    """The terms for means of (rows, classes), and a variance for each row."""
    count, table = len(means), _table()
    padding = -count % ROWS_AT_ONCE if count else ROWS_AT_ONCE
    parts = np.pad(means, ((0, padding), (0, 0))), np.pad(variances, (0, padding)), np.pad(labels, (0, padding))
    starts = range(0, count + padding, ROWS_AT_ONCE)
    blocks = [_integrals(table, *(part[start : start + ROWS_AT_ONCE] for part in parts)) for start in starts]
    return Tilted(*(np.concatenate(part)[:count] for part in zip(*blocks, strict=True)))


@functools.cache
def _table() -> jax.Array:
    """log G, log r, log(-r') and h' / h on a last axis, for the sum scaled to unit variance."""
    at, stretched = np.sinh(_PLACES), np.linspace(-4, 4, 33)[:, None]
    rows = []
    for angle in np.clip(_ANGLES, 1e-3, np.pi / 2 - 1e-3):  # each term keeps a thousandth of the sd
        sd, gumbel_scale = np.sin(angle), np.cos(angle) / GUMBEL_VARIANCE**0.5
        x, variance = at / gumbel_scale, (sd / gumbel_scale) ** 2
        # h is an integral over the Gumbel g. Its peak is at a Lambert W, and the nodes spread out from there.
        lambert = wrightomega(np.log(variance) + variance - x)
        width = np.minimum(np.sqrt(variance / (1 + lambert)), 1 + np.maximum(x - variance, 0) + np.sqrt(variance))
        g = x - variance + lambert + width * np.sinh(stretched)
        log_terms = np.log(width * np.cosh(stretched)) - g - np.exp(-np.maximum(g, -50)) - (x - g) ** 2 / (2 * variance)
        log_density = logsumexp(log_terms, 0)
        rises, slope = np.diff(log_density), np.gradient(log_density, at)
        pieces = np.maximum(log_density[1:], log_density[:-1]) + np.log(np.diff(at) * exprel(-np.abs(rises)))
        log_cdf = np.logaddexp.accumulate(np.append(log_density[0] - np.log(slope[0]), pieces))
        log_ratio = log_density - log_cdf
        log_fall = log_ratio + np.log(np.maximum(-np.gradient(log_ratio, at), LEAST_CURVATURE))
        rows.append(np.column_stack([log_cdf - log_cdf[-1], log_ratio, log_fall, slope]))
    return jnp.asarray(np.array(rows))


@jax.jit
def _integrals(table: jax.Array, means: jax.Array, variances: jax.Array, labels: jax.Array) -> tuple[jax.Array, ...]:
    unit = jnp.sqrt(variances + GUMBEL_VARIANCE)[:, None]
    angle = jnp.arctan(jnp.sqrt(variances / GUMBEL_VARIANCE))[:, None] / _ANGLES[1]
    means, is_label = (means - means.max(1, keepdims=True)) / unit, labels[:, None] == jnp.arange(means.shape[1])

    def look_up(u: jax.Array, *which: int) -> list[jax.Array]:
        place = (jnp.arcsinh(u[..., None] - means) - _PLACES[0]) / (_PLACES[1] - _PLACES[0])
        at = [jnp.broadcast_to(angle, place.shape), place]
        return [jax.scipy.ndimage.map_coordinates(table[..., each], at, 1, "nearest") for each in which]

    def towards_peak(step: int, u: jax.Array) -> jax.Array:
        log_ratio, slope = look_up(u, 1, 3)
        return u + jnp.sign(jnp.where(is_label, slope, jnp.exp(log_ratio)).sum(1)) * 4 / 2**step

    peak = jax.lax.fori_loop(0, BISECTIONS, towards_peak, jnp.full(len(means), -4.0))  # from 12 sds below to 4 above
    log_cdf, log_ratio, log_fall = look_up(peak + NODES[:, None], 0, 1, 2)
    log_terms = jnp.sum(log_cdf + is_label * log_ratio, -1)
    weights = jax.nn.softmax(log_terms, 0)
    ratio, fall = (jnp.where(is_label, 0, jnp.exp(part)) for part in (log_ratio, log_fall))
    mean_ratio, mean_fall = (jnp.sum(weights[..., None] * part, 0) for part in (ratio, fall))
    pull, others = mean_ratio.sum(1), mean_fall.sum(1)
    scatter = jnp.sum(weights * (ratio.sum(-1) - pull) ** 2, 0) + LEAST_CURVATURE
    own = others * (others - scatter) / scatter
    return (
        jax.nn.logsumexp(log_terms, 0) + np.log(NODES[1] - NODES[0]),
        jnp.where(is_label, pull[:, None], -mean_ratio) / unit,
        jnp.maximum(jnp.where(is_label, own[:, None], mean_fall) / unit**2, LEAST_CURVATURE),
    )
