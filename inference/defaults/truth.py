"""A ladder in which the truth is drawn from the model's own prior, so that 90% intervals must hold it 90% of the time.

Under "given" the estimator is told that prior. Under "auto" it has no arguments, and the truth comes from a member of
the family of priors that it learns among.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Matern

import bayesml as bm
from bayesml.posterior.predictive import tails
from inference.defaults import gates
from inference.defaults.peers import Peers
from inference.defaults.simulated import PAIRED, design, observe
from inference.defaults.trials import Findings, Trial

type Covered = dict[str, np.ndarray]  # for each kind of interval, whether each one held the truth

NEW_ROWS = 100
PREDICTOR_SD = 1.5  # on the scale of logits or of the noise: a signal that is plain, yet leaves doubt


class Rung(NamedTuple):
    """A size of problem. Larger ones have fewer replicates, since each has more intervals and costs more."""

    kind: str
    rows: int
    columns: int
    replicates: int


LINEAR_MODELS = {
    "number": bm.LinearRegression,
    "count": bm.PoissonRegression,
    "class": bm.LogisticRegression,
}
LINEAR_RUNGS = [
    Rung("dense", 200, 12, 12),
    Rung("dense", 100, 500, 6),
    Rung("words", 300, 10_000, 6),
    Rung("levels", 12_000, 4000, 4),
    Rung("words", 5000, 5000, 4),
]
CLASSES, SOFTMAX_RUNGS = 5, [Rung("dense", 300, 12, 8), Rung("words", 300, 2000, 4)]
PROCESS_MODELS = {"number": bm.GaussianProcessRegressor, "class": bm.GaussianProcessClassifier}
PROCESS_RUNGS = [Rung("dense", 40, 3, 20), Rung("dense", 300, 3, 8)]
RATING_RUNGS = [Rung("ids", 1000, 500, 4), Rung("ids", 10_000, 200, 3)]  # its columns are the ids of each side
WORD_RUNGS = [Rung("words", 40, 50, 30), Rung("words", 400, 2000, 10)]


def trials(cache: Peers) -> Iterator[Trial]:
    def trial(model: type, replicate: Callable[..., Covered], rung: Rung, prior: str, **settings: Any) -> Trial:
        classes = f"-{CLASSES}-classes" if settings.get("shape") else ""
        one = functools.partial(replicate, model, rung, prior == "given", **settings)
        case = f"truth/{prior}/{rung.kind}-{rung.rows}x{rung.columns}{classes}"
        return Trial(case, model.__name__, functools.partial(measure, one, rung.replicates))

    for prior in ("given", "auto"):
        for task, model in LINEAR_MODELS.items():
            yield from (trial(model, linear, rung, prior, task=task) for rung in LINEAR_RUNGS)
        for rung in SOFTMAX_RUNGS:
            yield trial(bm.LogisticRegression, linear, rung, prior, task="class", shape=(CLASSES,))
        for task, model in PROCESS_MODELS.items():
            yield from (trial(model, _process, rung, prior, task=task) for rung in PROCESS_RUNGS)
        yield from (trial(bm.MatrixFactorization, _factorization, rung, prior) for rung in RATING_RUNGS)
        yield from (trial(bm.MultinomialNaiveBayes, _words, rung, prior) for rung in WORD_RUNGS)


def measure(replicate: Callable[..., Covered], count: int) -> Findings:
    found = [replicate(rng=np.random.default_rng(seed)) for seed in range(count)]
    checks = []
    for name in found[0]:
        covered = np.stack([one[name].ravel() for one in found])
        replicates = np.repeat(np.arange(count), covered.shape[1])
        checks.append(gates.coverage(name, covered.ravel(), replicates, *gates.TRUTH_COVERAGE))
    return Findings(checks, {})


def _holds_mean(fitted: Any, X: Any, mean: np.ndarray) -> Covered:
    lower, upper = fitted.predictive(X).mean_interval(gates.LEVEL)
    return {"mean": (lower <= mean) & (mean <= upper)}


def linear(
    model: Any, rung: Rung, is_given: bool, rng: np.random.Generator, task: str, shape: tuple[int, ...] = ()
) -> Covered:
    """The default prior's scales depend on the columns alone, up to one factor, so a fit to noise reveals them."""
    X, train = design(rung.kind, rung.rows + NEW_ROWS, rung.columns, rng), slice(0, rung.rows)
    scale = np.ones((rung.columns, *shape))
    if not is_given:
        noise = observe(task, np.zeros((rung.rows, *shape)), rng)[0]
        scale = scale * model(method="map").fit(X[train], noise).model_.prior["coef"].scale
    size = PREDICTOR_SD / 2 if task == "count" else PREDICTOR_SD  # counts take the exponential of it
    scale *= size / np.sqrt(np.mean(X[train] ** 2 @ scale**2))
    coef = rng.normal(0, scale)
    y, mean = observe(task, X @ coef + rng.normal(0, 0.5, shape), rng)
    given = {"prior": bm.Normal(0, scale.flat[0]), "intercept_prior": bm.Normal(0, 0.5)}
    fitted = model(**given if is_given else {}).fit(X[train], y[train])
    lower, upper = (fitted.posterior_.representation.quantile(tail)["coef"] for tail in tails(gates.LEVEL))
    covered, new = (lower <= coef) & (coef <= upper), slice(rung.rows, None)
    return {"coefficients": covered, "correlated coefficients": covered[PAIRED]} | _holds_mean(
        fitted, X[new], mean[new]
    )


