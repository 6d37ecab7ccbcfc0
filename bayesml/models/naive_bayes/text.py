"""Naive Bayes for bags of words."""

from typing import Any

import numpy as np

from bayesml.data.dataset import CLASSES, Dataset
from bayesml.data.schema import FEATURES, Schema, Source
from bayesml.inference.methods import Method
from bayesml.models.naive_bayes.base import CountingClassifier
from bayesml.models.naive_bayes.evidence import cohesion, symmetric_concentration, towards_corpus
from bayesml.models.naive_bayes.likelihood import WORDS, Counts
from bayesml.models.naive_bayes.posterior import ConjugatePosterior


class MultinomialNaiveBayes(CountingClassifier):
    """Each class's word shares ~ prior, and a document's words are independent draws from its class's shares.

    Parameters
    ----------
    prior : "auto" or Dirichlet
        "auto" is symmetric, with the concentration α of greatest evidence. MAP then uses `Dirichlet(1 + α)`.
    class_prior : "uniform" or Dirichlet
    method : {"exact", "map", "mle"}
        "mle" is raw frequencies. "map" is the true mode, so `Dirichlet(1 + α)` is add-α smoothing. "exact" predicts
        with the Dirichlet-multinomial, and has error bars.
    calibrate : bool
        Divide the words' log likelihood by a temperature, which is learned from left-out training rows and grows as the
        root of the document's length.
    random_state : int, generator or None

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.MultinomialNaiveBayes(bm.Dirichlet(1)).fit([[3, 0], [0, 3]], ["a", "b"]).predict_proba([[2, 0]]).round(3)
    array([[0.909, 0.091]])
    """

    def __init__(
        self,
        prior: Any = "auto",
        *,
        class_prior: Any = "uniform",
        method: str | Method = "exact",
        calibrate: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.prior = prior
        self.class_prior = class_prior
        self.method = method
        self.calibrate = calibrate
        self.random_state = random_state

    def _schema(self, source: Source, rows: np.ndarray | None, earlier: ConjugatePosterior | None) -> Schema:
        return earlier.context.schema if earlier else Schema.learn(source)

    def _structure(self, schema: Schema) -> Counts:
        return Counts(schema, has_words=True)

    def _feature_priors(self, data: Dataset, method: Method) -> dict[str, Any]:
        counts = data.tallies[WORDS].counts
        return {WORDS: self._dirichlet("prior", (CLASSES, FEATURES), lambda: symmetric_concentration([counts]), method)}

    def _linear_scores(self) -> tuple[np.ndarray, np.ndarray]:
        if self._law.temperature is not None or "concentration" in self.model_.prior:
            raise AttributeError("A bursty or calibrated text model is not linear in the counts, so it has no coef_.")
        return np.log(self._fitted.estimate[WORDS]), np.zeros(len(self.classes_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only, tags.input_tags.string, tags.input_tags.categorical = True, False, False
        tags.classifier_tags.poor_score = True  # on scikit-learn's blobs, which are no counts
        return tags


class BurstyNaiveBayes(MultinomialNaiveBayes):
    """Each class's word shares ~ prior, and each document draws its own shares from a Dirichlet around its class's.

    So a repeated word is not new evidence each time. This is the model to use for text, on raw counts. The parameters
    are those of `MultinomialNaiveBayes`, except that it is calibrated by default, and that `prior="auto"` shrinks each
    class towards the whole corpus.

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.BurstyNaiveBayes().fit([[3, 0, 1], [2, 0, 0], [0, 3, 1], [0, 1, 2]], list("aabb")).predict([[9, 0, 0]])
    array(['a'], dtype=object)
    """

    def __init__(
        self,
        prior: Any = "auto",
        *,
        class_prior: Any = "uniform",
        method: str | Method = "exact",
        calibrate: bool = True,
        random_state: Any = 0,
    ) -> None:
        super().__init__(prior, class_prior=class_prior, method=method, calibrate=calibrate, random_state=random_state)

    def _structure(self, schema: Schema) -> Counts:
        return Counts(schema, has_words=True, is_bursty=True)

    def _feature_priors(self, data: Dataset, method: Method) -> dict[str, Any]:
        tally = data.tallies[WORDS]
        words = self._dirichlet("prior", (CLASSES, FEATURES), lambda: towards_corpus(tally), method)
        return {WORDS: words, "concentration": cohesion(tally)}
