"""The result of a fit."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayesml.data.source import read_source
from bayesml.model import Model, ReadsData
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.precision import float64
from bayesml.posterior.convergence import Convergence
from bayesml.posterior.lookup import read_only
from bayesml.posterior.outcomes import by_outcome
from bayesml.posterior.population import with_any_groups
from bayesml.posterior.predictive import Predictive, needs_posterior, tails
from bayesml.posterior.representation import Arrays, Representation

if TYPE_CHECKING:
    import pandas as pd

Findings = dict[str, Any]  # numbers and short notes, under the names that `diagnostics` shows


class State:
    """What a fit carries forward: from learning the prior to the engine, and from one batch to the next.

    Each family has one subclass. It holds summaries of the rows, and starting points that save time. It never holds
    the rows themselves, or anything that belongs to the model's declaration.
    """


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

    representation: Representation
    method: str
    findings: Findings = field(default_factory=dict)
    log_evidence: float | None = None
    doubts: tuple[str, ...] = ()
    sample_stats: Arrays | None = None
    convergence: dict[str, Convergence] | None = None
    state: State | None = None  # what a later batch goes on from
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.representation.context.model

    @property
    def diagnostics(self) -> Mapping[str, Any]:
        """The method that ran, what its checks found, and what it approximated."""
        return MappingProxyType({"method": self.method, **self.findings})

    @property
    def estimate(self) -> Mapping[Any, np.ndarray]:
        """The optimum for MLE and MAP, otherwise the posterior mean."""
        return self._read_only(self._computed("estimate") | self.model.known)

    @property
    def sd(self) -> Mapping[Any, np.ndarray]:
        """The posterior standard deviation."""
        known = {name: np.zeros(np.shape(value)) for name, value in self.model.known.items()}
        return self._read_only(self._computed("sd") | known)

    @property
    def draws(self) -> Mapping[Any, np.ndarray]:
        """Draws from the posterior, as (chain, draw, ...).

        Here and in `estimate` and `sd`, one level is `["effect", "Aitkin"]`, or `["effect[Aitkin]"]` as in the summary.
        """
        return self._read_only(self._computed("draws"))

    def _read_only(self, arrays: Mapping[str, Any]) -> Mapping[Any, np.ndarray]:
        return read_only(arrays, self.representation.context.layout)

    @float64
    def _computed(self, what: Literal["estimate", "sd", "draws"]) -> Arrays:
        if self.representation.is_point and what != "estimate":
            raise needs_posterior(what, self.method)
        if what not in self._cache:
            computed = getattr(self.representation, what)()
            self._cache[what] = {name: computed[name] for name in self.representation.context.layout.parameters}
        return self._cache[what]

    def predictive(self, X: Any = None, groups: bool = True) -> Predictive:
        """The predictive distribution of `y` for these rows. `groups=False` sets the group effects to zero.

        For several outcomes it gives their `Predictions`, which has one of these for each.
        """
        form, schema = self.representation, self.representation.context.schema
        if not groups and schema.grouping_columns:
            if "without groups" not in self._cache:
                self._cache["without groups"] = float64(form.without_groups)()
            form, X = self._cache["without groups"], with_any_groups(schema, read_source(X))
        return by_outcome(Predictive(form, self.method, X))

    @float64
    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """A row for each element of each parameter: its estimate, and what the method gives of its uncertainty."""
        import pandas as pd

        columns = {"estimate" if self.representation.is_point else "mean": self._computed("estimate")}
        if not self.representation.is_point:
            columns["sd"] = self._computed("sd")
            columns |= {f"{100 * tail:g}%": self.representation.quantile(tail) for tail in tails(level)}
        for name, found in (self.convergence or {}).items():
            for statistic, values in found._asdict().items():
                columns.setdefault(statistic, {})[name] = values
        layout = self.representation.context.layout
        names = layout.parameters
        table = {title: np.concatenate([np.ravel(part[name]) for name in names]) for title, part in columns.items()}
        return pd.DataFrame(table, index=[label for name in names for label in layout.labels(name)])

    def to_arviz(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Any:
        """The draws for ArviZ. Given the data, it adds them, replicates of `y`, log p(y | x) and the log prior.

        After a weighted fit the data include `sample_weight`, and each row is exported that many times. A name that
        ArviZ cannot hold is changed as little as need be: "draw" to "draw_", and "km/h" to "km_h".
        """
        from bayesml.posterior.export import to_arviz

        if y is None and X is not None and isinstance(self.model.likelihood, ReadsData):
            y = self.model.likelihood.left_side(X)
        return to_arviz(self.representation, self._computed("draws"), self.sample_stats, X, y, sample_weight)

    def describe(self) -> list[str]:
        """The priors in use, the method that ran, and any doubt about it."""
        found = [f"{name} {value:.4g}" for name, value in self.findings.items() if type(value) in (int, float)]
        if self.log_evidence is not None:
            found.append(f"log evidence {self.log_evidence:.2f}")
        unused = " (not used by the MLE, except for its bounds)" if self.method == "mle" else ""
        lines = [f"method: {self.method}" + (f" ({', '.join(found)})" if found else ""), f"prior{unused}:"]
        lines += [f"  {line}" for line in self.model.describe_prior(self.representation.context.layout.axes)]
        notes = [f"{name}: {value}" for name, value in self.findings.items() if isinstance(value, str)]
        for note in notes + [f"doubt: {doubt}" for doubt in self.doubts]:
            lines += textwrap.wrap(note, 100, subsequent_indent="  ")
        return lines

    def __repr__(self) -> str:
        return "\n  ".join(["Posterior", *self.describe()])
