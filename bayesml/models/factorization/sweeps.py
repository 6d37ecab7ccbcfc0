"""The working copy of a factorization, which least squares and the Gibbs sampler both move in sweeps."""

import numpy as np

from bayesml.models.factorization.equations import NormalEquations, Ratings, Systems
from bayesml.models.factorization.solvers import coordinate_step, exact_step
from bayesml.models.factorization.standardized import StandardizedRatings

START_JITTER = 0.3  # as a share of the factors that would explain all of the ratings' variance
MODE_PASSES = 2  # over a vector's entries. The system changes with the next sweep, so a closer solution is wasted.
# A direction whose singular value is under this share of the largest is rounding error, in float64 and in float32.
NEGLIGIBLE, NEGLIGIBLE_IN_DRAWS = 1e-13, 1e-6
CACHED_RATINGS = 4096  # whose vectors stay in the cache


class Factorization:
    """The current vectors, priors and noise, in standard units.

    `tables` has an array for the users and one for the items, with a vector for each id and a last row of zeros. They
    are a copy of `start`, or else lie at random about the priors' means.
    """

    def __init__(
        self, data: StandardizedRatings, dtype: type, rng: np.random.Generator, start: list[np.ndarray] | None = None
    ) -> None:
        self.rank, self.dtype, self.rng = data.priors.rank, dtype, rng
        self.priors, self.noise = data.vector_priors(), data.allowed_noise(1.0)
        shapes = [(count + 1, data.priors.width) for count in data.ratings.counts]
        self.tables: list[np.ndarray]
        if start is not None and [table.shape for table in start] == shapes:
            self.tables = [table.astype(dtype) for table in start]
            return
        self.tables = [np.zeros(shape, dtype) for shape in shapes]
        for table, prior in zip(self.tables, self.priors, strict=True):
            table[:-1] = prior.mean
        self.jitter(START_JITTER)

    def jitter(self, size: float) -> None:
        """Add noise to the factors. Zero factors are a saddle, which least squares would never leave."""
        for table in self.tables:
            table[:-1, : self.rank] += size * self.rank**-0.25 * self.rng.standard_normal((len(table) - 1, self.rank))

    def sweep(self, equations: list[NormalEquations], overshoot: float = 0.0) -> float:
        """Move the users and then the items towards their conditional modes. Returns the sum of squared residuals."""

        def solve(systems: Systems) -> np.ndarray:
            if self.dtype is np.float64:
                return exact_step(systems, self.priors[systems.side], self.noise)
            zeros = np.zeros((MODE_PASSES, *systems.vectors.T.shape), systems.vectors.dtype)
            return coordinate_step(systems, self.priors[systems.side], self.noise, zeros, overshoot)

        equations[0].update(self.tables, solve)
        return equations[1].update(self.tables, solve)

    def decorrelate(self, centred: bool, ratio: float = 1.0) -> None:
        """Turn to uncorrelated factors, with the users' `ratio` times as long as the items'. No product changes.

        With U'U = AA', V'V = BB' and the singular value decomposition A'B = L S R', the factors become U B R S^-½ and
        V A L S^-½, which both have the Gram matrix S. With `centred`, covariances take the place of Gram matrices.
        """
        factors, roots = [table[:-1, : self.rank] for table in self.tables], []
        for part in factors:
            part = part.astype(float) - part.mean(0) if centred else part.astype(float)
            values, vectors = np.linalg.eigh(np.einsum("ij,ik->jk", part, part) / (len(part) if centred else 1))
            roots.append(vectors * np.sqrt(np.maximum(values, 0)))
        left, singular, right = np.linalg.svd(roots[0].T @ roots[1])
        if singular[-1] > NEGLIGIBLE_IN_DRAWS * singular[0] or not centred:
            scale = np.where(singular > NEGLIGIBLE * singular[0], singular, np.inf) ** -0.5
            turns = roots[1] @ right.T * scale * ratio**0.5, roots[0] @ left * scale / ratio**0.5
            for part, turn in zip(factors, turns, strict=True):
                part[:] = np.einsum("ij,jk->ik", part, turn.astype(part.dtype))

    def balance(self) -> None:
        """Share each product between its two factors as the priors prefer. Least squares alone does that very slowly.

        It applies where no turn changes the priors: they have mean zero, and one variance for all of a side's factors.
        """
        means, (users, items) = np.swapaxes(self.priors, 0, 1)[..., : self.rank]
        if not means.any() and len(set(users)) == len(set(items)) == 1:
            self.decorrelate(centred=False, ratio=1.0 if np.isinf(users[0]) else (users[0] / items[0]) ** 0.5)

    def residuals(self, ratings: Ratings) -> np.ndarray:
        (users, items), expected = ratings.codes, []
        for start in range(0, len(users), CACHED_RATINGS):
            rows = slice(start, start + CACHED_RATINGS)
            expected.append(
                np.einsum("ij,ij->i", self.tables[0].take(users[rows], 0), self.tables[1].take(items[rows], 0))
            )
        return ratings.values - np.concatenate(expected)
