"""The likelihood of naive Bayes: a label, and features that are independent given it."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.data.table import Table
from bayesml.distributions import Categorical, Generative
from bayesml.distributions.generative import TracedRows, document_lengths
from bayesml.inference.problem import Engine, Problem
from bayesml.models.naive_bayes import engines
from bayesml.models.naive_bayes.calibration import Correction, tempering
from bayesml.models.naive_bayes.features import CLASS_SHARE, FeatureFamilies
from bayesml.models.naive_bayes.priors import is_conjugate
from bayesml.parameters import Values


@dataclass(frozen=True)
class NaiveBayesLikelihood:
    """p(y) p(x | y), where each feature has a family with a conjugate prior."""

    schema: Schema  # how columns are binned and coded is part of the model, so every fit of it reads them this way
    features: FeatureFamilies
    temperature: float | None = None  # these two are the calibration, which only prediction uses
    correction: Correction | None = None

    def __call__(self, p: Values, X: TracedRows) -> Generative:
        features = self.features
        label, distributions = Categorical(p[CLASS_SHARE]), features.distributions(p)
        if self.temperature is None:
            return Generative(label, distributions)
        if features.has_words:
            sizes = document_lengths(X, with_repeats=not features.is_bursty)
        else:
            assert isinstance(X, Table)
            sizes = jnp.asarray(features.cells_present(X))
        return Generative(label, distributions, *tempering(features, self.temperature, self.correction, sizes))

    def engine_for(self, problem: Problem) -> Engine | None:
        """The closed form, if every prior is the conjugate one.

        The bursty model has only an approximate one. So its true mode and its true draws are left to the engines for
        any model, unless the rows come already summarised for the approximation, as `BurstyNaiveBayes` gives them.
        """
        model, method = problem.model, problem.method.name
        is_plain = type(self) is NaiveBayesLikelihood and model.rows == "independent"
        if not is_plain or method not in engines.CLOSED_FORM_METHODS or problem.data.classes is None:
            return None
        if self.features.is_bursty and method in ("mle", "map", "mcmc") and problem.state is None:
            return None
        if not is_conjugate(model.prior, self.features, problem.data.axes):
            return None
        return functools.partial(engines.fit, self.features, self.temperature, self.correction)

    def learn_schema(self, source: Source, rows: np.ndarray | None) -> Schema:
        return self.schema

    def describe(self) -> str:
        features = self.features
        gaussian = len(features.gaussian) - len(features.skipped)
        sizes = {"Categorical": len(features.categorical), "Normal": gaussian, "Poisson": len(features.poisson)}
        listed = "BagOfWords" if features.has_words else ", ".join(f"{n} {name}" for name, n in sizes.items() if n)
        calibration = "" if self.temperature is None else f", temperature={self.temperature:.4g}"
        return f"Generative(label=Categorical({CLASS_SHARE}), features={listed}{calibration})"
