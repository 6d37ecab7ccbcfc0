"""A factorization in standard units, which least squares and the Gibbs sampler both move in sweeps."""

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import target_unit
from bayesml.distributions import Distribution
from bayesml.distributions.base import compiled_log_density
from bayesml.models.factorization.equations import NormalEquations, Ratings, Systems, VectorPrior
from bayesml.models.factorization.priors import FactorizationPriors

START_JITTER = 0.3  # as a share of the factors that would explain all of the ratings' variance
MODE_PASSES = 2  # over a vector's entries. The system changes with the next sweep, so a closer solution is wasted.
# A direction whose singular value is under this share of the largest is rounding error, in float64 and in float32.
NEGLIGIBLE, NEGLIGIBLE_IN_DRAWS = 1e-13, 1e-6
CACHED_RATINGS = 4096  # whose vectors stay in the cache
LEAST_NOISE, MOST_NOISE = 1e-5, 1e6  # as shares of the ratings' spread; float32 resolves no less
START_SPREAD = 1 / 3  # of the product of factors, under a learned prior as it starts. Most of a rating is noise.
EXACT_LIMIT = 20_000  # ratings; up to here a MAP estimate can afford float64, with exact solves


class StandardizedRatings:
    """The ratings less the declared mean, in units of their spread, and the declared priors in those units."""

    def __init__(self, priors: FactorizationPriors, data: Dataset) -> None:
        centred = data.targets - priors.mean
        self.priors, self.unit = priors, target_unit(centred, data.weights, centred=False)
        self.ratings = Ratings.of(data, centred / self.unit)
        self.map_dtype: type = np.float64 if self.ratings.total_weight <= EXACT_LIMIT else np.float32
        self.known_noise = None if isinstance(priors.noise, Distribution) else priors.noise / self.unit

    def vector_priors(self) -> list[VectorPrior]:
        """New arrays for the users' prior and the items', with any learned part at its starting value."""
        found = [VectorPrior(np.ones(self.priors.width), np.zeros(self.priors.width)) for _ in range(2)]
        for part, normal in self.priors.given:
            found[part.side].mean[part.place] = normal.loc / part.unit(self.unit)
            found[part.side].variance[part.place] = (normal.scale / part.unit(self.unit)) ** 2
        for part, hyperprior in self.priors.learned:
            found[part.side].mean[part.place] = hyperprior.mean.loc / part.unit(self.unit)
            found[part.side].variance[part.place] = self.priors.rank**-0.5 * START_SPREAD
        return found

    def allowed_noise(self, noise: float) -> float:
        """The nearest standard deviation that the declaration allows."""
        if not isinstance(self.priors.noise, Distribution):
            return self.priors.noise / self.unit
        low, high = np.clip(np.array(self.priors.noise.support.bounds) / self.unit, LEAST_NOISE, MOST_NOISE)
        return float(np.clip(noise, low, high))

    def log_noise_density(self, log_noise: float, squares: float) -> float:
        """The log conditional density of the noise's standard deviation, given the sum of squared residuals."""
        likelihood = -self.ratings.total_weight * log_noise - squares / 2 * float(np.exp(-2 * log_noise))
        return likelihood + float(compiled_log_density(self.priors.noise, self.unit * np.exp(log_noise)))


class Factorization:
    """The current vectors, priors and noise, in standard units.

    `tables` has an array for the users and one for the items, with a vector for each id and a last row of zeros. They
    are a copy of `start`, or else lie at random about the priors' means.
    """

    def __init__(
        self, data: StandardizedRatings, dtype: type, rng: np.random.Generator, start: list[np.ndarray] | None = None
    ) -> None:
        self.data, self.rank, self.dtype, self.rng = data, data.priors.rank, dtype, rng
        self.priors, self.noise = data.vector_priors(), data.allowed_noise(1.0)
        shapes = [(count + 1, data.priors.width) for count in data.ratings.counts]
        if start is not None and [table.shape for table in start] == shapes:
            self.tables: list[np.ndarray] = [table.astype(dtype) for table in start]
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
                return systems.exact_step(self.priors[systems.side], self.noise)
            zeros = np.zeros((MODE_PASSES, *systems.vectors.T.shape), systems.vectors.dtype)
            return systems.coordinate_step(self.priors[systems.side], self.noise, zeros, overshoot)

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
        """Each rating less the product of its two vectors."""
        expected = []
        for start in range(0, len(ratings.values), CACHED_RATINGS):
            users, items = (codes[start : start + CACHED_RATINGS] for codes in ratings.codes)
            expected.append(np.einsum("ij,ij->i", self.tables[0].take(users, 0), self.tables[1].take(items, 0)))
        return ratings.values - np.concatenate(expected)
