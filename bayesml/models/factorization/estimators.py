"""Probabilistic matrix factorization."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from bayesml.data.columns import cells_of
from bayesml.data.dataset import Dataset, read_features
from bayesml.data.moments import target_unit
from bayesml.data.schema import Schema, Source
from bayesml.distributions import InverseGamma, Normal
from bayesml.errors import listing, require_count
from bayesml.inference.methods import Method
from bayesml.model import Model
from bayesml.models.base import BayesianRegressor
from bayesml.models.factorization.fold_in import fold_in
from bayesml.models.factorization.ids import id_schema
from bayesml.models.factorization.likelihood import Bilinear, Learned
from bayesml.models.factorization.posterior import Factors
from bayesml.models.factorization.recommend import best_items
from bayesml.models.factorization.state import Scaled
from bayesml.models.factorization.validation import learn_entries
from bayesml.models.settings import is_auto, read_noise
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import require_room
from bayesml.numerics.precision import float64
from bayesml.parameters import broadcasts_to
from bayesml.posterior import Posterior
from bayesml.posterior.predictive import needs_posterior

FOLDED = "ratings from partial_fit each moved one user or new item, with everything else held fixed"


class MatrixFactorization(BayesianRegressor):
    """factors, biases ~ Normal, and rating ~ Normal(mean + user_bias + item_bias + user_factors · item_factors, noise).

    `X` has two columns of ids of any type, the user and then the item. `y` is the rating.

    Parameters
    ----------
    rank : int
        The number of factors. The learned prior switches off those that the data do not support.
    prior : "auto", Normal or dict
        "auto" is learned: within the sampler, or on held-out ratings before a MAP fit. A Normal applies to every factor
        and bias. A dict gives one to any of "user_factors", "item_factors", "user_bias" and "item_bias".
    noise : "auto", float or distribution
        The known standard deviation of a rating, or a prior for it.
    biases : bool
        Without them there is no global mean either.
    method : "auto", "mcmc", "map", "mle", or settings from `bm.inference`
        "auto" is Gibbs sampling. The point estimates use alternating least squares, or `MAP(solver="sgd")`. The MLE of
        a user with fewer ratings than unknowns is the least-norm one, which fits them exactly and predicts badly.
    random_state : int, generator or None

    Examples
    --------
    >>> import bayesml as bm
    >>> pairs = [["ann", "Alien"], ["ann", "Up"], ["bo", "Alien"], ["bo", "Heat"], ["cy", "Up"], ["cy", "Heat"]]
    >>> bm.MatrixFactorization(rank=1).fit(pairs * 5, [5, 2, 4, 4, 1, 3] * 5).recommend(["ann", "cy"], 1).tolist()
    [['Heat'], ['Alien']]
    """

    def __init__(
        self,
        rank: int = 30,
        *,
        prior: Any = "auto",
        noise: Any = "auto",
        biases: bool = True,
        method: str | Method = "auto",
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.prior = prior
        self.noise = noise
        self.biases = biases
        self.method = method
        self.random_state = random_state

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> tuple[Model, Dataset]:
        if method.name not in ("auto", "mcmc", "map", "mle"):
            raise ValueError(f'A factorization is fitted by "mcmc", "map" or "mle", not by {method.name!r}.')
        rank = require_count("rank", self.rank, most=1000)
        data = read_features(X, y, sample_weight, False, learn_schema=id_schema)
        assert data.y is not None
        structure, ratings = Bilinear(data.X.names, rank, bool(self.biases)), data.y
        n_ids, copies = sum(len(data.axes[name]) for name in data.X.names), 4 if method.name in ("map", "mle") else 14
        n_bytes = 4 * (rank + 2) * (copies * n_ids + 4096 * rank)
        require_room(n_bytes, f"{n_ids:,} users and items at rank {rank}", 'Lower the rank, or use method="map".')
        entries: dict[str, Any] = {"mean": float(np.average(ratings, weights=data.weights))} if self.biases else {}
        unit = target_unit(ratings - entries.get("mean", 0.0), data.weights, centred=False)
        shapes = {
            name: (column, (rank,) if "factors" in name else ())
            for side, column in enumerate(structure.columns)
            for name in structure.places(side)
        }
        given, noise = self._given_priors(shapes), read_noise(self.noise, unit)
        if method.name == "map" and (len(given) < len(shapes) or isinstance(self.noise, str)):
            scaled = Scaled(structure, entries | given | {"noise": noise}, data)
            learned = learn_entries(scaled, data, np.random.default_rng(read_seed(self.random_state)))
            noise = learned.pop("noise") if isinstance(self.noise, str) else noise
            given |= {
                name: Normal(0.0, learned[name], per=per, shape=shape)
                for name, (per, shape) in shapes.items()
                if name not in given
            }
        for name, (per, shape) in shapes.items():
            entries |= {name: given[name]} if name in given else _hierarchy(name, per, shape, unit)
        structure = dataclasses.replace(structure, has_learned_priors=len(given) < len(shapes))
        return Model(entries | {"noise": noise}, structure, structure=structure), data

    def _given_priors(self, shapes: Mapping[str, tuple[Hashable, tuple[int, ...]]]) -> dict[str, Normal]:
        priors = self.prior if isinstance(self.prior, Mapping) else dict.fromkeys(shapes, self.prior)
        if unknown := set(priors) - set(shapes):
            raise ValueError(f"prior names {listing(unknown)}, but the parameters are {listing(shapes)}.")
        given = {name: prior for name, prior in priors.items() if not is_auto(prior, "prior")}
        for name, prior in given.items():
            is_plain = type(prior) is Normal and all(
                isinstance(a, float | np.ndarray) for a in prior.arguments.values()
            )
            if not (is_plain and broadcasts_to(prior.value_shape, shapes[name][1])):
                raise ValueError(f'The prior of {name} must be "auto" or a Normal that all ids share; got {prior!r}.')
        return {name: dataclasses.replace(p, per=shapes[name][0], shape=shapes[name][1]) for name, p in given.items()}

    @property
    def _law(self) -> Factors:
        assert isinstance(self._fitted.representation, Factors)
        return self._fitted.representation

    def predict(self, X: Any) -> np.ndarray:
        """The expected rating, kept within the range of those seen."""
        return np.clip(self._mean(X), *self._law.rating_range)

    @float64
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fold in new ratings, users and items. The first call is a `fit`.

        A rating updates its user. The priors, the noise and the items of the last `fit` stay fixed. A rating of a
        later item updates that item instead, until the item has more ratings than the user.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._begin_fit(y)
        law, posterior = self._law, self._fitted

        def extended(source: Source, rows: np.ndarray | None) -> Schema:
            schema = law.context.schema
            batch = id_schema(Source(schema.named_cells(source)), rows)
            pairs = zip(schema.columns or (), batch.columns or (), strict=True)
            return dataclasses.replace(schema, columns=tuple(old.extended(new.levels or ()) for old, new in pairs))

        law = fold_in(law, read_features(X, y, sample_weight, False, learn_schema=extended))
        self.posterior_ = Posterior(
            law, posterior.method, posterior.findings | {"approximation": FOLDED}, None, posterior.doubts
        )
        return self

    def recommend(self, users: Any, k: int = 10, by: str | float = "mean", random_state: Any = None) -> np.ndarray:
        """The ids of the `k` best items that each user has not rated, the best first, as (users, k).

        `by` ranks them by the expected rating's posterior "mean", by one of its quantiles (0.1 is cautious and 0.9
        explores), or by a posterior "draw" (Thompson sampling), which differs on each call unless `random_state` is
        given. Where fewer than `k` items are left, the row ends in None.
        """
        law, ids = self._law, cells_of(users)
        if by != "mean" and law.is_point:
            raise needs_posterior(f"by={by!r}", self._fitted.method)
        if ids.ndim > 1 or not ids.size:
            raise ValueError(f"users must be an id or a list of ids; got shape {ids.shape}.")
        user_column, item_column = law.context.schema.columns or ()
        codes, unknown = user_column.codes(ids.ravel())
        law.warn_if_mostly_unknown(user_column.name, codes >= law.sides[0].count, unknown)
        k = require_count("k", k, most=max(law.sides[1].count, 1000))
        require_room(80 * len(codes) * k, f"{k:,} items for each of {len(codes):,} users", "Ask in batches.")
        rng = np.random.default_rng(law.context.seed if by != "draw" else read_seed(random_state))
        best = best_items(law, codes, k, by, rng).reshape(*ids.shape, k)
        found = np.fromiter([*(item_column.levels or ()), None], object)[best]
        return np.array(found.tolist()) if set(map(type, found.flat)) == {int} else found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def _hierarchy(name: str, per: Hashable, shape: tuple[int, ...], unit: float) -> dict[str, Any]:
    """Weak priors on the mean and the variance. At a variance of `typical`, a term is as large as a rating's spread."""
    typical = unit / shape[0] ** 0.5 if shape else unit**2
    return {
        f"{name}_mean": Normal(0.0, typical**0.5, shape=shape),
        f"{name}_variance": InverseGamma(1.0, 0.2 * typical, shape=shape),
        name: Learned(name, per, shape),
    }
