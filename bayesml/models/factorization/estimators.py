"""The estimator for probabilistic matrix factorization."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from bayesml.data.columns import cells_of
from bayesml.data.dataset import read_features, require_counts
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.errors import require_count
from bayesml.inference.methods import Method
from bayesml.models.base import BayesianRegressor, Declaration
from bayesml.models.factorization.declaration import declare
from bayesml.models.factorization.fold_in import fold_in
from bayesml.models.factorization.likelihood import id_schema
from bayesml.models.factorization.posterior import Factors
from bayesml.models.factorization.recommend import best_items
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import require_room
from bayesml.numerics.precision import float64
from bayesml.numerics.threads import one_at_a_time
from bayesml.posterior.predictive import needs_posterior
from bayesml.posterior.representation import Tally

MAX_RANK = 1000  # a sweep grows with its square, so a larger one is surely a mistake
MAX_PADDED_K = 1000  # `k` may exceed the number of items up to here, for callers who ask for a fixed page
BYTES_PER_RECOMMENDATION = 80  # its score, code and id, with the copies made in ranking
FOLDED = "ratings from partial_fit each moved one user or new item, with everything else held fixed"


@dataclass(eq=False, repr=False)
class MatrixFactorization(BayesianRegressor):
    """Probabilistic matrix factorization, which predicts ratings with error bars and recommends items.

    factors, biases ~ Normal, and rating ~ Normal(mean + user_bias + item_bias + user_factors · item_factors, noise).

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
        Whether each user and item has a bias. Without them there is no global mean either.
    method : "auto", "mcmc", "map", "mle", or settings from `bm.inference`
        "auto" is Gibbs sampling. The point estimates use alternating least squares, or `MAP(solver="sgd")`. The MLE of
        a user with fewer ratings than unknowns is the least-norm one, which fits them exactly and predicts badly.
    random_state : int, generator or None
        Seeds the starting factors and the sampler.

    Attributes
    ----------
    posterior_ : Posterior
        The noise and the biases, with the monitored predictions of a sampler or the factors of a point estimate.
    model_ : Model
        The declared model, with any learned prior in place.
    n_features_in_ : int
        Always 2.
    feature_names_in_ : array of str
        The names of the two columns, if `X` had names.

    Examples
    --------
    >>> import bayesml as bm
    >>> pairs = [["ann", "Alien"], ["ann", "Up"], ["bo", "Alien"], ["bo", "Heat"], ["cy", "Up"], ["cy", "Heat"]]
    >>> bm.MatrixFactorization(rank=1).fit(pairs, [5, 2, 4, 4, 1, 3]).recommend(["ann", "cy"], 1).tolist()
    [['Heat'], ['Alien']]
    """

    rank: int = 30
    _: KW_ONLY
    prior: Any = "auto"
    noise: Any = "auto"
    biases: bool = True
    method: str | Method = "auto"
    random_state: Any = 0

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> Declaration:
        if method.name not in ("auto", "mcmc", "map", "mle"):
            raise ValueError(f'A factorization is fitted by "mcmc", "map" or "mle", not by {method.name!r}.')
        rank = require_count("rank", self.rank, most=MAX_RANK)
        data = read_features(X, y, sample_weight, False, learn_schema=id_schema)
        return declare(data, rank, bool(self.biases), self.prior, self.noise, method, self.random_state)

    @property
    def _factors(self) -> Factors:
        assert isinstance(self._fitted.representation, Factors)
        return self._fitted.representation

    def _mean(self, X: Any) -> np.ndarray:
        """What `predict` gives is kept within the range of the ratings seen."""
        return np.clip(super()._mean(X), *self._factors.rating_range)

    @float64
    @one_at_a_time
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fold in new ratings, users and items. The first call is a `fit`.

        A rating updates its user. The priors, the noise and the items of the last `fit` stay fixed. A rating of a
        later item updates that item instead, until the item has more ratings than the user.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        self._begin_fit(y)
        factors, posterior = self._factors, self._fitted

        def extended(source: Source, rows: np.ndarray | None) -> Schema:
            schema = factors.context.schema
            batch = id_schema(Source(schema.named_cells(source)), rows)
            pairs = zip(schema.table_columns, batch.table_columns, strict=True)
            return replace(schema, columns=tuple(old.extended(new.levels or ()) for old, new in pairs))

        data = read_features(X, y, sample_weight, False, learn_schema=extended)
        if posterior.method != "mle":
            require_counts(sample_weight)
        factors, tally = fold_in(factors, data), (factors.context.tally or Tally()).plus(data.n_rows, sample_weight)
        factors = replace(factors, context=replace(factors.context, tally=tally))
        findings = posterior.findings | {"approximation": FOLDED}
        self.posterior_ = replace(posterior, representation=factors, findings=findings, convergence=None)
        return self

    def recommend(self, users: Any, k: int = 10, by: str | float = "mean", random_state: Any = None) -> np.ndarray:
        """The ids of the `k` best items that each user has not rated, the best first, as (users, k).

        `by` ranks them by the expected rating's posterior "mean", by one of its quantiles (0.1 is cautious and 0.9
        explores), or by a posterior "draw" (Thompson sampling), which differs on each call unless `random_state` is
        given. Where fewer than `k` items are left, the row ends in None.
        """
        factors, ids = self._factors, cells_of(users)
        if by != "mean" and factors.is_point:
            raise needs_posterior(f"by={by!r}", self._fitted.method)
        if ids.ndim > 1 or not ids.size:
            raise ValueError(f"users must be an id or a list of ids; got shape {ids.shape}.")
        user_column, item_column = factors.context.schema.table_columns
        codes, unknown = user_column.codes(ids.ravel())
        factors.warn_if_mostly_unknown(0, codes, unknown)
        k = require_count("k", k, most=max(factors.sides[1].count, MAX_PADDED_K))
        n_bytes = BYTES_PER_RECOMMENDATION * len(codes) * k
        require_room(n_bytes, f"{k:,} items for each of {len(codes):,} users", "Ask in batches.")
        rng = np.random.default_rng(factors.context.seed if by != "draw" else read_seed(random_state))
        best = best_items(factors, codes, k, by, rng).reshape(*ids.shape, k)
        found = np.fromiter([*(item_column.levels or ()), None], object)[best]
        return cells_of(found.tolist()) if set(map(type, found.flat)) == {int} else found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