def _process(model: Any, rung: Rung, is_given: bool, rng: np.random.Generator, task: str) -> Covered:
    X, lengths = rng.normal(size=(rung.rows + NEW_ROWS, rung.columns)), rng.lognormal(np.log(2), 0.5, rung.columns)
    y, mean = observe(
        task, PREDICTOR_SD * np.linalg.cholesky(Matern(lengths, nu=2.5)(X)) @ rng.normal(size=len(X)), rng
    )
    given = {"kernel": bm.kernels.Matern(lengths, PREDICTOR_SD**2), "optimize": False}
    given |= {"noise": 1.0, "normalize_y": False} if task == "number" else {}
    fitted = model(**given if is_given else {}).fit(X[: rung.rows], y[: rung.rows])
    return _holds_mean(fitted, X[rung.rows :], mean[rung.rows :])


def _factorization(model: Any, rung: Rung, is_given: bool, rng: np.random.Generator) -> Covered:
    rank, sd = 3, 0.7
    (users, items), biases = rng.normal(0, sd, (2, rung.columns, rank)), rng.normal(0, sd, (2, rung.columns))
    X = rng.integers(rung.columns, size=(rung.rows + 5 * NEW_ROWS, 2))
    y, mean = observe("number", np.vecdot(users[X[:, 0]], items[X[:, 1]]) + biases[[0, 1], X].sum(1), rng)
    given = {"rank": rank, "prior": bm.Normal(0, sd), "noise": 1.0}
    fitted = model(**given if is_given else {}).fit(X[: rung.rows], y[: rung.rows])
    return _holds_mean(fitted, X[rung.rows :], mean[rung.rows :])


def _words(model: Any, rung: Rung, is_given: bool, rng: np.random.Generator) -> Covered:
    concentration, length = 2.0, 10
    shares, second = rng.dirichlet(np.full(rung.columns, concentration), 2), rng.random()
    y = np.r_[0, 1, rng.random(rung.rows + NEW_ROWS - 2) < second].astype(int)
    X = rng.multinomial(length, shares[y])
    mean = observe("class", X @ np.log(shares).T + np.log([1 - second, second]), rng)[1]
    fitted = model(bm.Dirichlet(concentration) if is_given else "auto").fit(X[: rung.rows], y[: rung.rows])
    return _holds_mean(fitted, X[rung.rows :], mean[rung.rows :])
