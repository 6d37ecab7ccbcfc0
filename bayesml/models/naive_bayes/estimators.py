"""The naive Bayes estimators: for tables, for bags of words, and for bursty text."""

import abc
import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils import Tags

from bayesml.data.columns import cells_of
from bayesml.data.dataset import read_features
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.estimator import NamesFeatures
from bayesml.inference.methods import Method
from bayesml.models.base import BayesianClassifier, Declaration
from bayesml.models.naive_bayes import views
from bayesml.models.naive_bayes.declaration import declare, table_schema
from bayesml.models.naive_bayes.engines import CLOSED_FORM_METHODS
from bayesml.models.naive_bayes.features import FeatureFamilies
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.numerics.threads import one_at_a_time

if TYPE_CHECKING:
    import pandas as pd

CLOSED_FORM = 'method="exact", "map", "mle" or "mcmc"'


@dataclass(eq=False, repr=False)
class BaseNaiveBayes(BayesianClassifier, NamesFeatures):
    """What the naive Bayes estimators share: their arguments, learning in batches, and the views of a fit."""

    _MAY_SHARD = True

    prior: Any = "auto"
    _: KW_ONLY
    class_prior: Any = "uniform"
    method: str | Method = "exact"
    calibrate: bool | str = "auto"
    half_life: float | None = None
    random_state: Any = 0

    @abc.abstractmethod
    def _schema(self, earlier: ConjugatePosterior | None, source: Source, rows: np.ndarray | None) -> Schema:
        """How to read `X`, after any earlier batches."""

    @abc.abstractmethod
    def _features(self, schema: Schema) -> FeatureFamilies:
        """How to model what is read."""

    def _declare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        method: Method,
        classes: np.ndarray | None = None,
        earlier: ConjugatePosterior | None = None,
    ) -> Declaration:
        if classes is not None and method.name not in CLOSED_FORM_METHODS:
            raise ValueError(f"partial_fit needs {CLOSED_FORM}, not {method.name!r}.")
        learn_schema = functools.partial(self._schema, earlier)
        data = read_features(X, y, sample_weight, labels=True, known_classes=classes, learn_schema=learn_schema)
        return declare(self, self._features(data.schema), data, method, earlier, self._half_life)

    @one_at_a_time
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. New classes and levels may appear; `classes` names some ahead of their first rows."""
        earlier = self._closed_form if self.__sklearn_is_fitted__() else None
        named = [cells_of(part) for part in (classes, self.classes_ if earlier else None) if part is not None]
        known = np.concatenate(named or [np.empty(0)])
        return self._learn(self._declare, X, y, sample_weight, is_batch=True, classes=known, earlier=earlier)

    @property
    def _closed_form(self) -> ConjugatePosterior:
        representation = self._fitted.representation
        if not isinstance(representation, ConjugatePosterior):
            raise ValueError(f"This needs a fit by {CLOSED_FORM}, not {self._fitted.method!r}.")
        return representation

    def top_features(self, n: int = 10, level: float = 0.9, feature_names: Sequence[str] | None = None) -> pd.DataFrame:
        """The `n` features that speak most surely for each class, ranked by the lower end of their interval.

        `log_ratio` is the posterior median of the log likelihood ratio, against the other classes pooled, that a word
        or level gives when it is seen, or that a number gives on average in the class. `feature_names` names the
        columns of an array, as a vectorizer's `get_feature_names_out()` does.
        """
        return views.top_features(self._closed_form, n, level, feature_names)

    @property
    def coef_(self) -> np.ndarray:
        """The uncalibrated estimate as a logistic regression: (classes, features), or (1, features) for two."""
        return views.as_logistic_regression(self._fitted)[0]

    @property
    def intercept_(self) -> np.ndarray:
        """The intercepts that go with `coef_`."""
        return views.as_logistic_regression(self._fitted)[1]


@dataclass(eq=False, repr=False)
class NaiveBayes(BaseNaiveBayes):
    """Naive Bayes for tables: given the class, each column is independent, with its own family and conjugate prior.

    Text, categorical and boolean columns are categorical, and numbers are Gaussian with unknown mean and variance.
    Missing cells, unseen levels and constant Gaussian columns are skipped.

    Parameters
    ----------
    prior : "auto" or Dirichlet
        Over each class's levels, in every categorical, Bernoulli and binned column. "auto" takes the concentration α
        of greatest evidence. MAP then uses `Dirichlet(1 + α)`.
    class_prior : "uniform" or Dirichlet
        Over the classes' shares. "uniform" is `Dirichlet(1)`.
    families : dict or str, optional
        For some columns (by name, or by number in an array), or for all: "gaussian", "categorical", "bernoulli",
        "poisson", "binned" (at the deciles of the first batch), or a list of bin edges.
    method : {"exact", "map", "mle", "mcmc"} or settings from `bm.inference`
        "exact" averages its predictions over the posterior, and has error bars. "mcmc" adds independent draws.
    calibrate : "auto" or bool
        Temper the predictions as is best for training rows left out one at a time. "auto" does so unless a `prior` is
        given, or the method is "map" or "mle".
    half_life : float, optional
        For a stream that drifts: a row counts half as much once this many more have come. `fit` then takes its rows in
        their order of arrival too.
    random_state : int, generator or None
        Seeds the draws.

    Attributes
    ----------
    posterior_ : Posterior
    model_ : Model
        The declared model, with any learned prior and calibration in place.
    classes_ : array
    coef_, intercept_ : array
        The estimate as a logistic regression on the levels and counts, uncalibrated. Only where no column is Gaussian.
    n_features_in_ : int
    feature_names_in_ : array
        Only after a fit to named columns.

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.NaiveBayes().fit({"x": ["a", "a", "b"]}, [0, 0, 1]).predict_proba({"x": ["never seen"]})
    array([[0.6, 0.4]])
    """

    _: KW_ONLY
    families: Any = None

    def _schema(self, earlier: ConjugatePosterior | None, source: Source, rows: np.ndarray | None) -> Schema:
        return table_schema(self.families, earlier, source, rows)

    def _features(self, schema: Schema) -> FeatureFamilies:
        return FeatureFamilies.of_table(schema, self.families)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, False
        return tags


class MultinomialNaiveBayes(BaseNaiveBayes):
    """Naive Bayes for bags of words: a document's words are independent draws from its class's word shares.

    Parameters
    ----------
    prior : "auto" or Dirichlet
        Over each class's word shares. "auto" is symmetric, with the concentration α of greatest evidence. MAP then uses
        `Dirichlet(1 + α)`.
    class_prior : "uniform" or Dirichlet
        Over the classes' shares. "uniform" is `Dirichlet(1)`.
    method : {"exact", "map", "mle", "mcmc"} or settings from `bm.inference`
        "mle" is raw frequencies. "map" is the true mode, so `Dirichlet(1 + α)` is add-α smoothing. "exact" predicts
        with the Dirichlet-multinomial, and has error bars. "mcmc" adds independent draws.
    calibrate : "auto" or bool
        Temper the predictions as is best for training rows left out one at a time. "auto" does so unless a `prior` is
        given, or the method is "map" or "mle".
    half_life : float, optional
        For a stream that drifts: a row counts half as much once this many more have come. `fit` then takes its rows in
        their order of arrival too.
    random_state : int, generator or None
        Seeds the draws.

    Attributes
    ----------
    posterior_ : Posterior
    model_ : Model
        The declared model, with any learned prior and calibration in place.
    classes_ : array
    coef_, intercept_ : array
        The estimate as a logistic regression on the counts, uncalibrated.
    n_features_in_ : int
    feature_names_in_ : array
        Only after a fit to named columns.

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.MultinomialNaiveBayes(bm.Dirichlet(1)).fit([[3, 0], [0, 3]], ["a", "b"]).predict_proba([[2, 0]]).round(3)
    array([[0.909, 0.091]])
    """

    def _schema(self, earlier: ConjugatePosterior | None, source: Source, rows: np.ndarray | None) -> Schema:
        return earlier.context.schema if earlier else Schema.learn(source)

    def _features(self, schema: Schema) -> FeatureFamilies:
        return FeatureFamilies(has_words=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only, tags.input_tags.string, tags.input_tags.categorical = True, False, False
        tags.classifier_tags.poor_score = True  # on scikit-learn's blobs, which are no counts
        return tags


class BurstyNaiveBayes(MultinomialNaiveBayes):
    """Naive Bayes for text: each document draws its own word shares from a Dirichlet around its class's.

    So a repeated word is not new evidence each time. This is the model to use for text, on raw counts. Its posterior is
    approximated by counting only a word's first occurrence in each document, as `posterior_.diagnostics` says.

    Parameters
    ----------
    prior : "auto" or Dirichlet
        Over each class's word shares. "auto" shrinks them towards the whole corpus, as far as the evidence says.
    class_prior : "uniform" or Dirichlet
        Over the classes' shares. "uniform" is `Dirichlet(1)`.
    method : {"exact", "map", "mle", "mcmc"} or settings from `bm.inference`
        "exact" takes the approximate posterior in closed form, and reports the method "approximate". The others take
        its mode, its mode without the prior, or independent draws from it.
    calibrate : "auto" or bool
        Temper the predictions as is best for training rows left out one at a time. "auto" does so unless a `prior` is
        given, or the method is "map" or "mle".
    half_life : float, optional
        For a stream that drifts: a row counts half as much once this many more have come. `fit` then takes its rows in
        their order of arrival too.
    random_state : int, generator or None
        Seeds the draws.

    Attributes
    ----------
    posterior_ : Posterior
    model_ : Model
        The declared model, with any learned prior and calibration in place.
    classes_ : array
    n_features_in_ : int
    feature_names_in_ : array
        Only after a fit to named columns.

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.BurstyNaiveBayes().fit([[3, 0, 1], [2, 0, 0], [0, 3, 1], [0, 1, 2]], list("aabb")).predict([[9, 0, 0]])
    array(['a'], dtype=object)
    """

    def _features(self, schema: Schema) -> FeatureFamilies:
        return FeatureFamilies(has_words=True, is_bursty=True)
