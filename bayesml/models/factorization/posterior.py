"""A factorization's draws, or its one point."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, Table
from bayesml.distributions import Normal
from bayesml.errors import listing, warn_at_caller
from bayesml.models.factorization.priors import VectorPart, vector_parts
from bayesml.numerics.padding import padded_blocks
from bayesml.numerics.quantiles import quantiles_of
from bayesml.numerics.threads import in_runs
from bayesml.posterior.draws import Draws
from bayesml.posterior.latent import NormalMixture
from bayesml.posterior.mixture import EqualMixture
from bayesml.posterior.representation import BLOCK, Arrays, Block, Context, Representation

CACHED = 2**17  # numbers that stay in the cache
MOSTLY = 0.5  # past this share of unknown ids, a wrong type is likelier than so many newcomers


@dataclass(frozen=True, eq=False)
class Side:
    """The vectors of one side and their prior, in standard units.

    Folded-in vectors lie over the fitted ones, so that adding one copies no other.
    """

    fitted: np.ndarray  # (ids, draws, width)
    prior_mean: np.ndarray  # (draws, width)
    prior_variance: np.ndarray  # zero for the entry that is always 1, and infinite where there is no prior
    count: int
    folded: dict[int, np.ndarray] = field(default_factory=dict)

    def vectors(self, codes: np.ndarray, draw: int | slice = slice(None)) -> np.ndarray:
        """The vectors of these ids, as (ids, draws, width). An unknown id has the prior's mean."""
        vectors = self.fitted[np.minimum(codes, len(self.fitted) - 1), draw]
        vectors[codes >= self.count] = self.prior_mean[draw]
        for place, code in enumerate(codes.tolist() if self.folded else ()):
            if code in self.folded:
                vectors[place] = self.folded[code][draw]
        return vectors

    def runs(self) -> Iterator[np.ndarray]:
        """All the vectors, a few at a time."""
        return map(self.vectors, np.array_split(np.arange(self.count), 1 + self.count * self.prior_mean.size // BLOCK))

    @property
    def unknown_variance(self) -> np.ndarray:
        """The variance of an unknown id's vector: the prior's, or zero under the MLE, which has none."""
        return np.nan_to_num(self.prior_variance, posinf=0)

    def from_prior(self, count: int, rng: np.random.Generator, draw: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Random vectors for `count` unknown ids."""
        mean = self.prior_mean[draw]
        return mean + np.sqrt(self.unknown_variance[draw]) * rng.standard_normal((count, *mean.shape))


@dataclass(frozen=True, eq=False)
class Factors(Representation):
    """The vectors of the users and the items in each draw. A rating is `centre + unit * (user's · item's)`."""

    context: Context
    sides: tuple[Side, Side]
    noise: np.ndarray  # (chains, draws)
    centre: float
    unit: float
    rating_range: tuple[float, float]
    seen: sp.csr_array  # the weight of each user's ratings of each item, and not their values
    monitored: np.ndarray  # the codes of the pairs by whose predictions the chains are judged, (2, pairs)
    is_point: bool
    predicts_by_draw = True

    @property
    def parts(self) -> list[VectorPart]:
        has_biases = "user_bias" in self.context.model.prior
        return vector_parts(self.sides[0].fitted.shape[-1] - 2 * has_biases, has_biases)

    def _at_point(self) -> Arrays:
        """The parameters of a point estimate, in the ratings' own units."""
        vectors = [side.vectors(np.arange(side.count), 0).astype(float) for side in self.sides]
        values = {part.name: vectors[part.side][:, part.place] * part.unit(self.unit) for part in self.parts}
        return values | {"noise": self.noise[0]}

    def _identified(self) -> Arrays:
        """What no rotation or shift of the factors changes. A bias is measured against the average id of each side."""
        values = {"noise": self.noise, "prediction": self.expected(*self.monitored).T}
        for bias in (part for part in self.parts if not part.shape):
            own, other = self.sides[bias.side], self.sides[1 - bias.side]
            average = (np.sum([run.sum(0, float) for run in other.runs()], 0) / other.count).astype("f4")
            ratings = np.concatenate([np.vecdot(run, average) for run in own.runs()], dtype=np.float64).T
            values[bias.name] = self.unit * (ratings - ratings.mean(1, keepdims=True))
        return values

    @cached_property
    def _reported(self) -> Draws:
        values = self._at_point() if self.is_point else self._identified()
        parameters = self.context.layout.parameters.items()
        shaped = {name: values[name].reshape(self.noise.shape + parameter.shape) for name, parameter in parameters}
        return Draws(self.context, shaped)

    def estimate(self) -> Arrays:
        return self._reported.estimate()

    def sd(self) -> Arrays:
        return self._reported.sd()

    def quantile(self, probability: float) -> Arrays:
        return self._reported.quantile(probability)

    def draws(self) -> Arrays:
        return self._reported.draws()

    def without_groups(self) -> Factors:
        users, items = (
            Side(
                np.broadcast_to(one.prior_mean, (1, *one.prior_mean.shape)),
                one.prior_mean,
                np.zeros_like(one.prior_variance),
                one.count,
            )
            for one in self.sides
        )
        return replace(self, sides=(users, items))

    def expected(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The expected rating of each pair of codes in each draw."""

        def products(rows: slice) -> np.ndarray:
            return np.einsum("ndk,ndk->nd", self.sides[0].vectors(users[rows]), self.sides[1].vectors(items[rows]))

        found = np.concatenate(in_runs(products, len(users), 2 * CACHED // self.sides[0].prior_mean.size), dtype=float)
        return self.centre + self.unit * found

    def _variance_of_unknowns(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The variance, within each draw, that unknown ids add to the expected rating of each pair."""
        is_unknown = [codes >= side.count for codes, side in zip((users, items), self.sides, strict=True)]
        variance = np.zeros((len(users), self.noise.size))
        for own, other, codes, unknown in zip(self.sides, self.sides[::-1], (items, users), is_unknown, strict=True):
            rows = np.flatnonzero(unknown)
            for run in np.array_split(rows, 1 + len(rows) * own.prior_mean.size // CACHED):
                variance[run] += np.vecdot(other.vectors(codes[run]) ** 2, own.unknown_variance)
        variance[is_unknown[0] & is_unknown[1]] += np.vecdot(*(side.unknown_variance for side in self.sides))
        return self.unit**2 * variance

    def _codes(self, X: Rows, unseen: Unseen) -> tuple[np.ndarray, np.ndarray]:
        """The users' codes and the items', with a warning if most of either are unknown."""
        assert isinstance(X, Table)
        users, items = map(np.asarray, X.arrays)
        for side, (name, codes) in enumerate(zip(X.names, (users, items), strict=True)):
            if name in unseen:
                self.warn_if_mostly_unknown(side, codes, unseen[name])
        return users, items

    def warn_if_mostly_unknown(self, side: int, codes: np.ndarray, ids: tuple[object, ...]) -> None:
        if np.mean(codes >= self.sides[side].count) > MOSTLY:
            column = self.context.schema.table_columns[side]
            warn_at_caller(
                f"Most ids in column {column.name!r} are unknown ({listing(ids, 3)}), so they are predicted from the "
                "prior. If that is a surprise, check their type: the known ones look like "
                f"{listing(column.level_names[:2])}.",
                UserWarning,
            )

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        users, items = self._codes(X, unseen)
        noise = self.noise.ravel()
        for count, rows in padded_blocks(len(users), BLOCK // len(noise)):
            pairs, padding = (users[rows[:count]], items[rows[:count]]), np.minimum(np.arange(len(rows)), count - 1)
            loc, spread = self.expected(*pairs)[padding].T, self._variance_of_unknowns(*pairs)[padding].T
            yield Block(DrawnNormals(loc, spread, noise, np.full(len(noise), -np.log(len(noise)))), rows, count)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        codes, chosen = self._codes(X, unseen), np.resize(rng.permutation(self.noise.size), count)
        n_unknown = [len(unseen.get(column.name, ())) for column in self.context.schema.table_columns]
        newcomers = [side.from_prior(n, rng, chosen) for side, n in zip(self.sides, n_unknown, strict=True)]
        width = self.sides[0].fitted.shape[-1]
        for real, rows in padded_blocks(len(codes[0]), BLOCK // (max(count, self.noise.size) * width)):
            vectors = [side.vectors(own[rows])[:, chosen] for side, own in zip(self.sides, codes, strict=True)]
            for found, side, own, drawn in zip(vectors, self.sides, codes, newcomers, strict=True):
                is_new = own[rows] >= side.count
                found[is_new] = drawn[own[rows][is_new] - side.count]
            loc = self.centre + self.unit * np.vecdot(*vectors).T.astype(float)
            yield Block(EqualMixture(Normal(loc, self.noise.ravel()[chosen]), (len(rows),)), rows, real)


class DrawnNormals(NormalMixture):
    """A mixture with one Normal for each draw. Only a row with an unknown id has any spread within a draw."""

    def mean_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        of_draws, has_spread = quantiles_of(np.asarray(self.loc).T, probabilities), np.any(self.mean_spread, 0)
        if not has_spread.any():
            return of_draws
        smooth = NormalMixture(self.loc, np.where(has_spread, self.mean_spread, 1), self.noise, self.log_weights)
        return np.where(has_spread, smooth.mean_quantiles(probabilities), of_draws)
