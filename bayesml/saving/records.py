"""The classes that a file may hold. Their names and their fields are the format: see docs/saving.md."""

import dataclasses
import enum
import inspect
from types import ModuleType
from typing import Any

import equinox as eqx
import numpy as np

from bayesml import distributions, kernels, learners, models
from bayesml.data import columns, moments, schema
from bayesml.estimator import Estimator
from bayesml.inference.methods import METHODS
from bayesml.learners.boosting import bins, blend, forest, likelihood, predictor, spread
from bayesml.learners.perceptron import base as perceptron
from bayesml.learners.perceptron import rule
from bayesml.model import Model
from bayesml.models.factorization import likelihood as bilinear
from bayesml.models.factorization.posterior import Factors
from bayesml.models.factorization.side import Side
from bayesml.models.gaussian_process import posterior as process
from bayesml.models.gaussian_process.likelihood import Process, ProcessPrior
from bayesml.models.linear import declaration as linear_priors
from bayesml.models.linear import design
from bayesml.models.linear import posterior as gaussian
from bayesml.models.linear import priors as linear
from bayesml.models.linear import state as memory
from bayesml.models.naive_bayes import likelihood as counts
from bayesml.models.naive_bayes import numbers, shares, words
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.numerics.codec import Decoder, Encoder
from bayesml.numerics.memory import Unsaved
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior, convergence, draws
from bayesml.posterior import representation as law


def _classes_of(*packages: ModuleType) -> list[type]:
    return [found for package in packages for name in package.__all__ if inspect.isclass(found := vars(package)[name])]


_GROUPS: dict[str, list[type]] = {
    "distribution": _classes_of(distributions),
    "estimator": _classes_of(models, learners),
    "kernel": _classes_of(kernels),
    "method": list(METHODS.values()),
    "data": [schema.Schema, columns.Column, columns.IdColumn, columns.BinnedColumn, columns.FlagColumn],
    "fit": [Posterior, Model, Layout, Parameter, law.DataContext, law.Context, draws.Draws, convergence.Convergence],
    "linear": [
        *(linear.Linear, linear.LinearLikelihood, linear.Family, linear.AnchoredIntercept, linear.Guess),
        *(linear_priors.ScaledToColumns, linear_priors.DependentCoefficients),
        *(gaussian.GaussianCoefficients, gaussian.Components, design.Basis),
        *(memory.Memory, memory.Quadratic, moments.Moments, moments.Extremes),
    ],
    "counts": [
        *(counts.Counts, counts.MeanGivenVariance, ConjugatePosterior, shares.Shares, numbers.Gaussians, numbers.Rates),
        *(words.Words, words.BurstyWords, words.BurstyTally),
    ],
    "factors": [bilinear.Bilinear, bilinear.Learned, Factors, Side],
    "process": [Process, ProcessPrior, process.ProcessPosterior],
    "perceptron": [perceptron.Progress, rule.Log],
    "boosting": [
        *(predictor.Boosted, likelihood.Likelihood, spread.Spread, blend.Blend),
        *(bins.Binning, bins.Feature, forest.Forest, forest.Tree),
    ],
}
RECORDS: dict[str, Any] = {f"{group}.{kind.__name__}": kind for group, kinds in _GROUPS.items() for kind in kinds}
_NAMES = {kind: name for name, kind in RECORDS.items()}


def _is_cache(field: dataclasses.Field[Any]) -> bool:
    return field.default_factory is Unsaved


def _state_of(record: Any) -> dict[str, Any]:
    if isinstance(record, Estimator):
        return record.get_params(deep=False) | {name: v for name, v in vars(record).items() if name == record._RESULT}
    if isinstance(record, enum.Enum):
        return {"name": record.name}
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if not _is_cache(field)}


def _rebuilt(kind: Any, state: dict[str, Any]) -> Any:
    if issubclass(kind, Estimator):
        result = {name: state.pop(name) for name in [kind._RESULT] if name in state}
        estimator = kind(**state)
        vars(estimator).update(result)
        return estimator
    if issubclass(kind, enum.Enum):
        return kind[state["name"]]
    if not issubclass(kind, eqx.Module):
        return kind(**state)
    record = object.__new__(kind)  # a user's subclass may have a constructor of its own
    for field in dataclasses.fields(kind):
        object.__setattr__(record, field.name, state[field.name])
    return record


class RecordEncoder(Encoder):
    """The user's own code is left out. It joins `own_code`, and the file holds only its place there."""

    def __init__(self) -> None:
        super().__init__()
        self.own_code: list[Any] = []

    def _place_of(self, code: Any) -> int:
        if not any(code is known for known in self.own_code):
            self.own_code.append(code)
        return [code is known for known in self.own_code].index(True)

    def _fields(self, record: Any) -> dict[str, Any]:
        return {name: self(value) for name, value in _state_of(record).items()}

    def compound(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None
        if isinstance(value, Model) and type(value.likelihood) not in _NAMES:
            return {"own": self._place_of(value)}
        if type(value) in _NAMES:
            return {_NAMES[type(value)]: self._fields(value)}
        if isinstance(value, distributions.Distribution | kernels.Kernel):
            return {"own instance": [self._place_of(type(value)), self._fields(value)]}
        if isinstance(value, type) and value in _NAMES:
            return {"class": _NAMES[value]}
        if callable(value) or hasattr(value, "predict"):
            return {"own": self._place_of(value)}
        return super().compound(value)


class RecordDecoder(Decoder):
    def __init__(self, arrays: list[np.ndarray], own_code: list[Any]) -> None:
        super().__init__(arrays)
        self._own_code = own_code

    def compound(self, name: str, content: Any) -> Any:
        if name == "own":
            return self._own_code[content]
        if name == "class":
            return RECORDS[content]
        if name == "own instance":
            kind, content = self._own_code[content[0]], content[1]
        elif (kind := RECORDS.get(name)) is None:
            return super().compound(name, content)
        return _rebuilt(kind, {field: self(value) for field, value in content.items()})
