"""Logarithms of special functions, in forms that keep their digits and their gradients at extreme arguments.

In reverse mode, the branch of a `jnp.where` that is not taken still passes on NaN from an infinite derivative. So such
a branch is given a harmless argument, here and in the distributions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayesml.numerics.arrays import ArrayLike

type Pair = tuple[jax.Array, jax.Array]

LOG_TWO = float(np.log(2))
LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))
ARTANH_TERMS = 16  # the first term left out is below 3⁻³² / 33 of the sum, which float64 cannot hold
STIRLING_FROM = 20  # from here, the first term that the series leaves out is under 2e-15
NEAR_MEAN, REMAINDER_TERMS = 2e-3, 4  # for |e| below the first, this many terms give e - log(1 + e) to 11 digits
LINEAR_BELOW = -40.0  # eˣ is then under float64's rounding, so log(1 + eˣ) and 1 - exp(-eˣ) both equal eˣ


def limits() -> jnp.finfo:
    """The limits of the floating-point type that JAX is computing in."""
    return jnp.finfo(jnp.result_type(float))


def log_or_minus_infinity(x: ArrayLike) -> jax.Array:
    """log x, with a gradient of zero where x is zero."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1.0, x)))


def log_complement(log_probability: ArrayLike) -> jax.Array:
    """log(1 - p) from log p."""
    return log_or_minus_infinity(jnp.maximum(-jnp.expm1(log_probability), 0))


def log_power_of_zero(exponent: ArrayLike, base: ArrayLike) -> jax.Array:
    """log(0^exponent) where `base` is zero, and zero elsewhere."""
    return jnp.where((base == 0) & (exponent != 0), jnp.where(exponent > 0, -jnp.inf, jnp.inf), 0.0)


def _log1p_of_fraction(u: jax.Array) -> jax.Array:
    """log(1 + u) for u from 0 to 1, by a series that is exact to rounding.

    XLA takes float64 logarithms one at a time, but vectorises this. Against `jax.nn.softplus` it saves about 20% of
    the time of a logistic regression's posterior.
    """
    ratio = u / (2 + u)  # log(1 + u) = 2 artanh(u / (2 + u)), and the ratio is at most 1/3
    square, series = ratio * ratio, jnp.zeros_like(ratio)
    for odd in range(2 * ARTANH_TERMS - 1, 0, -2):
        series = series * square + 2 / odd
    return ratio * series


@jax.custom_jvp
def softplus(x: ArrayLike) -> jax.Array:
    """log(1 + eˣ)."""
    return jnp.maximum(x, 0) + _log1p_of_fraction(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


class Chances(NamedTuple):
    """A chance p and its complement q, with their logarithms, so that each can keep its own digits."""

    p: jax.Array
    q: jax.Array
    log_p: jax.Array
    log_q: jax.Array


def _chances_of(log_odds: jax.Array) -> Chances:
    is_rare = log_odds < 0
    depth = jnp.where(is_rare, log_odds, -log_odds)
    odds = jnp.exp(depth)
    likelier, log_likelier = 1 / (1 + odds), -_log1p_of_fraction(odds)
    p, q = jnp.where(is_rare, odds, 1.0) * likelier, jnp.where(is_rare, 1.0, odds) * likelier
    return Chances(p, q, log_likelier + jnp.where(is_rare, depth, 0.0), log_likelier + jnp.where(is_rare, 0.0, depth))


@jax.custom_jvp
def chances_of(log_odds: jax.Array) -> Chances:
    """The chances at these log odds."""
    return _chances_of(log_odds)


@chances_of.defjvp
def _chances_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[Chances, Chances]:
    chances, (step,) = _chances_of(*primals), tangents
    by_p = chances.p * chances.q * step
    return chances, Chances(by_p, -by_p, chances.q * step, -chances.p * step)


def log1p_square(x: ArrayLike) -> jax.Array:
    """log(1 + x²), also where x² overflows."""
    is_huge = jnp.abs(x) > 1 / limits().eps  # the 1 is then lost beside |x|, as it is beside x²
    return jnp.log1p(x * jnp.where(is_huge, jnp.sign(x), x)) * jnp.where(is_huge, 2.0, 1.0)


def capped_exp(x: ArrayLike) -> jax.Array:
    """eˣ, up to a value that is infinite to any purpose but whose derivatives cannot overflow."""
    return jnp.exp(jnp.minimum(x, float(np.log(limits().max)) / 4))


def log_tails_of_hazard(log_hazard: ArrayLike) -> Pair:
    """log(1 - S) and log S for S = exp(-H), from the logarithm of the cumulative hazard H."""
    upper = -capped_exp(log_hazard)
    is_small = log_hazard < LINEAR_BELOW
    return jnp.where(is_small, log_hazard, log_complement(jnp.where(is_small, -1.0, upper))), upper


def _stirling_series(x: ArrayLike) -> ArrayLike:
    """log Γ(x + 1) - (x + 1/2) log x + x - log √(2π), for x of `STIRLING_FROM` or more."""
    inverse = 1 / x
    square = inverse * inverse
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 * square) * square) * square) * inverse


