"""Every distribution's density, tails and gradients at random extreme arguments, against exact arithmetic."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import HALF, ONE, lgamma
from scipy import special

import bayesml as bm
from bayesml.distributions.base import log_density_of, log_tails_of

POINTS = 16


class Case(NamedTuple):
    """Each function takes the arguments, and `density` and `tails` then the value. `draw` gives both."""

    make: Callable
    draw: Callable
    density: Callable
    tails: Callable | None = None
    whole: tuple[int, ...] = ()  # the coordinates that have no derivative
    value: Callable = lambda x: x
    shapes: tuple[int, ...] = ()  # the coordinates that are shapes of an incomplete beta or gamma function


def decades(rng, least, most):
    return 10 ** rng.uniform(least, most)


def score(rng, most=2.5):
    """Standard deviations from the centre: ordinary half of the time, and otherwise of any magnitude."""
    return rng.normal(0, 2) if rng.random() < 0.5 else rng.choice([-1, 1]) * decades(rng, -9, most)


def near(rng, size, most=8):
    """A value for a gamma variable of this shape."""
    return (size + 1) * np.exp(np.clip(score(rng) / np.sqrt(size + 1), -200, most))


def located(kind, density, tails, reach, *shapes):
    def draw(rng):
        scale = decades(rng, -50, 50)
        loc = scale * rng.normal()
        return *(decades(rng, *span) for span in shapes), loc, scale, loc + scale * score(rng, reach)

    return Case(
        kind,
        draw,
        lambda *at: density(*at[:-3], (at[-1] - at[-3]) / at[-2]) - at[-2].ln(),
        lambda *at: tails(*at[:-3], (at[-1] - at[-3]) / at[-2]),
    )


def halved(kind, whole):
    def draw(rng):
        *shapes, loc, scale, x = whole.draw(rng)
        return *shapes, scale, abs(x - loc)

    def tails(*at):
        upper = 2 * whole.tails(*at[:-2], 0, *at[-2:])[1]
        return 1 - upper, upper

    return Case(kind, draw, lambda *at: whole.density(*at[:-2], 0, *at[-2:]) + Decimal(2).ln(), tails)


def by_logarithm(case, make, number=0, log=np.log, exp=lambda x: x.exp()):
    """The same case, with one argument given as its logarithm or its log odds."""

    def changed(function, at):
        return *at[:number], function(at[number]), *at[number + 1 :]

    return case._replace(
        make=make,
        draw=lambda rng: changed(log, case.draw(rng)),
        density=lambda *at: case.density(*changed(exp, at)),
        tails=lambda *at: case.tails(*changed(exp, at)),
    )


def truncated(base):
    """Bounds on either side of the value, however far out that is: close, distant or infinite."""
    is_whole = bool(base.whole)

    def draw(rng):
        *arguments, x = base.draw(rng)
        ends = [x + side * (abs(x) + is_whole) * decades(rng, rng.uniform(-9, -1), -0.1) for side in (-1, 1)]
        ends = [end if rng.random() < 0.7 else side * np.inf for end, side in zip(ends, (-1, 1), strict=True)]
        return *arguments, *ends, x

    def mass(arguments, low, high):
        least, most = (Decimal(float(end)) for end in base.make(*map(float, arguments)).support.bounds)
        (below, above), (within, beyond) = (
            (0, ONE) if end < least or end == -np.inf else (ONE, 0) if end >= most else base.tails(*arguments, end)
            for end in (low, high)
        )
        return above - beyond if above < HALF else within - below

    def density(*at):
        *arguments, low, high, x = at
        if is_whole:
            low, high = low.to_integral_value("ROUND_CEILING") - 1, high.to_integral_value("ROUND_FLOOR")
        return base.density(*arguments, x) - mass(arguments, low, high).ln()

    whole = (*(number for number in base.whole if number >= 0), -3, -2, -1) if is_whole else ()
    return Case(lambda *at: bm.Truncated(base.make(*at[:-2]), *at[-2:]), draw, density, whole=whole, shapes=base.shapes)


def draw_gamma(rng):
    shape, rate = decades(rng, -10, 8), decades(rng, -50, 50)
    return shape, rate, near(rng, shape) / rate


def draw_inverse_gamma(rng):
    shape, rate, x = draw_gamma(rng)
    return shape, 1 / rate, 1 / (x * rate**2)


def draw_weibull(rng):
    scale, shape = decades(rng, -50, 50), decades(rng, -2, 4)
    return scale, shape, scale * np.exp(np.clip(min(score(rng), 12) / shape, -100, 100))


def draw_beta(rng):
    a, b = decades(rng, -6, 8), decades(rng, -6, 8)
    return a, b, special.expit(np.clip(np.log(a / b) + score(rng) * np.sqrt(1 / a + 1 / b), -200, 15))


def draw_binomial(rng):
    total, p = np.ceil(decades(rng, 0, 9)), special.expit(np.clip(score(rng), -100, 15))
    return total, p, np.clip(np.round(total * p + score(rng) * np.sqrt(total * p * (1 - p))), 0, total - 1)


def draw_poisson(rng):
    rate = decades(rng, -100, 0) if rng.random() < 0.2 else decades(rng, 0, 9)
    return rate, np.floor(near(rng, rate))


def draw_negative_binomial(rng):
    rate, concentration = decades(rng, -6, 8), decades(rng, -10, 20)
    size = min(rate, concentration)
    return rate, concentration, np.floor(near(rng, size) * (rate + 1) / (size + 1))


def draw_dirichlet(rng):
    counts = np.array([decades(rng, -4, 12) for _ in range(3)])
    shares = np.array([near(rng, count, 2) for count in counts])
    first, second = np.clip(np.round(shares[:2] / shares.sum() * 2**40), 1, 2**39 - 1) / 2**40  # they sum exactly
    return *counts, first, second


def dirichlet(a, b, c, x, y):
    pairs = (a, x), (b, y), (c, 1 - x - y)
    return lgamma(a + b + c) + sum((count - 1) * share.ln() - lgamma(count) for count, share in pairs)


def bivariate(first, second, r, x, y):
    rest = (1 - r * r).sqrt()
    return exact.normal(x / first) + exact.normal((y / second - r * x / first) / rest) - (first * second * rest).ln()


def draw_bivariate(rng):
    first, second = decades(rng, -30, 30), decades(rng, -30, 30)
    return first, second, np.tanh(rng.uniform(-6, 6)), first * score(rng), second * score(rng)


def words(p, concentration, first, second):
    pairs = (concentration * p, first), (concentration * (1 - p), second)
    each = sum(lgamma(start + count) - lgamma(start) for start, count in pairs)
    return each - lgamma(concentration + first + second) + lgamma(concentration)


def mixed(weight, shift, parts):
    return [weight * a + (1 - weight) * b for a, b in zip(parts(0), parts(shift), strict=True)]


NORMAL = located(bm.Normal, exact.normal, exact.normal_tails, 3)
STUDENT = located(bm.StudentT, exact.student, exact.student_tails, 3, (-2, 20))
CAUCHY = located(bm.Cauchy, lambda z: exact.student(ONE, z), lambda z: exact.student_tails(ONE, z), 200)
BERNOULLI = Case(
    bm.Bernoulli,
    lambda rng: (special.expit(np.clip(score(rng), -300, 15)), 0),
    lambda p, y: (1 - p).ln(),
    lambda p, y: (1 - p, p),
    (-1,),
)
BINOMIAL = Case(
    bm.Binomial,
    draw_binomial,
    lambda n, p, y: exact.binomial(y, n - y, p / (1 - p)),
    lambda n, p, y: exact.beta_tails(n - y, y + 1, (1 - p) / p),
    (0, -1),
)
POISSON = Case(
    bm.Poisson,
    draw_poisson,
    lambda rate, y: y * rate.ln() - rate - lgamma(y + 1),
    lambda rate, y: exact.gamma_tails(y + 1, rate)[::-1],
    (-1,),
)
NEGATIVE_BINOMIAL = Case(
    bm.NegativeBinomial,
    draw_negative_binomial,
    lambda rate, k, y: exact.binomial(y, k, rate / k) + (k / (k + y)).ln(),
    lambda rate, k, y: exact.beta_tails(k, y + 1, k / rate),
    (-1,),
    shapes=(1,),
)
LOGIT = {"log": special.logit, "exp": lambda x: 1 / (1 + (-x).exp())}
SCALARS = {
    "Normal": NORMAL,
    "StudentT": STUDENT,
    "Cauchy": CAUCHY,
    "Laplace": located(
        bm.Laplace, lambda z: HALF.ln() - abs(z), lambda z: exact.symmetric_tails(z, (-abs(z)).exp()), 5
    ),
    "Logistic": located(
        bm.Logistic, lambda z: z - 2 * (1 + z.exp()).ln(), lambda z: (1 / (1 + (-z).exp()), 1 / (1 + z.exp())), 5
    ),
    "HalfNormal": halved(bm.HalfNormal, NORMAL),
    "HalfCauchy": halved(bm.HalfCauchy, CAUCHY),
    "HalfStudentT": halved(bm.HalfStudentT, STUDENT),
    "LogNormal": Case(
        bm.LogNormal,
        lambda rng: (loc := rng.normal(0, 20), scale := decades(rng, -4, -0.5), np.exp(loc + scale * score(rng))),
        lambda loc, scale, x: NORMAL.density(loc, scale, x.ln()) - x.ln(),
        lambda loc, scale, x: NORMAL.tails(loc, scale, x.ln()),
    ),
    "Exponential": Case(
        bm.Exponential,
        lambda rng: (rate := decades(rng, -50, 50), near(rng, 0) / rate),
        lambda rate, x: rate.ln() - rate * x,
        lambda rate, x: exact.gamma_tails(ONE, rate * x),
    ),
    "Gamma": Case(bm.Gamma, draw_gamma, exact.gamma, lambda a, rate, x: exact.gamma_tails(a, rate * x), shapes=(0,)),
    "InverseGamma": Case(
        bm.InverseGamma,
        draw_inverse_gamma,
        lambda a, rate, x: exact.gamma(a, rate, 1 / x) - 2 * x.ln(),
        lambda a, rate, x: exact.gamma_tails(a, rate / x)[::-1],
        shapes=(0,),
    ),
    "Weibull": Case(
        bm.Weibull,
        draw_weibull,
        lambda scale, k, x: (k / x).ln() + k * (x / scale).ln() - (x / scale) ** k,
        lambda scale, k, x: exact.gamma_tails(ONE, (x / scale) ** k),
    ),
    "Beta": Case(
        bm.Beta,
        draw_beta,
        lambda a, b, x: (a - 1) * x.ln() + (b - 1) * (1 - x).ln() - exact.lbeta(a, b),
        lambda a, b, x: exact.beta_tails(a, b, x / (1 - x)),
        shapes=(0, 1),
    ),
    "Uniform": Case(
        bm.Uniform,
        lambda rng: (low := -decades(rng, -50, 50), decades(rng, -50, 50), low * rng.random()),
        lambda low, high, x: -(high - low).ln(),
        lambda low, high, x: ((x - low) / (high - low), (high - x) / (high - low)),
    ),
    "Mixture": Case(
        lambda weight, shift: bm.Mixture(jnp.stack([weight, 1 - weight]), [bm.Normal(), bm.Normal(shift)]),
        lambda rng: (special.expit(np.clip(score(rng), -300, 15)), score(rng), score(rng)),
        lambda weight, shift, x: mixed(weight, shift, lambda loc: [exact.normal(x - loc).exp()])[0].ln(),
        lambda weight, shift, x: mixed(weight, shift, lambda loc: exact.normal_tails(x - loc)),
    ),
    "Bernoulli": BERNOULLI,
    "Binomial": BINOMIAL,
    "Poisson": POISSON,
    "NegativeBinomial": NEGATIVE_BINOMIAL,
}
CASES = {
    **SCALARS,
    **{f"Truncated {name}": truncated(case) for name, case in SCALARS.items() if name != "Bernoulli"},
    "Bernoulli logits": by_logarithm(BERNOULLI, lambda t: bm.Bernoulli(logits=t), **LOGIT),
    "Binomial logits": by_logarithm(BINOMIAL, lambda n, t: bm.Binomial(n, logits=t), 1, **LOGIT),
    "Poisson log_rate": by_logarithm(POISSON, lambda t: bm.Poisson(log_rate=t)),
    "NegativeBinomial log_rate": by_logarithm(NEGATIVE_BINOMIAL, lambda t, k: bm.NegativeBinomial(None, k, t)),
    "Truncated at one": Case(
        lambda rate, k: bm.Truncated(bm.NegativeBinomial(rate, k), 1),
        lambda rng: np.add(draw_negative_binomial(rng), [0, 0, 1]),
        lambda rate, k, y: NEGATIVE_BINOMIAL.density(rate, k, y) - (1 - (k / (k + rate)) ** k).ln(),
        whole=(-1,),
    ),
    "Flat": Case(lambda _: bm.Flat(), lambda rng: (1, score(rng, 300)), lambda _, x: 0),
    "HalfFlat": Case(lambda _: bm.HalfFlat(), lambda rng: (1, abs(score(rng, 300))), lambda _, x: 0),
    "Categorical": Case(
        lambda a, b: bm.Categorical(logits=jnp.stack([a, b, 0 * a])),
        lambda rng: (score(rng, 5), score(rng, 5), 1),
        lambda a, b, y: b - (a.exp() + b.exp() + 1).ln(),
        whole=(-1,),
    ),
    "OrderedLogistic": Case(
        lambda f, low, gap: bm.OrderedLogistic(f, jnp.stack([low, low + gap])),
        lambda rng: (score(rng, 2), rng.normal(), decades(rng, -3, 2), 1),
        lambda f, low, gap, y: (1 / (1 + (f - low - gap).exp()) - 1 / (1 + (f - low).exp())).ln(),
        whole=(-1,),
    ),
    "ZeroInflated": Case(
        lambda rate, t: bm.ZeroInflated(bm.Poisson(rate), logits=t),
        lambda rng: (decades(rng, -9, 2), score(rng, 2), rng.integers(2)),
        lambda rate, t, y: ((POISSON.density(rate, y).exp() + (y == 0) * t.exp()) / (1 + t.exp())).ln(),
        whole=(-1,),
    ),
    "Hurdle": Case(
        lambda rate, t: bm.Hurdle(bm.Poisson(rate), logits=t),
        lambda rng: (decades(rng, -9, 2), score(rng, 2), 2 * rng.integers(2)),
        lambda rate, t, y: (POISSON.density(rate, y) - (1 - (-rate).exp()).ln() if y else t) - (1 + t.exp()).ln(),
        whole=(-1,),
    ),
    "Censored": Case(
        lambda loc: bm.Censored(bm.Normal(loc), right=True),
        lambda rng: (rng.normal(), score(rng)),
        lambda loc, x: exact.normal_tails(x - loc)[1].ln(),
    ),
    "Generative": Case(
        lambda t, loc: bm.Generative(bm.Bernoulli(logits=t), bm.Normal(jnp.array([[0], [loc]]))).given(np.ones((1, 1))),
        lambda rng: (score(rng, 5), score(rng, 5), 1),
        lambda t, loc, y: exact.normal(1 - loc) - (1 + (-t).exp()).ln(),
        whole=(-1,),
    ),
    "Ordered": Case(
        lambda scale: bm.Ordered(bm.Normal(0, scale)),
        lambda rng: (scale := decades(rng, -50, 50), *np.sort([scale * score(rng), scale * score(rng)])),
        lambda scale, x, y: NORMAL.density(0, scale, x) + NORMAL.density(0, scale, y) + Decimal(2).ln(),
        value=lambda x, y: jnp.stack([x, y]),
    ),
    "Dirichlet": Case(
        lambda *counts: bm.Dirichlet(jnp.stack(counts)),
        draw_dirichlet,
        dirichlet,
        value=lambda x, y: jnp.stack([x, y, 1 - x - y]),
    ),
    "MultivariateNormal": Case(
        lambda a, b, r: bm.MultivariateNormal(0, jnp.array([[a * a, r * a * b], [r * a * b, b * b]])),
        draw_bivariate,
        bivariate,
        value=lambda x, y: jnp.stack([x, y]),
    ),
    "LKJ": Case(
        lambda concentration: bm.LKJ(2, concentration),
        lambda rng: (eta := decades(rng, -4, 6), np.tanh(np.clip(score(rng) / np.sqrt(eta), -6, 6))),
        lambda eta, r: (eta - 1) * (1 - r * r).ln() - exact.lbeta(eta, HALF),
        value=lambda r: jnp.array([[1, r], [r, 1]]),
    ),
    "BagOfWords": Case(
        lambda p, concentration: bm.BagOfWords(jnp.stack([p, 1 - p]), concentration),
        lambda rng: (decades(rng, -30, -0.1), decades(rng, -5, 20), *rng.geometric(0.2, 2) - 1),
        words,
        whole=(-2, -1),
        value=lambda x, y: jnp.stack([x, y]),
    ),
}


def test_every_distribution_has_a_case():
    public = {name for name in bm.distributions.__all__ if isinstance(getattr(bm.distributions, name), type)}
    assert {name.split()[0] for name in CASES} == public - {"Distribution"}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_exact_arithmetic(name):
    case, rng = CASES[name], np.random.default_rng(list(name.encode()))
    points = np.array([case.draw(rng) for _ in range(POINTS)], float)
    size, n_values = points.shape[1], case.value.__code__.co_argcount
    moving = [number for number in range(size) if not {number, number - size} & set(case.whole)]

    def ours(*at):
        distribution, value = case.make(*at[:-n_values]), case.value(*at[-n_values:])
        tails = log_tails_of(distribution, value) if case.tails else ()
        return [jnp.reshape(log_density_of(distribution, value), ()), *tails]

    def truth(*at):
        return [Decimal(case.density(*at)), *(tail.ln() for tail in (case.tails(*at) if case.tails else ()))]

    # Run operation by operation, the cases share their compilations.
    with jax.enable_x64(True):
        values, backward = jax.vjp(jax.vmap(ours), *map(jnp.asarray, points.T))
        slopes = [backward(list(jnp.asarray(unit[:, None] * np.ones(POINTS)))) for unit in np.eye(len(values))]
        cdf = jax.vmap(lambda *at: case.make(*at[:-1]).cdf(at[-1]))(*points.T) if case.tails else None
    found = np.array(slopes)[:, moving].T * np.where(np.isinf(points), 1, points)[:, moving, None]
    for number, point in enumerate(points):
        right, *elasticities = np.array(exact.with_elasticities(truth, point, moving))
        sensitivity, where = np.abs(elasticities).max(0), f"at {point.tolist()}"
        is_tiny = np.any(point[list(case.shapes)] < 1e-6)  # the tails keep six digits, and their difference fewer
        least = (1e-5 if case.tails else 1e-3) if is_tiny else 2e-7
        room = least + 1e-9 * np.abs(right) + 1e-13 * sensitivity  # the last is for the rounding of arguments
        assert np.all(np.abs(np.array(values)[:, number] - right) <= room), (where, np.array(values)[:, number], right)
        assert np.all(np.abs(found[number] - elasticities) <= max(least, 1e-5) * (1 + sensitivity)), (
            where,
            found[number],
            elasticities,
        )
        if case.tails:
            assert float(cdf[number]) == pytest.approx(np.exp(right[1]), rel=room[1], abs=1e-300), where
