"""A factorization in standard units, as the engines move it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesml.data.dataset import Dataset, one_column
from bayesml.data.moments import target_unit
from bayesml.distributions import Distribution, Normal
from bayesml.distributions.base import compiled_log_density
from bayesml.inference.problem import Problem
from bayesml.models.factorization.equations import Equations, Ratings
from bayesml.models.factorization.likelihood import Bilinear
from bayesml.models.factorization.posterior import WATCHED, Factors
from bayesml.models.factorization.side import Side
from bayesml.models.factorization.solvers import Prior, coordinate_step, exact_step
from bayesml.parameters import Layout, Parameter

LEAST_NOISE = 1e-5  # as a share of the ratings' spread; float32 resolves no less


class Scaled:
    """The ratings less their centre, in units of their spread, and the declared priors in those units."""

    def __init__(self, structure: Bilinear, entries: Mapping[str, Any], data: Dataset) -> None:
        assert data.y is not None
        self.structure, self.entries, y = structure, entries, one_column(data.y)
        self.centre = entries.get("mean", 0.0)
        self.unit = target_unit(y - entries.get("mean", 0.0), data.weights, False)
        counts = tuple(len(data.axes[name]) for name in structure.columns)
        self.ratings = Ratings(data.X.arrays, counts, (y - self.centre) / self.unit, data.weights)  # type: ignore[arg-type]
        self.rating_range = float(y.min()), float(y.max())

    def unit_of(self, name: str) -> float:
        return self.unit**0.5 if "factors" in name else self.unit

    def prior(self, side: int, otherwise: float) -> Prior:
        """An entry that is not a given Normal has mean zero and the variance `otherwise`."""
        mean, variance = np.ones(self.structure.width), np.zeros(self.structure.width)
        for name, place in self.structure.places(side).items():
            entry, unit = self.entries.get(name), self.unit_of(name)
            mean[place], variance[place] = (
                (entry.loc / unit, (entry.scale / unit) ** 2) if isinstance(entry, Normal) else (0, otherwise)
            )
        return Prior(mean, variance)

    def log_noise_density(self, log_noise: float, squares: float) -> float:
        """Of the noise's standard deviation, at this logarithm and this sum of squared residuals."""
        likelihood = -self.ratings.total_weight * log_noise - squares / 2 * np.exp(-2 * log_noise)
        return likelihood + float(compiled_log_density(self.entries["noise"], self.unit * np.exp(log_noise)))

    @property
    def known_noise(self) -> float | None:
        noise = self.entries.get("noise")
        return None if noise is None or isinstance(noise, Distribution) else noise / self.unit

    def law(self, problem: Problem, sides: tuple[Side, Side], noise: np.ndarray, watched: np.ndarray) -> Factors:
        is_point, rank = problem.method.name in ("mle", "map"), self.structure.rank
        ids = [problem.data.axes[name] for name in self.structure.columns]
        axes = problem.data.axes | {WATCHED: [f"{ids[0][user]}, {ids[1][item]}" for user, item in watched.T]}
        parameters = {} if self.known_noise else {"noise": Parameter((), ())}
        for side, column in enumerate(self.structure.columns):
            factors, *bias = self.structure.places(side)
            parameters |= {name: Parameter((len(ids[side]),), (column,)) for name in bias}
            parameters |= {factors: Parameter((len(ids[side]), rank), (column, None))} if is_point else {}
        parameters |= {} if is_point else {"prediction": Parameter(watched.shape[1:], (WATCHED,))}
        context, seen = problem.context(Layout(parameters, axes)), self.ratings.seen()
        return Factors(
            context, sides, noise * self.unit, self.centre, self.unit, self.rating_range, seen, watched, is_point
        )


class Factorization:
    """Each table has a vector for each id, and a last row of zeros."""

    def __init__(self, scaled: Scaled, ratings: Ratings, dtype: type, rng: np.random.Generator) -> None:
        self.rank, self.dtype, self.rng = scaled.structure.rank, dtype, rng
        self.priors = [scaled.prior(side, self.rank**-0.5 / 3) for side in (0, 1)]
        self.noise = scaled.known_noise or 1.0
        self.tables: list[np.ndarray] = [
            np.zeros((count + 1, scaled.structure.width), dtype) for count in ratings.counts
        ]
        self.use(ratings)
        self.restart()

    def use(self, ratings: Ratings) -> None:
        self.ratings = ratings
        vars(self).pop("equations", None)

    @functools.cached_property
    def equations(self) -> list[Equations]:
        return [Equations(self.ratings, side, self.dtype) for side in (0, 1)]

    def restart(self) -> None:
        for table, prior in zip(self.tables, self.priors, strict=True):
            table[:-1] = prior.mean
        self.jitter(0.3)

    def jitter(self, size: float) -> None:
        """Zero factors are a saddle, which nothing else would leave."""
        for table in self.tables:
            table[:-1, : self.rank] += size * self.rank**-0.25 * self.rng.standard_normal((len(table) - 1, self.rank))

    def sweep(self, passes: int = 2, draw: bool = False, overshoot: float = 0.0) -> float:
        """Update the users and then the items, and return the sum of squared residuals."""
        for side, (equations, prior) in enumerate(zip(self.equations, self.priors, strict=True)):
            seed = self.rng.integers(2**62)

            def solve(
                gram: Any, gradient: Any, vectors: Any, chunk: int, prior: Prior = prior, seed: Any = seed
            ) -> Any:
                if self.dtype is np.float64 and not draw:
                    return exact_step(gram, gradient, vectors, prior, self.noise)
                shape, rng = (passes, *vectors.shape[::-1]), np.random.default_rng([seed, chunk])
                normals = rng.standard_normal(shape, self.dtype) if draw else np.zeros(shape, self.dtype)
                return coordinate_step(gram, gradient, vectors, prior, self.noise, normals, overshoot)

            squares = equations.update(self.tables[side], self.tables[1 - side], solve)
        return squares

    def balance(self, centred: bool, ratio: float = 1.0) -> None:
        """Turn to uncorrelated factors, with the users' `ratio` times as long as the items'. No product changes."""
        factors, roots = [table[:-1, : self.rank] for table in self.tables], []
        for part in factors:
            part = part.astype(float) - centred * part.mean(0)
            values, vectors = np.linalg.eigh(np.einsum("ij,ik->jk", part, part) / (len(part) if centred else 1))
            roots.append(vectors * np.sqrt(np.maximum(values, 0)))
        left, strengths, right = np.linalg.svd(roots[0].T @ roots[1])
        if strengths[-1] > 1e-6 * strengths[0] or not centred:
            scale = np.where(strengths > 1e-13 * strengths[0], strengths, np.inf) ** -0.5
            turns = roots[1] @ right.T * scale * ratio**0.5, roots[0] @ left * scale / ratio**0.5
            for part, turn in zip(factors, turns, strict=True):
                part[:] = np.einsum("ij,jk->ik", part, turn.astype(part.dtype))

    def residuals(self, ratings: Ratings) -> np.ndarray:
        parts = [
            np.einsum(
                "ij,ij->i",
                *(t.take(c[start : start + 4096], 0) for t, c in zip(self.tables, ratings.codes, strict=True)),
            )
            for start in range(0, len(ratings.values), 4096)
        ]
        return ratings.values - np.concatenate(parts)
