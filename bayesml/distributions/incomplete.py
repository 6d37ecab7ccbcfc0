"""The incomplete beta and gamma functions, as the logarithms of both tails, with derivatives in every argument.

JAX's own underflow in the tails and lose their digits at large shapes, and its `betainc` has no derivative in those.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy import special

from bayesml.distributions.special import (
    LOG_ROOT_TAU,
    Pair,
    chances_of,
    limits,
    log1p_remainder,
    log_beta_kernel,
    log_complement,
)
from bayesml.numerics.arrays import ArrayLike

LARGE_VARIANCE = 1e5  # of ab / (a + b). From here the uniform expansion errs by under 1e-9
CENTRAL_SCORE = 3.0  # beyond this many standard deviations the continued fraction is short, whatever the shapes
MAX_TERMS = 1000  # a guard: the longest fraction, at the centre and just under `LARGE_VARIANCE`, has under 500
TINY_SHAPE = 1e-7  # below it the lesser tail is proportional to the shape, to more digits than 1 - I would keep


def _differentiated_forwards(function: Callable[..., Any]) -> Callable[..., Any]:
    """An elementwise function of arrays that broadcast, with derivatives of every order taken in forward mode.

    Reverse mode then works although the function has a `while_loop`, or NaN in a branch that is not taken.
    """

    def rule(primals: tuple[jax.Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        moving = [number for number, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def with_partials(*point: jax.Array) -> Any:
            def of_moving(*parts: jax.Array) -> Any:
                return function(*(dict(enumerate(point)) | dict(zip(moving, parts, strict=True))).values())

            def along(direction: jax.Array) -> Any:
                steps = [jnp.full_like(point[number], step) for number, step in zip(moving, direction, strict=True)]
                return jax.jvp(of_moving, [point[number] for number in moving], steps)

            values, partials = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(moving)))
            return values, [jax.tree.map(operator.itemgetter(row), partials) for row in range(len(moving))]

        def total(*partials: jax.Array) -> Any:
            return sum(partial * tangents[number] for partial, number in zip(partials, moving, strict=True))

        values, partials = _differentiated_forwards(with_partials)(*primals)
        return values, jax.tree.map(total, *partials)

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


class _Fraction(NamedTuple):
    """The state of Steed's method, which sums the differences between a continued fraction's convergents."""

    term: jax.Array
    value: jax.Array
    ratio: jax.Array  # of the last two denominators
    carried: jax.Array  # the part of the next difference that is known already
    bound: jax.Array  # on its size


def _beta_fraction(a: jax.Array, b: jax.Array, x: jax.Array, gap: jax.Array, is_needed: jax.Array) -> jax.Array:
    """xᵃ (1 - x)ᵇ / (B(a, b) Iₓ(a, b)), for x below about the mean, where `gap` is a - (a + b) x.

    This continued fraction keeps its digits however large either shape is (DiDonato and Morris 1992, "Algorithm 708:
    significant digit computation of the incomplete beta function ratios"). At a whole b it ends after b terms but its
    derivative does not, so the test for convergence counts the factor b - m as at least one.
    """

    def advance(state: _Fraction) -> _Fraction:
        m = state.term
        inverse = 1 / (a + (2 * m - 1))
        share = m * x * inverse
        common = (a + (m - 1)) * inverse * ((a + b + (m - 1)) * x) * share
        denominator = m + (b - m) * share + (a + m) / (a + (2 * m + 1)) * (gap + 1 + m * (2 - x))
        numerator = common * (b - m)
        ratio = 1 / (denominator + numerator * state.ratio)
        difference = numerator * ratio * state.carried
        bound = jnp.abs(common * ratio) * jnp.maximum(jnp.abs(b - m), 1) * jnp.abs(ratio) * state.bound
        return _Fraction(m + 1, state.value + difference, ratio, -ratio * difference, bound)

    def is_unfinished(state: _Fraction) -> jax.Array:
        is_changing = state.bound > limits().eps * jnp.abs(state.ratio * state.value)
        return (state.term < MAX_TERMS) & jnp.any(is_changing)

    first = a / (a + 1) * (gap + 1)
    start = _Fraction(jnp.ones(()), first, jnp.zeros_like(first), jnp.ones_like(first), is_needed.astype(a.dtype))
    return jax.lax.while_loop(is_unfinished, advance, start).value


def _central_tail(a: jax.Array, b: jax.Array, gap: jax.Array, variance: jax.Array) -> jax.Array:
    """Iₓ(a, b) near the mean of large shapes: Φ(r) + φ(r) (1 / r - 1 / u) (Lugannani and Rice 1980).

    u is the standard score and r the signed root of the deviance. The last factor is expanded about u = 0.
    """
    p, q, sd = variance / b, variance / a, jnp.sqrt(variance)
    score, skew = -gap / sd, (q - p) / sd
    root = score * jnp.sqrt(2 * (q * log1p_remainder(-gap / a) + p * log1p_remainder(gap / b)))
    correction = skew / 3 - score * (1 - p * q) / (12 * variance)
    return 0.5 * special.erfc(-root * 0.5**0.5) + jnp.exp(-0.5 * root**2 - LOG_ROOT_TAU) * correction


@_differentiated_forwards
def _log_tails(given_a: jax.Array, given_b: jax.Array, log_odds: jax.Array) -> Pair:
    least_a, least_b = TINY_SHAPE * jnp.minimum(given_b, 1), TINY_SHAPE * jnp.minimum(given_a, 1)
    a, b = jnp.where(given_a < least_a, least_a, given_a), jnp.where(given_b < least_b, least_b, given_b)
    chances, variance = chances_of(log_odds), 1 / (1 / a + 1 / b)
    # The fraction converges for x < (a + 1) / (a + b + 2). Beyond that, Iₓ(a, b) = 1 - I₁₋ₓ(b, a).
    is_lower = log_odds < jnp.log1p(a) - jnp.log1p(b)

    def side(lower: jax.Array, upper: jax.Array) -> jax.Array:
        return jnp.where(is_lower, lower, upper)

    gap = a * chances.q - b * chances.p
    first, second, gap = side(a, b), side(b, a), side(gap, -gap)
    is_central = (variance > LARGE_VARIANCE) & (gap < CENTRAL_SCORE * jnp.sqrt(variance))
    fraction = _beta_fraction(first, second, side(chances.p, chances.q), gap, ~is_central)
    logarithm = jnp.log(jnp.where(is_central, _central_tail(first, second, gap, variance), fraction))
    near = jnp.where(is_central, logarithm, log_beta_kernel(a, b, chances) - logarithm)
    shrink_a, shrink_b = jnp.where(given_a < a, given_a / a, 1.0), jnp.where(given_b < b, given_b / b, 1.0)
    near = near * side(shrink_a, shrink_b) + side(jnp.log(shrink_b), jnp.log(shrink_a))
    near = jnp.where(jnp.isinf(log_odds), -jnp.inf, near)
    far = log_complement(near)
    return side(near, far), side(far, near)


@jax.jit
def log_beta_tails(a: ArrayLike, b: ArrayLike, log_odds: ArrayLike) -> Pair:
    """log Iₓ(a, b) and log(1 - Iₓ(a, b)), the tails of Beta(a, b) at the x with these log odds."""
    return _log_tails(*(jnp.asarray(part, float) for part in (a, b, log_odds)))


def log_gamma_tails(shape: ArrayLike, log_value: ArrayLike) -> Pair:
    """The logarithms of the lower and upper tails of Gamma(shape, 1).

    It is the limit of b times the odds of Beta(shape, b). At b = 1 / ε² for a rounding error ε, the two agree to
    rounding for shapes and values up to 1 / ε, past which floating point cannot count.
    """
    b = float(limits().eps) ** -2
    return log_beta_tails(shape, b, log_value - float(np.log(b)))
