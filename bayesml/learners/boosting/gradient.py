"""Gradient boosting under any likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from bayesml.data.moments import target_unit
from bayesml.distributions import Bernoulli, Categorical, Flat, Normal, supports
from bayesml.errors import require_count
from bayesml.learners.boosting.base import MAX_DEPTH, TreeClassifier, TreeEnsemble, outputs_for, require_share
from bayesml.learners.boosting.booster import Settings
from bayesml.learners.boosting.constants import best_constant, require_possible
from bayesml.learners.boosting.likelihood import Likelihood
from bayesml.learners.boosting.loss import differentiated
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.boosting.spread import learn_spread
from bayesml.learners.boosting.training import Sample, deal, enough_folds, train
from bayesml.numerics.keys import read_seed
from bayesml.numerics.precision import float64
from bayesml.posterior import Predictive
from bayesml.posterior.representation import DataContext

PRIOR_ROWS = 5.0
MOST_ROUNDS, USUAL_ROUNDS = 1000, 100  # with early stopping, and without
LEAST_TO_STOP = 20  # distinct rows
HELD_ROWS = 1500  # further folds are held out until there are so many


class GradientBoosting(TreeEnsemble):
    def __init__(
        self,
        n_estimators: int | None = None,
        *,
        likelihood: Any = "auto",
        learning_rate: float = 0.1,
        max_depth: int = 6,
        min_samples_leaf: int = 5,
        prior: Any = "auto",
        early_stopping: bool = True,
        subsample: float = 1.0,
        colsample: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.likelihood = likelihood
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.prior = prior
        self.early_stopping = early_stopping
        self.subsample = subsample
        self.colsample = colsample
        self.random_state = random_state

    def _likelihood(self, default: type, n_outputs: int = 1) -> Likelihood:
        is_auto = isinstance(self.likelihood, str) and self.likelihood == "auto"
        return Likelihood.read(default if is_auto else self.likelihood, n_outputs)

    def _settings(self, unit: float = 1.0, has_scale: bool = False) -> Settings:
        prior, is_auto = self.prior, isinstance(self.prior, str) and self.prior == "auto"
        is_normal = (
            type(prior) is Normal and all(isinstance(a, float) for a in prior.arguments.values()) and not prior.loc
        )
        if not (is_auto or is_normal or type(prior) is Flat):
            raise ValueError(
                f'prior must be "auto", bm.Flat(), or a Normal about 0 such as bm.Normal(0, 1); got {prior!r}.'
            )
        return Settings(
            require_share("learning_rate", self.learning_rate, most=2),
            require_count("max_depth", self.max_depth, most=MAX_DEPTH),
            require_count("min_samples_leaf", self.min_samples_leaf),
            PRIOR_ROWS * is_auto,
            (unit / prior.scale) ** 2 if is_normal else 0.0,
            np.inf if has_scale else 1.0,
            require_share("subsample", self.subsample),
            require_share("colsample", self.colsample),
        )

    def _plan(self, sample: Sample, seed: int, by_class: bool, for_spread: bool = False) -> dict[str, Any]:
        """The rounds, and the rows to hold out."""
        held, stop_early, n_rows = [], False, len(sample.y)
        if (self.early_stopping or for_spread) and n_rows > 1:
            folds, distinct = deal(sample, seed, by_class)
            stop_early = bool(self.early_stopping) and distinct >= LEAST_TO_STOP
            count = enough_folds(n_rows, HELD_ROWS)
            held = [folds == fold for fold in range(count if stop_early or for_spread else 0)]
        usual = MOST_ROUNDS if stop_early else USUAL_ROUNDS
        rounds = usual if self.n_estimators is None else require_count("n_estimators", self.n_estimators)
        return {"most_rounds": rounds, "seed": seed, "held": held, "stop_early": stop_early}

    @property
    def validation_loss_(self) -> np.ndarray:
        """The mean loss on held-out rows after 0, 1, 2, ... rounds. It is empty if no rows were held out."""
        return self._result.history["validation loss"].copy()


class GradientBoostingClassifier(TreeClassifier, GradientBoosting):
    """A sum of trees as the logits of a Bernoulli likelihood, or of a categorical one for more than two classes.

    Blanks, infinities and categorical columns need no preparation.

    Parameters
    ----------
    n_estimators : int, optional
        The most rounds. By default 1,000 with early stopping, and 100 without.
    likelihood : "auto", distribution, its class or name, or function
        A function takes one row's score, or its vector of scores, and gives a distribution.
    learning_rate : float
        The weight of each tree. It is halved for a tree that would raise the training loss.
    max_depth : int
        From 1 to 12.
    min_samples_leaf : int
        A leaf must have about the curvature of this many average rows.
    prior : "auto", Normal or Flat
        On each leaf's value, which is its MAP estimate. "auto" is worth five average rows.
    early_stopping : bool
        Whether to keep the number of rounds that did best on held-out rows. The trees kept are fitted to all rows.
    subsample, colsample : float
        The share of the rows, and of the features, that each round sees.
    random_state : int, generator or None

    Examples
    --------
    >>> import bayesml as bm
    >>> X = {"city": ["Lima", "Oslo", "Pune", None] * 10}
    >>> bm.GradientBoostingClassifier().fit(X, ["hot", "cold", "hot", "cold"] * 10).predict({"city": ["Pune", None]})
    array(['hot', 'cold'], dtype=object)
    """

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        settings, seed = self._settings(), read_seed(self.random_state)
        data, binning, sample = self._read(X, y, sample_weight)
        n_outputs, log_counts = outputs_for(data.classes), np.log(np.bincount(sample.y.astype(int), sample.weights))
        likelihood = self._likelihood(Bernoulli if n_outputs == 1 else Categorical, n_outputs)
        if getattr(outline := likelihood.outline(n_outputs), "n_classes", len(log_counts)) != len(log_counts):
            raise ValueError(f"y has {len(log_counts)} classes, which does not suit this {type(outline).__name__}.")
        loss, start = differentiated(likelihood.loss, n_outputs), log_counts - log_counts.mean()
        if n_outputs == 1:
            start = np.diff(start)
        if not likelihood.argument and n_outputs == 1:
            start = np.array([best_constant(loss, sample.y, sample.side, sample.weights, [0.0])])
        trained = train(sample, loss, start, settings, **self._plan(sample, seed, by_class=True))
        context, history = (
            DataContext(data.schema, data.classes, (), seed, True),
            {"validation loss": trained.held_losses},
        )
        self.ensemble_ = Boosted(context, binning, trained.forest, history, likelihood)
        return self

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        mean = self._result.expected(scores)
        return np.column_stack([1 - mean, mean]) if mean.ndim == 1 else mean


class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    """A sum of trees as the location of a likelihood, with error bars that are learned from held-out rows.

    The other parameters are those of `GradientBoostingClassifier`.

    Parameters
    ----------
    likelihood : "auto", distribution, its class or name, or function
        "auto" is Gaussian. Of `bm.StudentT(4)`, `bm.Poisson` or your own distribution, the trees predict the location,
        the log rate, or else the first argument, and any scale is learned. A function takes one row's score and gives
        a distribution; the mean is then fitted at the scale that it states.
    spread : bool
        Whether further trees learn how the likelihood's scale varies from row to row.

    Examples
    --------
    >>> import numpy as np, bayesml as bm
    >>> x = np.linspace(0, 1, 2000)
    >>> fitted = bm.GradientBoostingRegressor().fit(x[:, None], np.random.default_rng(0).normal(x, 0.1 + x))
    >>> quiet, noisy = fitted.predictive([[0.1], [0.9]]).sd
    >>> bool(noisy > 3 * quiet)
    True
    """

    def __init__(
        self,
        n_estimators: int | None = None,
        *,
        likelihood: Any = "auto",
        spread: bool = True,
        learning_rate: float = 0.1,
        max_depth: int = 6,
        min_samples_leaf: int = 5,
        prior: Any = "auto",
        early_stopping: bool = True,
        subsample: float = 1.0,
        colsample: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.likelihood = likelihood
        self.spread = spread
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.prior = prior
        self.early_stopping = early_stopping
        self.subsample = subsample
        self.colsample = colsample
        self.random_state = random_state

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        likelihood, seed, _ = self._likelihood(Normal), read_seed(self.random_state), self._settings()
        has_scale = likelihood.has_scale
        data, binning, sample = self._read(X, y, sample_weight, spare=int(has_scale and bool(self.spread)))
        y, weights, learns_scale = sample.y, sample.weights, has_scale and likelihood.argument == "loc"
        mean, median = float(np.average(y, weights=weights)), float(np.median(y))
        if learns_scale and likelihood.source.support.bounds == supports.real.bounds:
            source = replace(likelihood.source, scale=1.0)
            likelihood = replace(likelihood, source=source, centre=mean, unit=target_unit(y, weights, centred=True))
        loss = differentiated(likelihood.loss, 1)
        spread_loss = differentiated(likelihood.spread_loss, 1)

        def best_side(rows: Any, scores: np.ndarray) -> float:
            guesses = [-12.0, -6.0, -3.0, -1.0, 0.0, 2.0]
            return max(best_constant(spread_loss, y[rows], scores[0], weights[rows], guesses), -12.0)

        start, side, is_plain = 0.0, 0.0, learns_scale and type(likelihood.source) is Normal
        guesses = [
            0.0,
            np.log(abs(mean) or 1),
            *((value - likelihood.centre) / likelihood.unit for value in (mean, median)),
        ]
        for _ in range(0 if is_plain else 1 + learns_scale):
            start = max(best_constant(loss, y, np.full(len(y), side), weights, guesses), min(guesses) - 30)
            side = best_side(slice(None), np.full((1, len(y)), start)) if learns_scale else 0.0
        require_possible(loss, data, np.array([start]), side)
        trained = train(
            replace(sample, side=np.full(len(y), side)),
            loss,
            np.array([start]),
            self._settings(likelihood.unit, has_scale),
            best_side=best_side if learns_scale and not is_plain else None,
            **self._plan(sample, seed, by_class=False, for_spread=has_scale and bool(self.spread)),
        )
        spread = None
        if len(trained.held_rows) and (learns_scale or (has_scale and self.spread)):
            held = replace(sample.subset(trained.held_rows), side=trained.held_scores[0])
            spread = learn_spread(held, spread_loss, bool(self.spread), seed)
        context, history = DataContext(data.schema, None, (), seed, True), {"validation loss": trained.held_losses}
        self.ensemble_ = Boosted(context, binning, trained.forest, history, likelihood, side, spread)
        return self

    @float64
    def predict(self, X: Any) -> np.ndarray:
        """The expected value of `y`."""
        boosted = self._result
        if boosted.spread and boosted.likelihood.is_skewed:
            return self.predictive(X).mean
        return boosted.expected(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        return map(self._result.expected, self._staged_scores(X))

    @property
    def has_error_bars_(self) -> bool:
        likelihood = self._result.likelihood
        return (
            self._result.spread is not None
            or likelihood.argument != "loc"
            or "scale" not in likelihood.source.arguments
        )

    def predictive(self, X: Any) -> Predictive:
        """The distribution of a new observation. It is no posterior, so it has no `mean_sd`."""
        if not self.has_error_bars_:
            raise ValueError(
                "No rows were held out to learn the spread from. Fit with spread=True, on two rows or more."
            )
        return Predictive(self._result, "boosting", X)