def log_rising_ratio(start: ArrayLike, count: ArrayLike) -> jax.Array:
    """log(Γ(start + count) / (Γ(start) · start^count)), which tends to zero as `start` grows.

    There the log gamma functions cancel, so their difference is taken term by term in Stirling's series.
    """
    small, large = (jnp.where(side, start, STIRLING_FROM) for side in (start < STIRLING_FROM, start >= STIRLING_FROM))
    direct = special.gammaln(small + count) - special.gammaln(small) - count * jnp.log(small)
    leading = (large + count - 0.5) * jnp.log1p(count / large) - count
    stirling = leading + _stirling_series(large + count) - _stirling_series(large)
    return jnp.where(start < STIRLING_FROM, direct, stirling)


def log_count(count: ArrayLike) -> jax.Array:
    """The logarithm of a count, with zero standing in for that of zero, which only ever multiplies the count."""
    return jnp.log(jnp.where(count > 0, count, 1.0))


def _log_peak(count: jax.Array, logarithm: jax.Array) -> jax.Array:
    """log(kᵏ e⁻ᵏ / k!), the log probability of a Poisson count k that equals its mean, from k and log k."""
    is_small = count < STIRLING_FROM
    small = jnp.where(is_small, count, 0.0)
    direct = small * (logarithm - 1) - special.gammaln(small + 1)
    stirling = -0.5 * logarithm - LOG_ROOT_TAU - _stirling_series(jnp.where(is_small, STIRLING_FROM, count))
    return jnp.where(is_small, direct, stirling)


def log1p_remainder(e: jax.Array) -> jax.Array:
    """(e - log(1 + e)) / e², for e near zero."""
    series = 1 / REMAINDER_TERMS - 1 / (REMAINDER_TERMS + 1) * e
    for power in range(REMAINDER_TERMS - 1, 1, -1):
        series = 1 / power - e * series
    return series


def _half_deviance(count: jax.Array, excess: jax.Array, log_ratio: jax.Array) -> Pair:
    """m - k - k log(m / k) for a count k of mean m, from m - k and a rough log(m / k); and that log made accurate."""
    relative = excess * (1 / jnp.where(count > 0, count, np.inf)) + jnp.where(count > 0, 0.0, 1.0)  # zero is never near
    log_ratio = jnp.where(count == 0, 0.0, log_ratio)
    is_near, remainder = jnp.abs(relative) < NEAR_MEAN, relative * relative * log1p_remainder(relative)
    deviance = jnp.where(is_near, count * remainder, excess - count * log_ratio)
    return deviance, jnp.where(is_near, relative - remainder, log_ratio)


@jax.custom_jvp
def _poisson_divergence(count: jax.Array, logarithm: jax.Array, mean: jax.Array, log_mean: jax.Array) -> jax.Array:
    return _half_deviance(count, mean - count, log_mean - logarithm)[0]


