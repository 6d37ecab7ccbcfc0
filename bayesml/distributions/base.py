"""What every distribution shares."""

import abc
import dataclasses
import numbers
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from bayesml.distributions import supports
from bayesml.distributions.inversion import invert_cdf, is_discrete
from bayesml.distributions.special import LOG_TWO, Pair, limits, log_complement, log_or_minus_infinity
from bayesml.distributions.supports import Located, Shape, Support, is_known_to_equal
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced


class Placed(NamedTuple):
    """A parameter's value at a point of the unconstrained space in which the engines work."""

    value: Array
    log_density: jax.Array  # of the unconstrained numbers: one total, with the Jacobian
    log_scale: ArrayLike = 0.0  # of the scale that `centring` moves between the value and the unconstrained numbers
    recentred: Callable[[ArrayLike], jax.Array] | None = None  # the numbers that give this value under another centring


class Requirement(NamedTuple):
    """A condition on an argument: how a message words it, and its test, entry by entry."""

    wording: str
    holds: Callable[[Array], Array]


ROUNDING = 1e-12  # by which a computed probability may stray outside [0, 1]
NEGLIGIBLE_TAIL = 1e-12  # the mass left out at each end of a sum over whole numbers
LEAST_UNIFORM = 1e-16  # a uniform draw of exactly zero would have an infinite quantile
NORMAL_SCORES = np.linspace(-6.0, 6.0, 25)  # the trapezoid rule converges fast on these, and omits a mass of 2e-9
RESOLVED_GAP = 256  # roundings of a bound: a value this far from it still gives the gap to two or three digits
NARROW = 1e-6  # of an interval's mass to its tail's. Their difference has then lost more digits than the midpoint rule
TAIL_ERROR = 1e-9  # the most by which the logarithm of a tail may be off
LISTED_VALUES = 4  # a longer array is printed as its range

NUMBER = Requirement("a number", lambda value: value >= -np.inf)
FINITE = Requirement("finite", lambda value: (value > -np.inf) & (value < np.inf))
POSITIVE = Requirement("positive", lambda value: (value > 0) & (value < np.inf))
NOT_NEGATIVE = Requirement("zero or more", lambda value: (value >= 0) & (value < np.inf))
PROBABILITY = Requirement("between 0 and 1", lambda value: (value >= -ROUNDING) & (value <= 1 + ROUNDING))


def argument(requirement: Requirement, **options: Any) -> Any:
    """A field that is checked on construction, where its value is known then."""
    return eqx.field(metadata={"requirement": requirement}, **options)


