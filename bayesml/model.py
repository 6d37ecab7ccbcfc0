"""A model: a prior and a likelihood, and no data."""

import contextlib
import enum
import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from bayesml.data.dataset import CLASSES, Dataset
from bayesml.data.schema import FEATURES
from bayesml.data.table import Rows, Table, traceable
from bayesml.distributions import Censored, Distribution, Generative
from bayesml.distributions.base import log_density_of
from bayesml.distributions.outcomes import Outcomes
from bayesml.distributions.supports import Shape
from bayesml.errors import blaming, listing
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.captures import with_fresh_views
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import shapes_from
from bayesml.parameters import Axes, Layout, Prior, Values, broadcasts_to, shape_of, walk


@runtime_checkable
class FollowsPrior(Protocol):
    """A likelihood that needs more of a prior than its values, as a Gaussian process needs its kernel."""

    def under(self, prior: Prior) -> Callable[[Any, Any], Distribution]:
        """The same likelihood for this prior. A `Model` asks when it is made, so the two cannot come apart."""


@runtime_checkable
class ReadsData(Protocol):
    """A likelihood that finds its own columns and `y`, and whose prior gets its numbers from them: a formula."""

    def declare(self, model: Model, X: Any, y: Any, sample_weight: Any, labels: bool) -> tuple[Model, Dataset]:
        """The model as it is for these data, and the data as it reads them."""

    def left_side(self, X: Any) -> Any:
        """`y`, from the columns of `X`."""


class Omitted(enum.Enum):
    """The default of `y`, which then is a formula's left side. None says that there are no observations."""

    LEFT_SIDE = enum.auto()

    def __repr__(self) -> str:
        return "<the formula's left side>"


LEFT_SIDE = Omitted.LEFT_SIDE


