"""The gradient boosting estimators, under any likelihood. The algorithm is in `booster` and `training`."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, is_classifier

from bayesml.data.dataset import Dataset, require_counts
from bayesml.data.outcomes import warn_if_constant
from bayesml.distributions import Bernoulli, Categorical, Distribution, Flat, Normal
from bayesml.errors import require_count
from bayesml.learners.boosting.base import (
    MAX_DEPTH,
    TreeClassifier,
    TreeEnsemble,
    moderated,
    outputs_for,
    require_share,
)
from bayesml.learners.boosting.booster import BoostingSettings
from bayesml.learners.boosting.folds import held_out_folds, row_hashes
from bayesml.learners.boosting.levels import ready_for_new_levels
from bayesml.learners.boosting.likelihood import BoostingLikelihood, best_log_scale, regression_start, require_support
from bayesml.learners.boosting.loss import best_constant, trace_loss
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.boosting.spread import learn_spread
from bayesml.learners.boosting.strata import NO_GATE, find_gate, train_by_strata
from bayesml.learners.boosting.thresholds import with_used_edges
from bayesml.learners.boosting.training import BinnedRows, BoostingRun, Schedule, train
from bayesml.numerics.keys import read_seed
from bayesml.numerics.precision import float64
from bayesml.posterior import Predictive

PRIOR_ROWS = 5.0  # what the "auto" prior on a leaf is worth. Empirical: more resists noise, and slows the fit.
MAX_ROUNDS, FIXED_ROUNDS = 1000, 100  # a bound on the time with early stopping, and the customary number without
MAX_LEARNING_RATE = 2  # more than twice a Newton step raises even a quadratic loss


@dataclass(eq=False, repr=False)  # which writes the constructor that scikit-learn inspects
class GradientBoosting(TreeEnsemble):
    """The parameters that the classifier and the regressor share, and how they are read."""

    n_estimators: int | None = None
    _: KW_ONLY
    likelihood: Any = "auto"
    learning_rate: float = 0.1
    max_depth: int = 6
    min_samples_leaf: int = 5
    prior: Any = "auto"
    early_stopping: bool = True
    subsample: float = 1.0
    colsample: float = 1.0
    random_state: Any = 0

    def _likelihood(self, default: type[Distribution], n_outputs: int = 1) -> BoostingLikelihood:
        is_auto = isinstance(self.likelihood, str) and self.likelihood == "auto"
        return BoostingLikelihood.read(default if is_auto else self.likelihood, n_outputs)

    def _check_weights(self, sample_weight: Any) -> None:
        """The leaves' prior and their least size are both counted in rows."""
        if type(self.prior) is not Flat or self.min_samples_leaf != 1:
            require_counts(sample_weight)

    def _settings(self, unit: float = 1.0, has_scale: bool = False) -> BoostingSettings:
        """The checked parameters, for a score that is measured in `unit`s of the likelihood's argument."""
        prior, is_auto = self.prior, isinstance(self.prior, str) and self.prior == "auto"
        is_normal = type(prior) is Normal and all(isinstance(value, float) for value in prior.arguments.values())
        if not (is_auto or (is_normal and prior.loc == 0) or type(prior) is Flat):
            raise ValueError(
                f'prior must be "auto", bm.Flat(), or a Normal about 0 such as bm.Normal(0, 1); got {prior!r}.'
            )
        return BoostingSettings(
            learning_rate=require_share("learning_rate", self.learning_rate, most=MAX_LEARNING_RATE),
            depth=require_count("max_depth", self.max_depth, most=MAX_DEPTH),
            min_rows=require_count("min_samples_leaf", self.min_samples_leaf),
            prior_rows=PRIOR_ROWS if is_auto else 0.0,
            prior_precision=(unit / prior.scale) ** 2 if is_normal else 0.0,
            row_curvature=np.inf if has_scale else 1.0,
            row_share=require_share("subsample", self.subsample),
            column_share=require_share("colsample", self.colsample),
        )

    def _schedule(self, rows: BinnedRows, seed: int, max_rounds: int, for_spread: bool = False) -> Schedule:
        """The rounds to run, and the folds to hold out for early stopping or for the error bars."""
        held = held_out_folds(rows, seed, is_classifier(self)) if self.early_stopping or for_spread else []
        return Schedule(max_rounds, seed, held, stop_early=bool(self.early_stopping and held))

    def _fit_rows(self, boost: Callable[[BinnedRows, int], Boosted], data: Dataset, rows: BinnedRows) -> Boosted:
        """What `boost(rows, max_rounds)` gives. A fit that held rows out is made ready for new levels too."""
        usual = MAX_ROUNDS if self.early_stopping and data.n_rows > 1 else FIXED_ROUNDS
        fitted = boost(rows, usual if self.n_estimators is None else require_count("n_estimators", self.n_estimators))
        if len(fitted.history["validation loss"]):
            rounds = fitted.forest.rounds
            fitted = ready_for_new_levels(fitted, data, rows, lambda grouped: boost(grouped, rounds))
        return with_used_edges(fitted)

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
        The prior on each leaf's value, which is its MAP estimate. "auto" is worth five average rows.
    early_stopping : bool
        Whether to keep the number of rounds that did best on held-out rows. The trees kept are fitted to all rows.
    subsample, colsample : float
        The share of the rows, and of the features, that each round sees.
    random_state : int, generator or None
        The seed of the folds, and of the rows and features that are sampled.

    Attributes
    ----------
    classes_ : array
        The labels, in the order of the columns of `predict_proba`.
    validation_loss_ : array
        The mean loss on held-out rows after 0, 1, 2, ... rounds.
    n_estimators_ : int
        The number of rounds that were kept.
    feature_importances_ : array
        Each column's share of the gains of all the splits.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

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
        self._check_weights(sample_weight)
        data, binning, rows = self._read(X, y, sample_weight)
        n_outputs, log_counts = outputs_for(data.classes), np.log(np.bincount(rows.y.astype(int), rows.weights))
        likelihood = self._likelihood(Bernoulli if n_outputs == 1 else Categorical, n_outputs)
        outline = likelihood.outline(n_outputs)
        if getattr(outline, "n_classes", len(log_counts)) != len(log_counts):
            raise ValueError(f"y has {len(log_counts)} classes, which does not suit this {type(outline).__name__}.")
        loss, start = trace_loss(likelihood.loss, n_outputs), log_counts - log_counts.mean()
        if n_outputs == 1 and likelihood.argument:
            start = np.diff(start)
        elif n_outputs == 1:  # a user's function may have any link
            start = np.array([best_constant(loss, rows.y, rows.nuisance, rows.weights, [0.0])])

        def boost(rows: BinnedRows, max_rounds: int) -> Boosted:
            run = train(rows, loss, start, settings, self._schedule(rows, seed, max_rounds))
            history = {"validation loss": run.held_losses}
            return Boosted(self._context(data, seed), binning, run.forest, history, likelihood)

        self.ensemble_ = self._fit_rows(boost, data, rows)
        return self

    def _logits(self, model: Boosted, scores: np.ndarray, bins: np.ndarray) -> np.ndarray:
        assert model.likelihood
        return moderated(scores, model.score_variances(bins)) if model.likelihood.argument == "logits" else scores

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        mean = self._result.expected(logits)
        return np.column_stack([1 - mean, mean]) if mean.ndim == 1 else mean


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    """A sum of trees as the location of a likelihood, with error bars that are learned from held-out rows.

    Blanks, infinities and categorical columns need no preparation.

    Parameters
    ----------
    n_estimators : int, optional
        The most rounds. By default 1,000 with early stopping, and 100 without.
    likelihood : "auto", distribution, its class or name, or function
        "auto" is Gaussian. Of `bm.StudentT(4)`, `bm.Poisson` or your own distribution, the trees predict the location,
        the log rate, or else the first argument, and any scale is learned, as is a Poisson's overdispersion. A function
        takes one row's score and gives a distribution; the mean is then fitted at the scale that it states.
    learning_rate : float
        The weight of each tree. It is halved for a tree that would raise the training loss.
    max_depth : int
        From 1 to 12.
    min_samples_leaf : int
        A leaf must have about the curvature of this many average rows.
    prior : "auto", Normal or Flat
        The prior on each leaf's value, which is its MAP estimate. "auto" is worth five average rows.
    early_stopping : bool
        Whether to keep the number of rounds that did best on held-out rows. The trees kept are fitted to all rows.
    subsample, colsample : float
        The share of the rows, and of the features, that each round sees.
    random_state : int, generator or None
        The seed of the folds, and of the rows and features that are sampled.
    spread : bool
        Whether further trees learn how the likelihood's scale, or a count's dispersion, varies from row to row.

    Attributes
    ----------
    has_error_bars_ : bool
        Whether `predictive` is available. A scale can be learned only where rows were held out.
    validation_loss_ : array
        The mean loss on held-out rows after 0, 1, 2, ... rounds.
    n_estimators_ : int
        The number of rounds that were kept.
    feature_importances_ : array
        Each column's share of the gains of all the splits.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> import numpy as np, bayesml as bm
    >>> x = np.linspace(0, 1, 2000)
    >>> fitted = bm.GradientBoostingRegressor().fit(x[:, None], np.random.default_rng(0).normal(x, 0.1 + x))
    >>> quiet, noisy = fitted.predictive([[0.1], [0.9]]).sd
    >>> bool(noisy > 3 * quiet)
    True
    """

    spread: bool = True

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        likelihood, seed = self._likelihood(Normal), read_seed(self.random_state)
        self._settings()  # refuses a bad parameter before the data are read
        varies = bool(self.spread) and (likelihood.has_scale or likelihood.learns_dispersion)
        self._check_weights(sample_weight)
        data, binning, rows = self._read(X, y, sample_weight, spare=int(varies))
        if likelihood.learns_scale:
            warn_if_constant(data)
        likelihood = likelihood.standardised(rows.y, rows.weights)
        settings = self._settings(likelihood.unit, likelihood.has_scale)
        loss, spread_loss = trace_loss(likelihood.loss, 1), trace_loss(likelihood.spread_loss, 1)
        start_for = functools.partial(regression_start, likelihood, loss, spread_loss)
        overall = start_for(rows.y, rows.weights)
        require_support(loss, data, *overall)
        refits_scale = likelihood.learns_scale and not likelihood.is_least_squares
        best_scale = functools.partial(best_log_scale, spread_loss) if refits_scale else None

        def boost_stratum(max_rounds: int, own: BinnedRows) -> BoostingRun:
            start, log_scale = overall if len(own.y) == data.n_rows else start_for(own.y, own.weights)
            own = own._replace(nuisance=np.full(len(own.y), log_scale))
            schedule = self._schedule(own, seed, max_rounds, for_spread=varies)
            run = train(own, loss, np.array([start]), settings, schedule, best_scale)
            if (run.held_weights == own.weights[run.held_rows]).all():
                return run
            # Folds that split a row's weight have trained on that row, and error bars need rows that are new.
            whole_rows = held_out_folds(own._replace(groups=row_hashes(own, seed)), seed) or schedule.held
            schedule = Schedule(run.forest.rounds, seed, whole_rows, stop_early=False)
            again = train(own, loss, np.array([start]), settings, schedule, best_scale)
            return again._replace(held_losses=run.held_losses)

        def boost(rows: BinnedRows, max_rounds: int) -> Boosted:
            gate = find_gate(rows, settings.depth) if self.early_stopping else NO_GATE
            run, spread = train_by_strata(gate, rows, functools.partial(boost_stratum, max_rounds)), None
            if len(run.held_rows) and (likelihood.learns_spread or varies):
                held = run.held(rows)._replace(nuisance=run.held_scores[0])
                spread = learn_spread(held, spread_loss, gate, seed, varies, mixes=not likelihood.learns_dispersion)
            history = {"validation loss": run.held_losses}
            return Boosted(self._context(data, seed), binning, run.forest, history, likelihood, overall[1], spread)

        self.ensemble_ = self._fit_rows(boost, data, rows)
        return self

    @float64
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The expected value of `y`, and with `return_std` also the standard deviation of a new observation."""
        if return_std:
            return self.predict(X), self.predictive(X).sd
        if self._result.spread and self._result.likelihood.is_skewed:
            return self.predictive(X).mean
        return self._result.expected(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        return map(self._result.expected, self._staged_scores(X))

    @property
    def has_error_bars_(self) -> bool:
        """Whether `predictive` is available."""
        return self._result.spread is not None or not self._result.likelihood.learns_scale

    def predictive(self, X: Any) -> Predictive:
        """The distribution of a new observation. It is no posterior, so it has no `mean_sd`."""
        if not self.has_error_bars_:
            raise ValueError(
                "No rows were held out to learn the spread from. Fit with spread=True, on two rows or more."
            )
        return Predictive(self._result, "boosting", X)
