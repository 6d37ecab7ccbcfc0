"""The posterior of a Gaussian process, in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, feature_matrix
from bayesml.distributions.families import Family
from bayesml.kernels import Kernel
from bayesml.kernels.tiles import Points, dense_rows, diagonal, traced
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.models.gaussian_process.priors import ProcessPrior
from bayesml.numerics.linalg import pivoted_root
from bayesml.numerics.memory import Unsaved, require_room
from bayesml.numerics.padding import padded_blocks
from bayesml.posterior.latent import SOFTMAX_NODES, LatentGaussian, NormalMixture, softmax_nodes
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture
from bayesml.posterior.representation import BLOCK, Arrays, Block, ClosedForm, Context

# A block of predictions holds BLOCK numbers. A row counts as its quadrature nodes, of which there are up to ROW_NODES,
# or as its kernel values over KERNEL_DISCOUNT: those are held once, and their products need many rows to run fast.
ROW_NODES, KERNEL_DISCOUNT = 128, 8
BYTES_PER_PAIR, BYTES_PER_DRAW = 32, 24  # a joint draw holds four matrices of rows by rows, and three of draws by rows


@dataclass(frozen=True, eq=False)
class ProcessPosterior(ClosedForm):
    """Gaussian latent functions, with mean k · weights and variance k(x, x) - |k · root|², where k = kernel(x, Z)."""

    context: Context
    process: ProcessPrior
    link: ProcessLink
    weights: np.ndarray  # (points, latents)
    roots: np.ndarray | None  # (latents, points, points or fewer), or None for the mode alone
    noise: float
    _cache: Unsaved = field(default_factory=Unsaved)

    @property
    def is_point(self) -> bool:
        return self.roots is None

    def for_mean(self) -> ProcessPosterior:
        return replace(self, roots=None) if self.link.family is Family.GAUSSIAN else self

    def estimate(self) -> Arrays:
        return self._named(self._moments(self.process.points)[0])

    def sd(self) -> Arrays:
        return self._named(np.sqrt(self._moments(self.process.points)[1]))

    def quantile(self, probability: float) -> Arrays:
        mean, variance = self._moments(self.process.points)
        return self._named(mean + ndtri(probability) * np.sqrt(variance))

    def sample_parameters(self, count: int, rng: np.random.Generator) -> Arrays:
        return self._named(self._joint_draws(self.process.points, count, rng))

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        matrix, (n_points, n_latents) = feature_matrix(X), self.weights.shape
        nodes = SOFTMAX_NODES * n_latents if self.process.per_class else ROW_NODES
        for count, rows in padded_blocks(matrix.shape[0], BLOCK // max(n_points // KERNEL_DISCOUNT, nodes)):
            padding = np.minimum(np.arange(len(rows)), count - 1)
            mean, variance = (part[padding] for part in self._moments(dense_rows(matrix, rows[:count])))
            yield Block(self._mixture(mean, variance), rows, count)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        drawn = self._joint_draws(dense_rows(feature_matrix(X), slice(None)), count, rng)
        yield Block(self._at_draws(drawn), slice(None), None)

    def _against_points(self, rows: np.ndarray) -> tuple[Kernel, np.ndarray]:
        """The kernel, ready for compiled code, and its values between these rows and the stored points."""
        if "points" not in self._cache:
            self._cache["points"] = traced(self.process.kernel, rows.shape[1]), Points(self.process.points)
        kernel, points = self._cache["points"]
        return kernel, points.against(kernel, rows)

    def _moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each function at each row, as (rows, latents)."""
        kernel, cross = self._against_points(rows)
        mean = cross @ self.weights
        if self.roots is None:
            return mean, np.zeros_like(mean)
        explained = np.stack([np.sum((cross @ root) ** 2, 1) for root in self.roots], 1)
        return mean, np.maximum(diagonal(kernel, rows)[:, None] - explained, 0)

    def _joint_draws(self, rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of whole functions at these rows, as (count, rows, latents)."""
        n_bytes = len(rows) * (BYTES_PER_PAIR * len(rows) + BYTES_PER_DRAW * count * self.weights.shape[1])
        what = f"{count:,} joint draws of {len(rows):,} rows"
        require_room(n_bytes, what, "Draw fewer, or for fewer rows at a time.")
        kernel, cross = self._against_points(rows)
        drawn = np.tile(cross @ self.weights, (count, 1, 1))
        for latent, root in enumerate(() if self.roots is None else self.roots):
            explained = cross @ root
            factor = pivoted_root(Points(rows).gram(kernel) - explained @ explained.T, 0.0)[0]
            drawn[..., latent] += rng.standard_normal((count, factor.shape[1])) @ factor.T
        return drawn

    def _named(self, values: np.ndarray) -> Arrays:
        """Values of (..., points, latents), as the parameter `f`."""
        return {"f": values.mT if self.process.per_class else values[..., 0]}

    def _mixture(self, mean: np.ndarray, variance: np.ndarray) -> PredictiveMixture:
        """The predictive distribution of rows whose latent values have these moments."""
        family, centre, unit = self.link
        if family is Family.GAUSSIAN:
            return NormalMixture(centre + unit * mean.T, unit**2 * variance.T, np.array([self.noise]), np.zeros(1))
        if family is Family.BERNOULLI:
            return LatentGaussian(family, mean[:, 0], np.sqrt(variance[:, 0]))
        return self._at_draws(mean + softmax_nodes(mean.shape[1])[:, None] * np.sqrt(variance))

    def _at_draws(self, drawn: np.ndarray) -> EqualMixture:
        noise = np.full(len(drawn), max(self.noise, np.finfo(float).tiny))  # a Normal's scale must be positive
        return EqualMixture(self.link(drawn if self.process.per_class else drawn[..., 0], noise), drawn.shape[1:2])