class Distribution(eqx.Module):
    """A prior or a likelihood. Its methods are JAX functions, computed in the caller's precision.

    To write your own, subclass it, list its arguments as annotated fields, and define `log_density`, with a `support`
    unless that is the real line. That is enough to fit. Prediction also needs `cdf`, from which `quantile`, `sample`,
    `mean` and `variance` follow numerically unless you define them too. To truncate it far in a tail, define
    `survival` or `log_tails`.

    Parameters
    ----------
    shape : int, "features" or a tuple of them, optional
        In a prior, the shape of the parameter: an array of independent values.
    per : column name, optional
        In a prior, make one value (or one `shape` array) for each level of this column of `X`.
    """

    shape: Any = eqx.field(default=None, static=True, kw_only=True)
    per: Hashable | None = eqx.field(default=None, static=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.shape is not None:
            axes = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
            if not all(isinstance(axis, str) or (isinstance(axis, int | np.integer) and axis >= 0) for axis in axes):
                raise ValueError(f'shape must be a count, "features", or a tuple of them; got {self.shape!r}.')
            self.shape = tuple(axis if isinstance(axis, str) else int(axis) for axis in axes)
        for field in _argument_fields(self):
            setattr(self, field.name, checked_argument(self, field))

    @property
    def is_proper(self) -> bool:
        """Whether the density has a finite integral."""
        return True

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were given, by name: numbers, arrays or other distributions."""
        values = {field.name: getattr(self, field.name) for field in _argument_fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def faults(self) -> dict[str, Array]:
        """For each requirement on an argument, where it is broken."""
        checked = [(f.name, f.metadata["requirement"]) for f in _argument_fields(self) if "requirement" in f.metadata]
        return {
            f"{type(self).__name__}'s {name} is not {requirement.wording}": ~requirement.holds(self.arguments[name])
            for name, requirement in checked
            if name in self.arguments
        }

    def misreadings(self) -> dict[str, Array]:
        """For each mistake in an argument that would still give a finite density: its message, and if it was made."""
        return {}

    @property
    def support(self) -> Support:
        """The set of possible values."""
        return supports.real

    @property
    def value_shape(self) -> Shape:
        """The shape of a value, as far as the arguments fix it."""
        return jnp.broadcast_shapes(*map(jnp.shape, self.arguments.values()))

    @abc.abstractmethod
    def log_density(self, value: ArrayLike) -> jax.Array:
        """The log density, or log probability, of each value."""

    def cdf(self, value: ArrayLike) -> jax.Array:
        """The probability of a value no greater than this one. For a vector, that of each entry alone."""
        raise ValueError(f"{type(self).__name__} defines no cdf, which this prediction or simulation needs.")

    def survival(self, value: ArrayLike) -> jax.Array:
        """One minus the cdf. Define it for accuracy far in the upper tail."""
        return 1 - self.cdf(value)

    def log_tails(self, value: ArrayLike) -> Pair:
        """The logarithms of `cdf` and `survival`. Define it to truncate in tails so far out that those underflow.

        It is asked only for values that have some of the support on either side.
        """
        return log_or_minus_infinity(self.cdf(value)), log_or_minus_infinity(self.survival(value))

    def log_mass(self, low: ArrayLike | None, high: ArrayLike | None) -> ArrayLike:
        """The log probability of a value above `low` and no greater than `high`. None is no bound."""
        if low is None:
            return 0.0 if high is None else log_tails_of(self, high)[0]
        if high is None:
            return log_tails_of(self, low)[1]
        return self._log_mass_between(low, high)

    def _log_mass_between(self, low: ArrayLike, high: ArrayLike) -> jax.Array:
        outer, inner = self._nested_tails(low, high)
        return outer + log_complement(jnp.where(inner == -jnp.inf, -jnp.inf, inner - outer))

    def _nested_tails(self, low: ArrayLike, high: ArrayLike) -> Pair:
        """The logarithms of two tails that differ by the mass between the bounds, on the side where they are less."""
        (below_low, above_low), (below_high, above_high) = log_tails_of(self, low), log_tails_of(self, high)
        is_upper = above_low < below_high
        return jnp.where(is_upper, above_low, below_high), jnp.where(is_upper, above_high, below_low)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        """The least value at which the cdf reaches this probability."""
        centre = jnp.zeros(self.value_shape)
        return invert_cdf(self.cdf, probability, self.support.bounds, centre, 1.0, self.support)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        """Random values, in an array of this whole shape."""
        return self.quantile(jax.random.uniform(key, shape, minval=LEAST_UNIFORM))

    @property
    def mean(self) -> ArrayLike:
        return self._average(lambda value: value)

    @property
    def variance(self) -> ArrayLike:
        mean = self.mean
        return self._average(lambda value: (value - mean) ** 2)

    def _average(self, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """The expectation of `function`: a sum if the values are whole numbers, or else ∫ f(Q(Φ(z))) φ(z) dz."""
        if is_discrete(self.support):
            ends = self.quantile(NEGLIGIBLE_TAIL), self.quantile(1 - NEGLIGIBLE_TAIL)
            return jax.lax.fori_loop(
                0,
                jnp.max(ends[1] - ends[0]).astype(int) + 1,
                lambda step, total: total + function(ends[0] + step) * jnp.exp(log_density_of(self, ends[0] + step)),
                jnp.zeros(self.value_shape),
            )
        weights = np.exp(-(NORMAL_SCORES**2) / 2)
        values = jax.vmap(lambda score: function(self.quantile(jax.scipy.special.ndtr(score))))(NORMAL_SCORES)
        return jnp.tensordot(weights / weights.sum(), values, 1)

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        """The value at the unconstrained numbers `free`, and their log density.

        A family with a scale is non-centred, value = loc + scale · free, unless `centring` (from 0 to 1) moves that
        power of the scale into `free`: the partial centring of Gorinova, Moore and Hoffman (2020).
        """
        support = self.support
        if isinstance(support, supports.Interval):
            located, log_determinant = support.locate(free)
            return Placed(located.value, jnp.sum(self.log_density_at(located)) + log_determinant)
        value, log_determinant = support.constrain(free)
        return Placed(value, jnp.sum(self.log_density(value)) + log_determinant)

    def log_density_at(self, located: Located) -> jax.Array:
        """The log density at a value that may be nearer to a bound than floating point can tell.

        Within `RESOLVED_GAP` of a bound other than zero, the density is continued as a power of the gap.
        """
        support = scalar_support(self)
        ends = [(end, sign) for end, sign in ((support.low, 1), (support.high, -1)) if end is not None]
        ends = [(end, sign) for end, sign in ends if not is_known_to_equal(end, 0.0)]
        if not ends:
            return self.log_density(located.value)
        value, twice_as_far, doublings = located.value, located.value, jnp.zeros(())
        for end, inwards in ends:
            bound = jnp.where(jnp.isfinite(end), end, 0.0)
            least = jnp.maximum(RESOLVED_GAP * limits().eps * jnp.abs(bound), limits().tiny)
            is_beyond = jnp.isfinite(end) & (jnp.abs(located.value - bound) < least)
            value = jnp.where(is_beyond, bound + inwards * least, value)
            twice_as_far = jnp.where(is_beyond, bound + 2 * inwards * least, twice_as_far)
            doublings += jnp.where(is_beyond, located.log_gap(bound) - jnp.log(least), 0.0) / LOG_TWO
        log_density = self.log_density(value)
        rise = self.log_density(twice_as_far) - log_density
        return log_density + jnp.where(jnp.isfinite(rise), rise, 0.0) * doublings

    def describe(self, name_of: Callable[[Any], str] = lambda _: "…") -> str:
        """The distribution as it would be typed, with `name_of` standing in for arguments that are not known yet."""
        keywords = any(field.default is None for field in _argument_fields(self))
        parts = [
            f"{name}={spelled(value, name_of)}" if keywords else spelled(value, name_of)
            for name, value in self.arguments.items()
        ]
        if self.shape:
            parts.append(f"shape={self.shape[0] if len(self.shape) == 1 else self.shape!r}")
        if self.per is not None:
            parts.append(f"per={self.per!r}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def __repr__(self) -> str:
        return self.describe()


class Tailed(Distribution):
    """A distribution of single numbers whose cdf is computed in log space."""

    @abc.abstractmethod
    def log_tails(self, value: ArrayLike) -> Pair: ...

    def cdf(self, value: ArrayLike) -> jax.Array:
        return jnp.exp(log_tails_of(self, value)[0])

    def survival(self, value: ArrayLike) -> jax.Array:
        return jnp.exp(log_tails_of(self, value)[1])

    def _log_mass_between(self, low: ArrayLike, high: ArrayLike) -> jax.Array:
        """The difference of two tails, or the midpoint rule where the interval is so narrow that they cancel."""
        outer, inner = self._nested_tails(low, high)
        log_ratio = jnp.where(inner == -jnp.inf, -jnp.inf, inner - outer)
        is_narrow = (log_ratio > -NARROW) & (high > low) & jnp.isfinite(high - low)
        width, middle = jnp.where(is_narrow, high - low, 1.0), jnp.add(low, high) / 2
        middle = jnp.ceil(middle) if is_discrete(self.support) else middle
        log_height = self.log_density(jnp.where(is_narrow, middle, scalar_support(self).inner_point))
        # The midpoint rule must agree with what is left of the difference: it would not across a valley.
        share = jnp.exp(jax.lax.stop_gradient(log_height - outer)) * width
        is_narrow &= jnp.abs(share + log_ratio) < TAIL_ERROR
        rest = jnp.where(is_narrow, width, jnp.maximum(-jnp.expm1(log_ratio), 0))
        return jnp.where(is_narrow, log_height, outer) + log_or_minus_infinity(rest)


# These two are not methods because binding a method of an Equinox module takes a tenth of a one-row prediction.
def _argument_fields(distribution: Distribution) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(distribution) if not field.metadata.get("static")]


def require_one_of(distribution: Distribution, first: str, second: str) -> None:
    if (getattr(distribution, first) is None) == (getattr(distribution, second) is None):
        raise ValueError(f"{type(distribution).__name__} takes exactly one of {first}= and {second}=.")


def checked_argument(owner: Any, field: dataclasses.Field[Any]) -> Any:
    """A field's value in float64, refused if it is known and breaks the field's requirement."""
    value = getattr(owner, field.name)
    parts = jax.tree.leaves(value, lambda part: isinstance(part, Distribution))
    if value is None or any(isinstance(part, Distribution) for part in parts):
        return value
    if any(map(is_traced, parts)):
        return jnp.asarray(value, float)
    where = f"{type(owner).__name__}'s {field.name}"
    if nw.dependencies.is_pandas_series(value) and value.index.dtype.kind not in "iu":
        raise ValueError(f"{where} is matched by position, not by label. Put it in order, and pass .to_numpy().")
    try:
        array = np.array(value, np.float64)
    except TypeError, ValueError:
        raise ValueError(f"{where} must be a number or an array; got {value!r}.") from None
    requirement = field.metadata.get("requirement")
    if requirement and not np.all(holds := requirement.holds(array)):
        raise ValueError(f"{where} must be {requirement.wording}; got {array[~holds].flat[0]}.")
    return array if array.ndim else float(array)


def spelled(value: Any, name_of: Callable[[Any], str] = lambda _: "…") -> str:
    """An argument as short text, with `name_of` standing in for one that is not known yet."""
    if isinstance(value, Distribution):
        return value.describe(name_of)
    if isinstance(value, list | tuple):
        return f"[{', '.join(spelled(part, name_of) for part in value)}]"
    if is_traced(value):
        return name_of(value)
    if np.ndim(value) == 0:
        return f"{value:.4g}" if isinstance(value, numbers.Real | jax.Array) else repr(value)
    if np.size(value) <= LISTED_VALUES:
        return spelled(np.asarray(value).tolist())
    return f"<{np.size(value)} values from {np.min(value):.3g} to {np.max(value):.3g}>"


def log_density_of(distribution: Distribution, value: ArrayLike) -> jax.Array:
    """The log density, and minus infinity outside the support, whatever the formula gives there."""
    inside = distribution.support.contains(value)
    log_density = distribution.log_density(value)
    return log_density if inside is True else jnp.where(inside, log_density, -jnp.inf)


compiled_log_density = jax.jit(log_density_of)


def scalar_support(distribution: Distribution) -> supports.Interval:
    """The support of a distribution of single numbers."""
    support = distribution.support
    assert isinstance(support, supports.Interval)
    return support


def log_tails_of(distribution: Distribution, value: ArrayLike) -> Pair:
    """`log_tails` at any value, even an infinite one, with a gradient of zero beyond the ends of the support."""
    support = scalar_support(distribution)
    low, high = support.bounds
    is_below, is_above = value < low if is_discrete(support) else value <= low, value >= high
    if is_known_to_equal(is_below | is_above, False):
        return distribution.log_tails(value)
    lower, upper = distribution.log_tails(jnp.where(is_below | is_above, support.inner_point, value))
    lower = jnp.where(is_below, -jnp.inf, jnp.where(is_above, 0.0, lower))
    return lower, jnp.where(is_below, 0.0, jnp.where(is_above, -jnp.inf, upper))


def given(*alternatives: ArrayLike | None) -> ArrayLike:
    """The one that is not None, among alternative arguments of which a distribution requires exactly one."""
    return next(value for value in alternatives if value is not None)
