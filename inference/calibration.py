"""Simulation-based calibration (Talts et al. 2018): python -m inference.calibration [replications] [pattern]

Draw parameters from the prior and data from the likelihood, then fit. If the engine is right, the truth's rank among
the posterior draws is uniform. The rank of the log likelihood is tested too, since it also sees errors in correlations.
"""

import contextlib
import re
import sys
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy import special, stats

import bayesml as bm
from bayesml.inference.split_hmc import SplitHMC
from bayesml.models.multilevel import engines

BINS, KEPT_DRAWS, FALSE_ALARMS = 10, 49, 0.01
X = np.random.default_rng(0).standard_normal((12, 2)) @ [[1, 0.8], [0, 0.6]] + 0.5
SHORT = bm.inference.MCMC(draws=200)


@dataclass
class Case:
    """The truth is simulated with NumPy and SciPy, so that the study shares no code with what it tests."""

    draw_truth: object
    likelihood: object
    fit: object


def _linear_truth(rng, classes=()):
    return {"coef": rng.normal(0, 1, (2, *classes)), "intercept": rng.normal(0, 1, classes)}


def _estimator(kind, method, **settings):
    def fit(y, seed):
        if kind is bm.LogisticRegression and len(set(y)) < settings.get("classes", 2):
            return None  # leaving out data sets by their y alone keeps the ranks uniform
        options = {name: value for name, value in settings.items() if name != "classes"}
        estimator = kind(bm.Normal(0, 1), intercept_prior=bm.Normal(0, 1), method=method, random_state=seed, **options)
        return estimator.fit(X, y).posterior_

    return fit


def _predictor(p):
    return X @ p["coef"] + p["intercept"]


class _Classes:
    def __init__(self, logits):
        self.probabilities = special.softmax(logits, 1)

    def rvs(self, random_state):
        return np.argmax(random_state.multinomial(1, self.probabilities), 1)

    def logpmf(self, y):
        return np.log(self.probabilities[np.arange(len(y)), y])


def _groups_truth(rng):
    spread = abs(rng.normal())
    return {"spread": spread, "effect": rng.normal(0, spread, 4)}


GROUP = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3])
GROUPS = bm.Model(
    {"spread": bm.HalfNormal(1), "effect": lambda p: bm.Normal(0, p["spread"], per="group")},
    lambda p, X: bm.Normal(p["effect"][X["group"]], 0.5),
)


PAIR = np.arange(80) // 2


def _formula(likelihood, method, groups, **prior):
    """The truth's "coef" multiplies the rows' one column, and "effect_g" has a value for each of the `groups`."""
    prior |= {"coef": bm.Normal(0, 1), "intercept": bm.Normal(0, 1), "sd_g": bm.HalfNormal(1.5)}
    rows, model = (
        {"x": np.cos(np.arange(len(groups))), "g": groups},
        bm.formula("~ x + (1 | g)", likelihood, prior=prior),
    )

    def truth(rng):
        found = {"coef": rng.normal(size=1), "intercept": rng.normal(), "sd_g": abs(rng.normal(0, 1.5))}
        found |= {"noise": abs(rng.normal())} if "noise" in prior else {}
        return found | {"effect_g": rng.normal(0, found["sd_g"], groups.max() + 1)}

    def distribution(p):
        f = p["intercept"] + p["coef"] * rows["x"] + p["effect_g"][groups]
        return stats.norm(f, p["noise"]) if likelihood is bm.Normal else stats.bernoulli(special.expit(f))

    def fit(y, seed):
        """Data sets on which "auto" would fall back on chains are left out, since those have a case of their own."""
        chains = mock.Mock(side_effect=LookupError) if method == "auto" else engines._chains
        with mock.patch.object(engines, "_chains", chains), contextlib.suppress(LookupError):
            return bm.fit(model, rows, y, method, random_state=seed)

    return Case(truth, distribution, fit)


def _words_truth(rng):
    return {"class_share": rng.dirichlet([1, 1]), "words": rng.dirichlet([0.5] * 3, 2)}


class _Labelled:
    """Twelve rows, each a label and then the counts of `length` words."""

    def __init__(self, share, words, length):
        self.share, self.words, self.length = share, words, length

    def rvs(self, random_state):
        labels = random_state.choice(2, 12, p=self.share)
        return np.column_stack([labels, random_state.multinomial(self.length, self.words[labels])])

    def logpmf(self, rows):
        return np.log(self.share[rows[:, 0]]) + special.xlogy(rows[:, 1:], self.words[rows[:, 0]]).sum(1)


