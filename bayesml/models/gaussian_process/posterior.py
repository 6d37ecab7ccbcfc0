"""The posterior of a Gaussian process."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, feature_matrix
from bayesml.distributions.families import Family
from bayesml.kernels import Kernel
from bayesml.kernels.tiles import Points, dense_rows, diagonal, traced
from bayesml.models.gaussian_process.likelihood import Process
from bayesml.numerics.linalg import pivoted_root
from bayesml.numerics.memory import Unsaved, require_room
from bayesml.numerics.padding import padded_blocks
from bayesml.posterior.latent import SOFTMAX_NODES, LatentGaussian, NormalMixture, softmax_nodes
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture
from bayesml.posterior.representation import BLOCK, DRAWS, Arrays, Block, Context, Representation


@dataclass(frozen=True, eq=False)
class ProcessPosterior(Representation):
    """With k the kernel against the stored points, `f` has mean k · weights and variance k(x, x) - |k · root|²."""

    context: Context
    weights: np.ndarray  # (points, latents)
    roots: np.ndarray | None  # (latents, points, points), or None for the mode alone
    noise: float
    _cache: Unsaved = field(default_factory=Unsaved)

    @property
    def is_point(self) -> bool:  # type: ignore[override]
        return self.roots is None

    @property
    def process(self) -> Process:
        assert isinstance(self.context.model.structure, Process)
        return self.context.model.structure

    def for_mean(self) -> "ProcessPosterior":
        return replace(self, roots=None) if self.process.family is Family.GAUSSIAN else self

    def _prepared(self) -> tuple[Kernel, Points]:
        if "points" not in self._cache:
            points = self.process.points
            self._cache["points"] = traced(self.process.kernel, points.shape[1]), Points(points)
        return self._cache["points"]

    def _moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As (rows, latents)."""
        kernel, points = self._prepared()
        similar = points.against(kernel, rows)
        mean = similar @ self.weights
        if self.roots is None:
            return mean, np.zeros_like(mean)
        explained = np.stack([np.sum((similar @ root) ** 2, 1) for root in self.roots], 1)
        return mean, np.maximum(diagonal(kernel, rows)[:, None] - explained, 0)

    def _joint_draws(self, rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """As (count, rows, latents)."""
        require_room(32 * len(rows) ** 2, f"A joint draw of {len(rows):,} rows", "Draw for fewer rows at a time.")
        kernel, points = self._prepared()
        similar = points.against(kernel, rows)
        drawn = np.tile(similar @ self.weights, (count, 1, 1))
        for latent, root in enumerate(() if self.roots is None else self.roots):
            explained = similar @ root
            factor = pivoted_root(Points(rows).gram(kernel) - explained @ explained.T, 0.0)[0]
            drawn[..., latent] += rng.standard_normal((count, factor.shape[1])) @ factor.T
        return drawn

    def _named(self, values: np.ndarray) -> Arrays:
        return {"f": values.mT.reshape(*values.shape[:-2], *self.process.shape)}

    def estimate(self) -> Arrays:
        return self._named(self._moments(self.process.points)[0])

    def sd(self) -> Arrays:
        return self._named(np.sqrt(self._moments(self.process.points)[1]))

    def quantile(self, probability: float) -> Arrays:
        mean, variance = self._moments(self.process.points)
        return self._named(mean + ndtri(probability) * np.sqrt(variance))

    def draws(self) -> Arrays:
        drawn = self._joint_draws(self.process.points, math.prod(DRAWS), np.random.default_rng(self.context.seed))
        return self._named(drawn.reshape(*DRAWS, *drawn.shape[1:]))

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        matrix, process = feature_matrix(X), self.process
        nodes = SOFTMAX_NODES * process.n_latents if process.n_latents > 1 else 0
        for count, rows in padded_blocks(matrix.shape[0], BLOCK // max(len(self.weights) // 8, nodes, 128)):
            padding = np.minimum(np.arange(len(rows)), count - 1)
            mean, variance = (part[padding] for part in self._moments(dense_rows(matrix, rows[:count])))
            yield Block(self._mixture(mean, variance), rows, count)

    def _mixture(self, mean: np.ndarray, variance: np.ndarray) -> PredictiveMixture:
        process = self.process
        if process.family is Family.GAUSSIAN:
            spread = process.unit**2 * variance.T
            return NormalMixture(process.centre + process.unit * mean.T, spread, np.array([self.noise]), np.zeros(1))
        if process.family is Family.BERNOULLI:
            return LatentGaussian(process.family, mean[:, 0], np.sqrt(variance[:, 0]))
        return self._at_draws(mean + softmax_nodes(process.n_latents)[:, None] * np.sqrt(variance))

    def _at_draws(self, drawn: np.ndarray) -> EqualMixture:
        latent = drawn if self.process.n_latents > 1 else drawn[..., 0]
        return EqualMixture(self.process.observed(latent, np.full(len(drawn), self.noise)), drawn.shape[1:2])

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        drawn = self._joint_draws(dense_rows(feature_matrix(X), slice(None)), count, rng)
        yield Block(self._at_draws(drawn), slice(None), None)