def outcome_in(model: object, X: Any, y: Any) -> Any:
    """`y` if it was given, and otherwise the left side of the model's formula."""
    if y is not LEFT_SIDE:
        return y
    if not (isinstance(model, Model) and isinstance(model.likelihood, ReadsData)):
        raise ValueError("y is missing. Only a model from bm.formula finds it among the columns of X.")
    return model.likelihood.left_side(X)


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A prior and a likelihood.

    Parameters
    ----------
    prior : dict
        For each parameter, a distribution, or a function `lambda p: ...` of the earlier entries that gives one. A
        number is a known value, and a function that gives a number defines a quantity that the posterior reports.
    likelihood : callable
        `likelihood(p, X)` gives the distribution of `y`. It is traced by JAX, so it computes with `jax.numpy`.
        For several outcomes it gives a dict of distributions, and `y` is a dict or a data frame with those names.
    rows : {"independent", "joint"}
        "joint" allows a row's distribution to depend on other rows, as in a time series. Such a model takes no sample
        weights and cannot be cross-validated.
    features : list of column names or "all", optional
        The columns that `shape="features"` and `X @ w` cover, in that order. "all" is every column that no prior is
        `per`. So is the default, but it refuses a likelihood that uses `X @ w` and also reads one of them by name.

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.Model({"w": bm.Normal(0, 1, shape="features")}, lambda p, X: bm.Bernoulli(logits=X @ p["w"]))
    Model
      w ~ Normal(0, 1, shape='features')
    """

    prior: Prior
    likelihood: Callable[[Any, Any], Distribution | Mapping[str, Distribution]]
    _: KW_ONLY
    rows: Literal["independent", "joint"] = "independent"
    features: Sequence[Hashable] | Literal["all"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Mapping) or not self.prior or not all(isinstance(n, str) for n in self.prior):
            raise ValueError(f"prior must be a dict from parameter names to distributions; got {self.prior!r}.")
        if not callable(self.likelihood):
            raise ValueError(
                f"likelihood must be a function of (p, X) that gives a distribution; got {self.likelihood!r}."
            )
        _require_signatures(self.prior, self.likelihood)
        if self.rows not in ("independent", "joint"):
            raise ValueError(f'rows must be "independent" or "joint"; got {self.rows!r}.')
        if self.features is not None and not (isinstance(self.features, str) and self.features == "all"):
            object.__setattr__(self, "features", _column_names(self.features))
        object.__setattr__(self, "prior", dict(self.prior))
        if isinstance(self.likelihood, FollowsPrior):
            object.__setattr__(self, "likelihood", self.likelihood.under(self.prior))

    @property
    def known(self) -> dict[str, Any]:
        """The entries of the prior that are fixed numbers."""
        return {name: one for name, one in self.prior.items() if not (callable(one) or isinstance(one, Distribution))}

    @property
    def names_classes(self) -> bool:
        """Whether a prior's shape says that `y` holds labels."""
        return any(CLASSES in (getattr(entry, "shape", None) or ()) for entry in self.prior.values())

    def observe(self, values: Mapping[str, ArrayLike], X: Any) -> Distribution:
        """The distribution of `y` at these values of the parameters."""
        X = X.pinned() if isinstance(X, Table) else X
        with blaming("The likelihood"):
            distribution = with_fresh_views(self.likelihood)(Values(with_fresh_views(self.known) | dict(values)), X)
            distribution = Outcomes(dict(distribution)) if isinstance(distribution, Mapping) else distribution
            if not isinstance(distribution, Distribution):
                raise ValueError(
                    f"it must return a distribution, such as bm.Normal(...), not {type(distribution).__name__}."
                )
            if isinstance(distribution, Generative):
                distribution = distribution.given(X)
            if isinstance(X, Table) and X.lacks_flags:
                distribution = _uncensored(distribution)
            distribution.value_shape  # noqa: B018  (arguments that do not broadcast fail here)
        return distribution

    def row_log_likelihoods(
        self, values: Mapping[str, ArrayLike], X: Any, y: Array, has_outcomes: bool = True
    ) -> jax.Array:
        """The log likelihood of each row at these values. Unless `y` `has_outcomes` by name, it must be one outcome."""
        distribution = self.observe(values, X)
        if isinstance(distribution, Outcomes) and not has_outcomes:
            raise ValueError(
                f"The likelihood gives the outcomes {listing(distribution.parts)}, so y must be a dict or a data frame "
                "of them, in bm.fit or a bm.Regressor."
            )
        if self.rows == "independent" and y.ndim <= distribution.support.event_ndim:
            raise ValueError(MIXES_ROWS)
        return row_log_densities(distribution, y)

    @float64
    def outline(self, axes: Axes, X: Rows) -> Distribution:
        """The distribution of `y`, with shapes in place of its arguments. Nothing is computed."""
        parameters = Layout.of(self.prior, axes).parameters
        values = {name: jax.ShapeDtypeStruct(parameter.shape, float) for name, parameter in parameters.items()}
        return shapes_from(self.observe, values, traceable(X))

    def groups(self, axes: Axes) -> list[Hashable]:
        """The columns that priors are `per`. `axes` gives the labels of those found so far."""
        return [entry.per for entry, _ in self._declarations(axes).values() if getattr(entry, "per", None) is not None]

    def names_features(self, axes: Axes) -> bool:
        """Whether a prior has a value for each feature. `axes` gives the labels of the groups found so far."""
        return any(FEATURES in (entry.shape or ()) for entry, _ in self._declarations(axes).values())

    def describe_prior(self, axes: Axes | None = None) -> list[str]:
        """The prior in words, with one line for each entry."""
        declared, lines = self._declarations(axes or {}), []
        for name, entry in self.prior.items():
            if name in self.known:
                lines.append(f"{name} = {entry:.4g}" if isinstance(entry, float | int) else f"{name} = {entry}")
            elif hasattr(entry, "describe"):
                lines.append(f"{name} ~ {entry.describe()}")
            else:
                lines.append(f"{name} ~ {declared[name][1]}" if name in declared else f"{name}: from the entries above")
        return lines

    @float64
    def _declarations(self, axes: Axes) -> dict[str, tuple[Distribution, str]]:
        """Each entry's distribution and its wording, as far as they can be found before the sizes of axes are known."""
        found = {name: (entry, "") for name, entry in self.prior.items() if isinstance(entry, Distribution)}
        if not any(map(callable, self.prior.values())):
            return found
        names: dict[int, str] = {}

        def stand_in(name: str, distribution: Distribution) -> ArrayLike:
            found[name] = distribution, distribution.describe(lambda value: names.get(id(value), "…"))
            unknown = {axis: [0, 1] for axis in (distribution.per, FEATURES, *(distribution.shape or ()))}
            value = jnp.zeros(shape_of(distribution, unknown | dict(axes))[0]) + 0.0
            names[id(value)] = name
            return value

        with contextlib.suppress(ValueError):  # a fit reports it, once the true sizes are in place
            shapes_from(lambda: dict(walk(self.prior, stand_in)))
        return found

    def __repr__(self) -> str:
        lines = self.describe_prior()
        if hasattr(self.likelihood, "describe"):
            lines.append(f"y ~ {self.likelihood.describe()}")
        if self.features is not None:
            lines.append(f"features: {'all' if isinstance(self.features, str) else listing(self.features, 20)}")
        return "\n  ".join(["Model" if self.rows == "independent" else "Model, with joint rows", *lines])