def _fit_words(rows, seed):
    estimator = bm.MultinomialNaiveBayes(bm.Dirichlet(0.5), random_state=seed)
    return estimator.partial_fit(rows[:, 1:], rows[:, 0], classes=[0, 1]).posterior_


def _noisy_truth(rng):
    return _linear_truth(rng) | {"noise": abs(rng.normal())}


CASES = {
    "exact, known noise": Case(
        _linear_truth, lambda p: stats.norm(_predictor(p), 0.7), _estimator(bm.LinearRegression, "exact", noise=0.7)
    ),
    "exact, unknown noise": Case(
        _noisy_truth,
        lambda p: stats.norm(_predictor(p), p["noise"]),
        _estimator(bm.LinearRegression, "exact", noise=bm.HalfNormal(1)),
    ),
    "exact, naive Bayes": Case(_words_truth, lambda p: _Labelled(p["class_share"], p["words"], 4), _fit_words),
    "split HMC, logistic": Case(
        _linear_truth, lambda p: stats.bernoulli(special.expit(_predictor(p))), _estimator(bm.LogisticRegression, SHORT)
    ),
    "split HMC, three classes": Case(
        lambda rng: _linear_truth(rng, (3,)),
        lambda p: _Classes(_predictor(p)),
        _estimator(bm.LogisticRegression, SHORT, classes=3),
    ),
    "split HMC, Poisson": Case(
        _linear_truth,
        lambda p: stats.poisson(np.exp(_predictor(p))),
        _estimator(bm.PoissonRegression, SHORT, dispersion=0),
    ),
    "formula, integral over scales": _formula(bm.Normal, "laplace", GROUP, noise=bm.HalfNormal(1)),
    "formula, importance sampling": _formula(bm.Bernoulli, "auto", np.arange(320) // 8),
    "formula, split HMC": _formula(bm.Bernoulli, bm.inference.MCMC(draws=75, warmup=30), PAIR),
    "integral over scales, by hand": Case(
        _groups_truth,
        lambda p: stats.norm(p["effect"][GROUP], 0.5),
        lambda y, seed: bm.fit(GROUPS, {"group": GROUP}, y, "laplace", random_state=seed),
    ),
    "NUTS, groups": Case(
        _groups_truth,
        lambda p: stats.norm(p["effect"][GROUP], 0.5),
        lambda y, seed: bm.fit(GROUPS, {"group": GROUP}, y, SHORT, random_state=seed),
    ),
}


def ranks(case, replications):
    """As (replication, quantity)."""
    rng, found = np.random.default_rng(1), []

    def quantities(values, y):
        likelihood = case.likelihood(values)
        log_likelihood = (likelihood.logpmf if hasattr(likelihood, "logpmf") else likelihood.logpdf)(y).sum()
        return np.concatenate([*map(np.ravel, values.values()), [log_likelihood]])

    while len(found) < replications:
        truth = case.draw_truth(rng)
        y = case.likelihood(truth).rvs(random_state=rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bm.ConvergenceWarning)
            posterior = case.fit(y, len(found))
        if posterior is not None:
            pooled = {name: np.concatenate(posterior.draws[name]) for name in truth}
            thinned = np.linspace(0, len(next(iter(pooled.values()))) - 1, KEPT_DRAWS).astype(int)
            drawn = [quantities({name: value[draw] for name, value in pooled.items()}, y) for draw in thinned]
            found.append(np.sum(drawn < quantities(truth, y), 0))
    return np.array(found)


def uniformity(case, replications):
    """The least chi-squared p-value over the quantities, multiplied by their number."""
    bins = ranks(case, replications) * BINS // (KEPT_DRAWS + 1)
    return min(1, bins.shape[1] * min(stats.chisquare(np.bincount(column, minlength=BINS)).pvalue for column in bins.T))


def broken_sampler():
    """Split HMC whose energy and force are doubled, so that it samples the square of the posterior."""
    remainder = SplitHMC._remainder

    def doubled(chains, position):
        energy, force = remainder(chains, position)
        return 2 * energy, 2 * force - position

    return mock.patch.object(SplitHMC, "_remainder", doubled)


def main(replications=500, pattern=""):
    """Run the engines whose names match the pattern."""
    print("| engine | adjusted p-value | ranks |\n|---|---|---|")

    def is_uniform(name, case):
        p = uniformity(case, int(replications))
        verdict = p > FALSE_ALARMS / len(CASES)
        print(f"| {name} | {p:.2g} | {'uniform' if verdict else 'not uniform'} |", flush=True)
        return verdict

    verdicts = [is_uniform(name, case) for name, case in CASES.items() if re.search(pattern, name)]
    with broken_sampler():
        verdicts.append(not is_uniform("split HMC, broken on purpose", CASES["split HMC, logistic"]))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