@_poisson_divergence.defjvp
def _poisson_divergence_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> Pair:
    (count, logarithm, mean, log_mean), (by_count, _, by_mean, by_log_mean) = primals, tangents
    divergence, log_ratio = _half_deviance(count, mean - count, log_mean - logarithm)
    return divergence, by_mean - count * by_log_mean - log_ratio * by_count


def log_poisson(count: ArrayLike, mean: ArrayLike, log_mean: ArrayLike) -> Pair:
    """log(mᵏ e⁻ᵐ / k!) for a real count k and a mean m, and the `log_count` of k, which was needed on the way.

    The three terms are each about k log k, and cancel. So their sum is computed as its value at m = k, less half the
    deviance (Loader 2000, "Fast and accurate computation of binomial probabilities").
    """
    k, m, log_m = (jnp.asarray(part, float) for part in (count, mean, log_mean))
    log_k = log_count(k)
    return _log_peak(k, log_k) - _poisson_divergence(k, log_k, m, log_m), log_k


def log_gamma_kernel(shape: ArrayLike, x: ArrayLike, log_x: ArrayLike) -> jax.Array:
    """log(xᵃ e⁻ˣ / Γ(a)), the log density of the logarithm of a gamma variable of shape a."""
    log_probability, log_shape = log_poisson(shape, x, log_x)
    return log_probability + jnp.where(shape > 0, log_shape, -jnp.inf)


def _binomial_terms(counts: Pair, log_shares: Pair, chances: Chances) -> tuple[jax.Array, Pair]:
    excess = counts[1] * chances.p - counts[0] * chances.q
    first, first_ratio = _half_deviance(counts[0], excess, chances.log_p - log_shares[0])
    second, second_ratio = _half_deviance(counts[1], -excess, chances.log_q - log_shares[1])
    return first + second, (first_ratio, second_ratio)


@jax.custom_jvp
def _binomial_divergence(counts: Pair, log_shares: Pair, chances: Chances) -> jax.Array:
    return _binomial_terms(counts, log_shares, chances)[0]


@_binomial_divergence.defjvp
def _binomial_divergence_jvp(primals: tuple[Pair, Pair, Chances], tangents: tuple[Pair, Pair, Chances]) -> Pair:
    divergence, log_ratios = _binomial_terms(*primals)
    counts, (by_counts, _, by_chances) = primals[0], tangents
    of_chances = counts[0] * by_chances.log_p + counts[1] * by_chances.log_q
    return divergence, -of_chances - log_ratios[0] * by_counts[0] - log_ratios[1] * by_counts[1]


def log_binomial(successes: ArrayLike, failures: ArrayLike, chances: Chances) -> tuple[jax.Array, Pair, jax.Array]:
    """log((k + l)! pᵏ qˡ / (k! l!)) for real counts k and l, in the manner of `log_poisson`.

    With it come the logarithms of k / (k + l) and l / (k + l), and that of k + l.
    """
    counts = jnp.asarray(successes, float), jnp.asarray(failures, float)
    total = counts[0] + counts[1]
    log_first, log_second, log_total = map(log_count, (*counts, total))
    log_shares = log_first - log_total, log_second - log_total
    peak = _log_peak(counts[0], log_first) + _log_peak(counts[1], log_second) - _log_peak(total, log_total)
    return peak - _binomial_divergence(counts, log_shares, chances), log_shares, log_total


def log_beta_kernel(a: ArrayLike, b: ArrayLike, chances: Chances) -> jax.Array:
    """log(pᵃ qᵇ / B(a, b)), the log density of the log odds of a Beta(a, b) variable."""
    log_probability, log_shares, log_total = log_binomial(a, b, chances)
    return jnp.where((a > 0) & (b > 0), log_probability + log_shares[0] + log_shares[1] + log_total, -jnp.inf)