def _uncensored(distribution: Distribution) -> Distribution:
    if isinstance(distribution, Outcomes):
        return Outcomes({name: _uncensored(part) for name, part in distribution.parts.items()})
    return distribution.base if isinstance(distribution, Censored) else distribution


def _takes(function: Callable[..., Any], count: int) -> bool:
    """Whether a function can be called with so many arguments, as far as its signature says."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # it has no signature
        pass
    return True


def _require_signatures(prior: Prior, likelihood: Callable[..., Any]) -> None:
    for name, entry in prior.items():
        if isinstance(entry, type) and issubclass(entry, Distribution):
            raise ValueError(f"The prior of {name!r} is a class. Give it its arguments: bm.{entry.__name__}(...).")
        if callable(entry) and not _takes(entry, 1):
            raise ValueError(
                f"The prior of {name!r} must be a function of p alone, as in `lambda p: ...`, since a prior comes "
                'before the data X. For a value for each feature or level, use shape="features" or per=. Whatever else '
                "needs X belongs in the likelihood."
            )
    if not _takes(likelihood, 2):
        raise ValueError(
            "The likelihood must take two arguments, as in `lambda p, X: ...`, even if it has no use for X."
        )


def _column_names(features: object) -> tuple[Hashable, ...]:
    if isinstance(features, Iterable) and not isinstance(features, str | set | frozenset):  # a set has no order
        names = tuple(features)
        if all(isinstance(name, Hashable) for name in names) and len(set(names)) == len(names):
            return names
    raise ValueError(f'features must be "all" or a list of different column names; got {features!r}.')


MIXES_ROWS = (
    "The likelihood of one row depends on other rows. If that is meant, as in a time series or a joint Gaussian, "
    'declare Model(..., rows="joint"). If not, compute statistics such as the mean of a column before the fit.'
)


def require_fitting_shape(distribution: Distribution, y_shape: Shape) -> None:
    """Refuse a likelihood that would broadcast `y` to a larger shape."""
    if not broadcasts_to(distribution.value_shape, y_shape):
        raise ValueError(
            f"The likelihood gives a distribution of shape {distribution.value_shape}, but y has shape {y_shape}. "
            "Make them equal, for example with y.ravel()."
        )


def row_log_densities(distribution: Distribution, y: Array) -> jax.Array:
    """One log density for each row of `y`, or a single one where the rows make up one value."""
    require_fitting_shape(distribution, y.shape)
    shape = y.shape[: y.ndim - distribution.support.event_ndim] or (1,)
    with blaming("The likelihood's log density"):
        log_densities = jnp.broadcast_to(log_density_of(distribution, y), shape)
    return log_densities.reshape(shape[0], math.prod(shape[1:])).sum(1) if len(shape) > 1 else log_densities
