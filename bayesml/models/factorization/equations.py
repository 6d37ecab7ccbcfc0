"""Each user's normal equations given the items' vectors, or each item's given the users', and their solutions.

A user with the vector u, who gave ratings r with weights W to items whose vectors are the rows of V, has the Gram
matrix G = V'WV and the gradient g = V'W(r - Vu). A change d in u changes the sum of squared residuals by d'Gd - 2d'g.
With the ridge Λ = noise² / prior variance, d has the conditional distribution Normal(A⁻¹b, noise² A⁻¹), where
A = G + Λ and b = g - Λ(u - prior mean).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from bayesml.data.dataset import Dataset
from bayesml.numerics.padding import aligned_zeros
from bayesml.numerics.threads import in_parallel

GATHERED = 6000  # vectors in a block, which then stays in the cache
PIECE = 512  # the most vectors in one product: BLAS would start threads of its own for a longer one
CHUNK = 512  # systems that are solved together
PADDED_CHUNKS = (32, 128, CHUNK)  # few sizes, since each is compiled
ID_COST = 32  # an id's system costs about as much as so many ratings
SHARES = 8  # of the work, for threads. Each has its own random numbers, so their count may not follow the cores
LEAST_SHARE = 50_000  # ratings; less work than this is not worth handing to a thread
# Under a flat prior, a ridge of this share of the Gram matrix's trace picks the least-norm solution. The floor is for a
# matrix of zeros.
VANISHING_RIDGE, LEAST_TRACE = 1e-10, 1e-100


class Ratings(NamedTuple):
    """Ratings in standard units, with the codes of their users and their items."""

    codes: tuple[np.ndarray, np.ndarray]
    counts: tuple[int, int]  # of users and of items
    values: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, data: Dataset, values: np.ndarray) -> Ratings:
        """The pairs and the weights of `data`, with `values` as their ratings."""
        users, items = map(np.asarray, data.table.arrays)
        n_users, n_items = (len(column.levels or ()) for column in data.schema.table_columns)
        return cls((users, items), (n_users, n_items), values, data.weights)

    def subset(self, rows: np.ndarray) -> Ratings:
        codes = self.codes[0][rows], self.codes[1][rows]
        return Ratings(codes, self.counts, self.values[rows], None if self.weights is None else self.weights[rows])

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.values)) if self.weights is None else self.weights

    @property
    def total_weight(self) -> float:
        return float(len(self.values) if self.weights is None else self.weights.sum())

    def seen(self) -> sp.csr_array:
        """The total weight of each user's ratings of each item."""
        weights = np.ones(len(self.values), "f4") if self.weights is None else self.weights.astype("f4")
        return sp.csr_array((weights, tuple(codes.astype(np.int32) for codes in self.codes)), self.counts)


class RatingBlock(NamedTuple):
    """Ids with about as many ratings each, as (ids, pieces, ratings). Padding points to a vector of zeros."""

    others: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None


class VectorPrior(NamedTuple):
    """Independent Normals, one for each entry of a vector. An entry of variance zero stays where it is."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.divide(1, self.variance, out=np.zeros_like(self.variance), where=self.variance > 0)

    def stacked(self, noise: float, dtype: DTypeLike) -> np.ndarray:
        """Each entry's mean, its ridge and whether it is free to move, as one argument for a compiled function."""
        return np.array([self.mean, noise**2 * self.precision, self.variance > 0], dtype)


class Systems(NamedTuple):
    """The normal equations of one chunk of a side's ids, at their current vectors."""

    gram: np.ndarray
    gradient: np.ndarray
    vectors: np.ndarray
    side: int
    chunk: int = 0

    def exact_step(self, prior: VectorPrior, noise: float | np.ndarray) -> np.ndarray:
        """The change that takes each vector to its conditional mode."""
        gram, gradient, vectors = self[:3]
        is_free, diagonal = prior.variance > 0, np.arange(gram.shape[-1])
        ridge = noise**2 * prior.precision + VANISHING_RIDGE * (np.trace(gram, 0, -2, -1)[..., None] + LEAST_TRACE)
        matrix = gram * (is_free[..., None] & is_free[..., None, :])
        matrix[..., diagonal, diagonal] += ridge
        return np.linalg.solve(matrix, (is_free * (gradient - ridge * (vectors - prior.mean)))[..., None])[..., 0]

    def coordinate_step(self, prior: VectorPrior, noise: float, normals: np.ndarray, overshoot: float) -> np.ndarray:
        """The change from a pass over the entries for each row of `normals`: a Gibbs draw, or with zeros a descent.

        It is many times cheaper than a Cholesky factor. An entry x of conditional mean m and standard deviation s
        becomes m - overshoot · (x - m) + s · sqrt(1 - overshoot²) · normal. This over-relaxation keeps the posterior
        and shortens the chain's memory (Adler 1981).
        """
        scalars = np.array([noise * (1 - overshoot**2) ** 0.5, 1 + overshoot], self.gram.dtype)
        return np.asarray(_passes(self[:3], prior.stacked(noise, scalars.dtype), scalars, normals))


