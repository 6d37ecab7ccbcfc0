"""Textbook densities and tails in decimal arithmetic, with so many digits that no cancellation matters."""

import decimal
import itertools
from decimal import Decimal

CONTEXT = decimal.Context(prec=110, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")
HALF, ONE = Decimal("0.5"), Decimal(1)
STEP = Decimal("1e-16")  # relative, of a central difference
CONVERGED = Decimal("1e-48")
STIRLING = [(1, 12), (-1, 360), (1, 1260), (-1, 1680), (1, 1188), (-691, 360360), (1, 156), (-3617, 122400)]
LOG_TAU = CONTEXT.multiply(2, PI).ln(CONTEXT)


def lgamma(x):
    product = ONE
    while x < 200:
        product, x = product * x, x + 1
    series = sum(top / (bottom * x ** (2 * k + 1)) for k, (top, bottom) in enumerate(STIRLING))
    return (x - HALF) * x.ln() - x + LOG_TAU / 2 + series - product.ln()


def lbeta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def beta_tails(a, b, odds):
    """Both tails of Beta(a, b), by the classical continued fraction and Lentz's method."""
    if odds > (a + 1) / (b + 1):
        return beta_tails(b, a, 1 / odds)[::-1]
    x = odds / (1 + odds)
    c, d = ONE, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for m in itertools.count(1):
        before = fraction
        for top in (m * (b - m) / (a + 2 * m - 1), -(a + m) * (a + b + m) / (a + 2 * m + 1)):
            term = top * x / (a + 2 * m)
            c, d = 1 + term / c, 1 / (1 + term * d)
            fraction *= c * d
        if abs(fraction / before - 1) < CONVERGED:
            break
    lower = (a * odds.ln() - (a + b) * (1 + odds).ln() - lbeta(a, b)).exp() * fraction / a
    return lower, 1 - lower


def gamma_tails(a, x):
    return beta_tails(a, Decimal("1e45"), x / Decimal("1e45"))


def symmetric_tails(z, beyond):
    """From the chance of a value further from the centre than z, on either side."""
    return (beyond / 2, 1 - beyond / 2)[:: 1 if z < 0 else -1]


def normal_tails(z):
    return symmetric_tails(z, gamma_tails(HALF, z * z / 2)[1])


def student_tails(df, z):
    return symmetric_tails(z, beta_tails(df / 2, HALF, df / z**2)[0])


def normal(z):
    return -(z * z + LOG_TAU) / 2


def student(df, z):
    return -lbeta(df / 2, HALF) - df.ln() / 2 - (df + 1) / 2 * (1 + z * z / df).ln()


def gamma(a, rate, x):
    return a * (rate * x).ln() - rate * x - lgamma(a) - x.ln()


def binomial(successes, failures, odds):
    ways = lgamma(successes + failures + 1) - lgamma(successes + 1) - lgamma(failures + 1)
    return ways + successes * odds.ln() - (successes + failures) * (1 + odds).ln()


def with_elasticities(function, point, moving):
    """A function's values, and θ ∂/∂θ of them for each of the `moving` coordinates θ, as floats."""
    with decimal.localcontext(CONTEXT):
        point = [Decimal(float(part)) for part in point]
        rows = [function(*point)]
        for number in moving:
            up, down = ([*point[:number], point[number] * (1 + step), *point[number + 1 :]] for step in (STEP, -STEP))
            rows.append([(high - low) / (2 * STEP) for high, low in zip(function(*up), function(*down), strict=True)])
        return [[float(part) for part in row] for row in rows]
