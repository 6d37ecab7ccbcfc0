"""A formula as the likelihood of a model, which reads its own data and offers engines."""

from dataclasses import dataclass
from typing import Any

from bayesml.data.dataset import Dataset
from bayesml.inference.problem import Engine, Problem
from bayesml.model import Model
from bayesml.models.multilevel import engines, reading
from bayesml.models.multilevel.formula import Formula


@dataclass(frozen=True, eq=False)
class FormulaLikelihood(Formula):
    """The likelihood that `bm.formula` declares."""

    def declare(self, model: Model, X: Any, y: Any, sample_weight: Any, labels: bool) -> tuple[Model, Dataset]:
        return reading.declare(model, self, X, y, sample_weight, labels)

    def engine_for(self, problem: Problem) -> Engine | None:
        return engines.engine_for(problem, self)
