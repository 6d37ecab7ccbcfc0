"""The result of a fit."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesml.core.memory import Unsaved
from bayesml.core.precision import float64
from bayesml.model import Model
from bayesml.posterior.convergence import Convergence
from bayesml.posterior.law import Arrays, Law
from bayesml.posterior.predictive import Predictive, needs_posterior, tails

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What a fit learned. It cannot be changed, and it keeps no training rows.

    Attributes
    ----------
    method : str
        The method that ran, which is never "auto".
    log_evidence : float or None
        The log marginal likelihood: exact, by Laplace, or the lower bound of VI. None for other methods, and under an
        improper prior.
    doubts : tuple of str
        Every reason found not to trust the result, each with its remedy.
    """

    law: Law
    method: str
    findings: dict[str, Any] = field(default_factory=dict)
    log_evidence: float | None = None
    doubts: tuple[str, ...] = ()
    sample_stats: Arrays | None = None
    convergence: dict[str, Convergence] | None = None
    memory: Any = None  # what an engine needs, beyond the law, to go on with a later batch
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @property
    def model(self) -> Model:
        return self.law.context.model

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        """The method that ran, what its checks found, and what it approximated."""
        return MappingProxyType({"method": self.method, **self.findings})

    @property
    def estimate(self) -> Mapping[str, np.ndarray]:
        """The optimum for MLE and MAP, otherwise the posterior mean."""
        return _read_only(self._from_law("estimate") | self.model.known)

    @property
    def sd(self) -> Mapping[str, np.ndarray]:
        """The posterior standard deviation."""
        return _read_only(
            self._from_law("sd") | {name: 0 * np.asarray(value) for name, value in self.model.known.items()}
        )

    @property
    def draws(self) -> Mapping[str, np.ndarray]:
        """Draws from the posterior, as (chain, draw, ...)."""
        return _read_only(self._from_law("draws"))

    @float64
    def _from_law(self, what: str) -> Arrays:
        if self.law.is_point and what != "estimate":
            raise needs_posterior(what, self.method)
        if what not in self._cache:
            computed = getattr(self.law, what)()
            self._cache[what] = {name: computed[name] for name in self.law.context.layout.parameters}
        return self._cache[what]

    def predictive(self, X: Any = None) -> Predictive:
        """The predictive distribution of `y` for these rows."""
        return Predictive(self.law, self.method, X)

    @float64
    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """A row for each element of each parameter: its estimate, and what the method gives of its uncertainty."""
        import pandas as pd

        columns = {"estimate" if self.law.is_point else "mean": self._from_law("estimate")}
        if not self.law.is_point:
            columns["sd"] = self._from_law("sd")
            columns |= {f"{100 * tail:g}%": self.law.quantile(tail) for tail in tails(level)}
        for statistic in Convergence._fields if self.convergence else ():
            columns[statistic] = {name: getattr(found, statistic) for name, found in (self.convergence or {}).items()}
        layout = self.law.context.layout
        table = {
            title: np.concatenate([np.ravel(part[name]) for name in layout.parameters])
            for title, part in columns.items()
        }
        return pd.DataFrame(table, index=[label for name in layout.parameters for label in layout.labels(name)])

    def to_arviz(self, X: Any = None, y: Any = None) -> Any:
        """The draws for ArviZ. Given the data, it adds them and the pointwise log likelihood."""
        from bayesml.posterior.export import to_arviz

        return to_arviz(self.law, self._from_law("draws"), self.sample_stats, X, y)

    def describe(self) -> list[str]:
        """The priors in use, the method that ran, and any doubt about it."""
        found = [f"{name} {value:.4g}" for name, value in self.findings.items() if type(value) in (int, float)]
        if self.log_evidence is not None:
            found.append(f"log evidence {self.log_evidence:.2f}")
        unused = " (not used by the MLE, except for its bounds)" * (self.method == "mle")
        lines = [f"method: {self.method}" + f" ({', '.join(found)})" * bool(found), f"prior{unused}:"]
        lines += [f"  {line}" for line in self.model.describe_prior(self.law.context.layout.axes)]
        notes = [f"{name}: {value}" for name, value in self.findings.items() if isinstance(value, str)]
        for note in notes + [f"doubt: {doubt}" for doubt in self.doubts]:
            lines += textwrap.wrap(note, 100, subsequent_indent="  ")
        return lines

    def __repr__(self) -> str:
        return "\n  ".join(["Posterior", *self.describe()])


def _read_only(arrays: Mapping[str, Any]) -> Mapping[str, np.ndarray]:
    views = {name: np.asarray(value, float).view() for name, value in arrays.items()}
    for view in views.values():
        view.flags.writeable = False
    return MappingProxyType({name: view[()] if view.ndim == 0 else view for name, view in views.items()})
