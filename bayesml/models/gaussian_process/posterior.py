"""The posterior of a Gaussian process, in closed form."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, Table, feature_matrix
from bayesml.distributions.families import Family
from bayesml.kernels.levels import with_new_levels
from bayesml.kernels.tiles import TILE, Points, compact_points, dense_rows, diagonal, traced
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.models.gaussian_process.priors import ProcessPrior
from bayesml.models.gaussian_process.uncertainty import Slopes, Uncertainty
from bayesml.numerics.linalg import pivoted_root
from bayesml.numerics.memory import Unsaved, require_room
from bayesml.numerics.padding import padded_blocks
from bayesml.posterior.blanks import BlankBars
from bayesml.posterior.latent import SOFTMAX_NODES, LatentGaussian, NormalMixture, softmax_nodes
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture
from bayesml.posterior.representation import BLOCK, Arrays, Block, ClosedForm, Context

# A block of predictions holds BLOCK numbers. A row counts as its quadrature nodes, of which there are up to ROW_NODES,
# or as its kernel values over KERNEL_DISCOUNT: those are held once, and their products need many rows to run fast.
ROW_NODES, KERNEL_DISCOUNT = 128, 8
BYTES_PER_PAIR, BYTES_PER_DRAW = 32, 24  # a joint draw holds four matrices of rows by rows, and three of draws by rows
SCALE_NODES, SCALE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)  # over the log scale; they reach 3.75 of its sds


@dataclass(frozen=True, eq=False)
class ProcessPosterior(ClosedForm):
    """Gaussian latent functions, with mean k · weights and variance k(x, x) - |k · root|², where k = kernel(x, Z).

    That is the posterior of `f` under the declared kernel and noise. Predictions add their `uncertainty`.
    """

    context: Context
    process: ProcessPrior
    link: ProcessLink
    weights: np.ndarray  # (points, latents)
    roots: np.ndarray | None  # (latents, points, points or fewer), or None for the mode alone
    noise: float
    uncertainty: Uncertainty | None = None
    blanks: BlankBars | None = None
    _cache: Unsaved = field(default_factory=Unsaved)
    joint_rows = 2000  # whose covariance is factored in about a second

    @property
    def is_point(self) -> bool:
        return self.roots is None

    def for_mean(self) -> ProcessPosterior:
        blanks = self.blanks and self.blanks.for_mean
        if self.link.family is Family.GAUSSIAN:
            return replace(self, roots=None, uncertainty=None, blanks=blanks)
        return replace(self, blanks=blanks)

    def estimate(self) -> Arrays:
        return self._named(self._at_points()[0])

    def sd(self) -> Arrays:
        return self._named(np.sqrt(self._at_points()[1]))

    def quantile(self, probability: float) -> Arrays:
        mean, variance = self._at_points()
        return self._named(mean + ndtri(probability) * np.sqrt(variance))

    def sample_parameters(self, count: int, rng: np.random.Generator) -> Arrays:
        return self._named(LatentFunctions(self, None).draws(self.process.points, count, rng)[0])

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        return self.blanks.predict(self, X, self._predict) if self.blanks else self._predict(X)

    def _predict(self, X: Rows) -> Iterator[Block]:
        matrix, (n_points, n_latents) = feature_matrix(X), self.weights.shape
        new_levels, flags = self._new_levels(X, is_joint=False)
        functions = self._functions(new_levels)
        nodes = SOFTMAX_NODES * n_latents if self.process.per_class else ROW_NODES
        for count, rows in padded_blocks(matrix.shape[0], BLOCK // max(n_points // KERNEL_DISCOUNT, nodes)):
            padding, real = np.minimum(np.arange(len(rows)), count - 1), rows[:count]
            mean, variance = functions.moments(np.column_stack([dense_rows(matrix, real), *(f[real] for f in flags)]))
            yield Block(self._mixture(mean[padding], variance[padding]), rows, count)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        simulate = partial(self._simulate, count=count, rng=rng)
        return self.blanks.simulate(self, X, self._predict, simulate, rng) if self.blanks else simulate(X)

    def _simulate(self, X: Rows, count: int, rng: np.random.Generator) -> Iterator[Block]:
        new_levels, flags = self._new_levels(X, is_joint=True)
        rows = np.column_stack([dense_rows(feature_matrix(X), slice(None)), *flags])
        drawn, noise_factors = self._functions(new_levels).draws(rows, count, rng)
        yield Block(self._at_draws(drawn, noise_factors), slice(None), None)

    def mean_function(self, X: Rows) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """These rows as points, and the function that gives the latent means at any points with the same features."""
        new_levels, flags = self._new_levels(X, is_joint=False)
        points = np.column_stack([dense_rows(feature_matrix(X), slice(None)), *flags])
        return points, self._functions(new_levels).means

    def _at_points(self) -> tuple[np.ndarray, np.ndarray]:
        return LatentFunctions(self, None).moments(self.process.points)

    def _new_levels(self, X: Rows, is_joint: bool) -> tuple[list[slice], list[np.ndarray]]:
        """For each new level, the features of its column and a flag for its rows.

        Unless the rows are drawn jointly, all the new levels of a column are alike, and one stands for them.
        """
        spans: list[slice] = []
        flags = []
        for codes, start, width, spare in X.features() if isinstance(X, Table) and self.process.has_new_levels else ():
            if spare is not None:
                levels = np.asarray(codes) if is_joint else np.minimum(codes, width)
                flags += [levels == level for level in np.unique(levels[levels >= width])]
                spans += [slice(start, start + width)] * (len(flags) - len(spans))
        return spans, flags

    def _functions(self, new_levels: list[slice]) -> LatentFunctions:
        """They are kept from one prediction to the next, as long as the new levels are the same."""
        key = "mean" if self.is_point else "error bars"
        functions = self._cache.get(key)
        if functions is None or functions.new_levels != new_levels:
            functions = self._cache[key] = LatentFunctions(self, self.uncertainty, new_levels)
        return functions

    def _named(self, values: np.ndarray) -> Arrays:
        """Values of (..., points, latents), as the parameter `f`."""
        return {"f": values.mT if self.process.per_class else values[..., 0]}

    def _mixture(self, mean: np.ndarray, variance: np.ndarray) -> PredictiveMixture:
        """The predictive distribution of rows whose latent values have these moments."""
        family, centre, unit = self.link
        if family is Family.BERNOULLI:
            return LatentGaussian(family, centre + mean[:, 0], np.sqrt(variance[:, 0]))
        if family is Family.CATEGORICAL:
            return self._at_draws(mean + softmax_nodes(mean.shape[1])[:, None] * np.sqrt(variance), 1.0)
        signal, noise, weights = np.ones(1), np.ones(1), np.ones(1)
        if self.uncertainty is not None:
            (signal, noise), weights = self.uncertainty.scales(SCALE_NODES), SCALE_WEIGHTS / SCALE_WEIGHTS.sum()
        loc = np.tile(centre + unit * mean.T, (len(weights), 1))
        return NormalMixture(loc, (unit * signal[:, None]) ** 2 * variance.T, self.noise * noise, np.log(weights))

    def _at_draws(self, drawn: np.ndarray, noise_factors: np.ndarray | float) -> EqualMixture:
        noise = np.full(len(drawn), max(self.noise, np.finfo(float).tiny)) * noise_factors  # a scale must be positive
        return EqualMixture(self.link(drawn if self.process.per_class else drawn[..., 0], noise), drawn.shape[1:2])


class LatentFunctions:
    """A posterior's functions, ready for rows that have a further feature for each of the `new_levels`."""

    def __init__(
        self, posterior: ProcessPosterior, uncertainty: Uncertainty | None, new_levels: Sequence[slice] = ()
    ) -> None:
        process, width = posterior.process, posterior.process.points.shape[1]
        self.new_levels, self._uncertainty, self._weights = new_levels, uncertainty, posterior.weights
        self._roots = [] if posterior.roots is None else list(posterior.roots)
        self._sharpening = 1.0 if uncertainty is None else uncertainty.sharpening
        points = process.widened_points(new_levels)
        self._kernel, self._points = (
            with_new_levels(traced(process.kernel, width), width, new_levels),
            compact_points(points),
        )
        if uncertainty is not None:
            self._slopes = Slopes(process.kernel, uncertainty.directions, points, new_levels)
            slopes = self._slopes(points, self._weights)
            self._whitened_slopes = [root.T @ slope for root, slope in zip(self._roots, slopes, strict=True)]

    def means(self, rows: np.ndarray) -> np.ndarray:
        """The mean of each function at each of any number of rows."""
        tiles = (self._points.against(self._kernel, rows[start : start + TILE]) for start in range(0, len(rows), TILE))
        return np.concatenate([cross @ self._weights for cross in tiles]) * self._sharpening

    def moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each function at each row, as (rows, latents)."""
        cross = self._points.against(self._kernel, rows)
        mean = cross @ self._weights * self._sharpening
        variance = np.zeros_like(mean)
        for latent, (explained, added) in enumerate(self._variance_roots(rows, cross)):
            remaining = np.maximum(diagonal(self._kernel, rows) - np.sum(explained**2, 1), 0)
            variance[:, latent] = remaining + np.sum(added**2, 1)
        return mean, variance

    def draws(self, rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of whole functions at these rows, as (count, rows, latents), and a factor of the noise for each."""
        n_bytes = len(rows) * (BYTES_PER_PAIR * len(rows) + BYTES_PER_DRAW * count * self._weights.shape[1])
        what = f"{count:,} joint draws of {len(rows):,} rows"
        require_room(n_bytes, what, "Draw fewer, or for fewer rows at a time.")
        cross = self._points.against(self._kernel, rows)
        drawn = np.tile(cross @ self._weights * self._sharpening, (count, 1, 1))
        signal, noise = (
            self._uncertainty.scales(rng.standard_normal(count)) if self._uncertainty else np.ones((2, count))
        )
        for latent, (explained, added) in enumerate(self._variance_roots(rows, cross)):
            factor = np.hstack([pivoted_root(Points(rows).gram(self._kernel) - explained @ explained.T, 0.0)[0], added])
            drawn[..., latent] += signal[:, None] * rng.standard_normal((count, factor.shape[1])) @ factor.T
        return drawn, noise

    def _variance_roots(self, rows: np.ndarray, cross: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each function, roots of the covariance that the observations remove, and of what is added to the rest."""
        if self._uncertainty is None:
            yield from ((cross @ root, np.zeros((len(rows), 0))) for root in self._roots)
            return
        for root, slope, whitened in zip(
            self._roots, self._slopes(rows, self._weights), self._whitened_slopes, strict=True
        ):
            explained = cross @ root
            added = (slope - explained @ whitened) @ self._uncertainty.root
            if self._uncertainty.is_centred:  # as in ordinary kriging, with a prior precision of one
                ones = root.sum(0)
                added = np.column_stack([added, (1 - explained @ ones) / np.sqrt(1 + ones @ ones)])
            yield explained, added