class RatingsById:
    """The ratings sorted by the ids of one side."""

    def __init__(self, ratings: Ratings, side: int, dtype: type) -> None:
        n_ratings = len(ratings.values)
        by_id = sp.csc_array(  # a counting sort
            (ratings.codes[1 - side].astype(np.int32), ratings.codes[side], np.arange(n_ratings + 1)),
            (ratings.counts[side], n_ratings),
        ).tocsr()
        self._sorted = RatingBlock(  # each ends in the entry that pads
            np.append(by_id.data, np.int32(ratings.counts[1 - side])),
            np.append(ratings.values.astype(dtype)[by_id.indices], dtype(0)),
            None if ratings.weights is None else np.append(ratings.weights.astype(dtype)[by_id.indices], dtype(0)),
        )
        self._starts, self.lengths = by_id.indptr, np.diff(by_id.indptr)

    def block(self, ids: np.ndarray) -> RatingBlock:
        longest = max(self.lengths[ids].max(), 1)
        pieces = math.ceil(longest / PIECE)
        steps = np.arange(pieces * math.ceil(longest / pieces)).reshape(pieces, -1)
        places = np.where(steps < self.lengths[ids, None, None], self._starts[ids, None, None] + steps, -1)
        others, values, weights = self._sorted
        return RatingBlock(others[places], values[places], None if weights is None else weights[places])


class NormalEquations:
    """The ratings grouped by the ids of one side."""

    def __init__(self, ratings: Ratings, side: int, dtype: type) -> None:
        by_id = RatingsById(ratings, side, dtype)
        n_ratings, n_ids, lengths = len(ratings.values), ratings.counts[side], by_id.lengths

        def blocks(ids: np.ndarray) -> list[RatingBlock]:
            size = max(GATHERED // (lengths[ids[0]] + ID_COST), 1) if len(ids) else 0
            return [by_id.block(ids[:size]), *blocks(ids[size:])] if size else []

        order = np.argsort(-lengths, kind="stable")
        share = max((n_ratings + ID_COST * n_ids) // SHARES, LEAST_SHARE)
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths[order] + ID_COST) // share)) + 1
        self._ids = [ids[start : start + CHUNK] for ids in np.split(order, cuts) for start in range(0, len(ids), CHUNK)]
        self._side, self._blocks = side, in_parallel(blocks, self._ids)

    @classmethod
    def of_both_sides(cls, ratings: Ratings, dtype: type) -> list[NormalEquations]:
        return [cls(ratings, side, dtype) for side in (0, 1)]

    def update(self, tables: list[np.ndarray], solve: Callable[[Systems], np.ndarray]) -> float:
        """Add the changes that `solve` gives to this side's vectors. Returns the sum of squared residuals after it."""
        own, other = tables[self._side], tables[1 - self._side]

        def visit(chunk: int) -> float:
            ids, width = self._ids[chunk], own.shape[1]
            size = next(size for size in PADDED_CHUNKS if size >= len(ids))
            gram = aligned_zeros((size, width, width), own.dtype)
            gradient, vectors = aligned_zeros((size, width), own.dtype), aligned_zeros((size, width), own.dtype)
            vectors[: len(ids)], squares, rows = own[ids], 0.0, slice(0, 0)
            for block in self._blocks[chunk]:
                rows = slice(rows.stop, rows.stop + len(block.others))
                gathered = other.take(block.others, 0, mode="clip")
                residuals = block.values - np.matvec(gathered, vectors[rows, None])
                # Even without weights it is a copy: NumPy's route for a matrix times itself is the slower one here.
                weighted = gathered.copy() if block.weights is None else gathered * block.weights[..., None]
                if block.others.shape[1] == 1:
                    np.matmul(weighted.mT, gathered, out=gram[rows, None])
                else:
                    np.sum(weighted.mT @ gathered, 1, out=gram[rows])
                gradient[rows] = np.vecmat(residuals, weighted).sum(1)
                squares += float(np.sum(residuals**2 if block.weights is None else block.weights * residuals**2))
            change = solve(Systems(gram, gradient, vectors, self._side, chunk))
            own[ids] += change[: len(ids)]
            return squares + float(np.sum(change * (np.matvec(gram, change) - 2 * gradient)))

        return max(sum(in_parallel(visit, range(len(self._ids)))), 0.0)


@jax.jit
def _passes(systems: tuple[jax.Array, ...], prior: jax.Array, scalars: jax.Array, normals: jax.Array) -> jax.Array:
    """The compiled part of `coordinate_step`. After each entry's move it brings the gradient up to date."""
    (gram, gradient, vectors), (mean, ridge, is_free), (noise, relaxation) = systems, prior, scalars
    width = vectors.shape[1]
    variance = is_free / (jnp.diagonal(gram, 0, 1, 2) + ridge + (1 - is_free))
    innovations = (noise * jnp.sqrt(variance.T) * normals).reshape(-1, len(vectors))

    def move(gradient: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        entry, innovation = step
        change = relaxation * variance[:, entry] * gradient[:, entry] + innovation
        return gradient - change[:, None] * (gram[:, entry] + ridge * (jnp.arange(width) == entry)), change

    entries = jnp.asarray(np.tile(np.arange(width, dtype=np.uint32), len(normals)))
    changes = jax.lax.scan(move, gradient - ridge * (vectors - mean), (entries, innovations))[1]
    return changes.reshape(normals.shape).sum(0).T
