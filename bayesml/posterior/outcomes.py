"""The predictions of a model that has several outcomes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesml.data.outcomes import has_names, names_in, outcome_columns
from bayesml.distributions.outcomes import Outcomes
from bayesml.numerics.keys import read_seed
from bayesml.posterior.mixture import EqualMixture
from bayesml.posterior.predictive import Predictive
from bayesml.posterior.representation import Block


def blocks_of(name: str, blocks: Iterable[Block]) -> Iterator[Block]:
    """Predictions of several outcomes, cut down to one."""
    for block in blocks:
        mixture = block.mixture
        assert isinstance(mixture, EqualMixture)
        assert isinstance(mixture.stacked, Outcomes)
        yield replace(block, mixture=EqualMixture(mixture.stacked.parts[name], mixture.shape[:1]))


class _OneOutcome(Predictive):
    """One outcome's share of a prediction."""

    def __init__(self, whole: Predictive, name: str) -> None:
        vars(self).update(vars(whole))
        self._name, self._place = name, whole._context.schema.outcomes.index(name)
        self._context = replace(whole._context, y_row_shape=())

    def _own(self, blocks: Iterable[Block]) -> Iterable[Block]:
        return blocks_of(self._name, blocks)

    def _simulate(self, n: int, random_state: Any, n_rows: int | None) -> tuple[Iterable[Block], np.random.Generator]:
        """The outcomes share the draws of the parameters, and each has its own noise."""
        blocks, rng = super()._simulate(n, random_state, n_rows)
        return blocks, rng.spawn(self._place + 1)[-1]


def by_outcome(predictive: Predictive) -> Any:
    """The `Predictions` of a model with several outcomes, and the same `Predictive` for any other."""
    return Predictions(predictive) if predictive._context.schema.outcomes else predictive


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Mapping[str, Predictive]):
    """A `Predictive` for each outcome, by name.

    It has their statistics too, as dicts by outcome: `predictions.mean["height"]` is `predictions["height"].mean`.
    """

    _whole: Predictive

    def __getitem__(self, name: str) -> Predictive:
        if name not in self._whole._context.schema.outcomes:
            raise KeyError(f"There is no outcome {name!r}, only {list(self)}.")
        return _OneOutcome(self._whole, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole._context.schema.outcomes)

    def __len__(self) -> int:
        return len(self._whole._context.schema.outcomes)

    def _each(self, statistic: Callable[[Predictive], Any]) -> dict[str, Any]:
        return {name: statistic(predictive) for name, predictive in self.items()}

    def __getattr__(self, name: str) -> Any:
        if name in ("mean", "mean_sd", "sd"):
            return self._each(lambda one: getattr(one, name))
        if name in ("mean_interval", "interval", "quantile"):
            return lambda *args, **options: self._each(lambda one: getattr(one, name)(*args, **options))
        raise AttributeError(f"There are several outcomes. For {name}, choose one first, as in predictive[outcome].")

    def mean_draws(self, n: int = 1000, random_state: Any = None, *, weights: Any = None) -> dict[str, np.ndarray]:
        """Draws of the expected values, which are joint over the outcomes too."""
        seed = None if random_state is None else read_seed(random_state)
        return self._each(lambda one: one.mean_draws(n, seed, weights=weights))

    def sample(self, n: int = 1, random_state: Any = None, *, n_rows: int | None = None) -> dict[str, np.ndarray]:
        """`n` simulated data sets. Each uses one draw of the parameters for all its rows and outcomes."""
        seed = None if random_state is None else read_seed(random_state)
        return self._each(lambda one: one.sample(n, seed, n_rows=n_rows))

    def cdf(self, y: Any) -> dict[Any, np.ndarray]:
        """The cdf of each outcome that the dict or frame `y` names."""
        if not has_names(y):
            raise ValueError(
                f"There are several outcomes, so y must be a dict or a data frame with some of {list(self)}."
            )
        return {name: self[str(name)].cdf(y[name]) for name in names_in(y)}

    def log_density(self, y: Any) -> dict[Any, np.ndarray]:
        """The log predictive density of each outcome in the dict or frame `y`, taken alone."""
        return {name: self[str(name)].log_density(own) for name, own in outcome_columns(y, list(self)).items()}

    def joint_log_density(self, y: Any) -> np.ndarray:
        """The log predictive density of each row's outcomes together."""
        return self._whole.log_density(y)

    def __repr__(self) -> str:
        return f"{repr(self._whole)[:-1]}, of {', '.join(map(repr, self))}>"
