"""The covariance H⁻¹ of a linear model's Gaussian posterior, with its correlations, at any size.

- Up to `DENSE_LIMIT` coefficients, H is factored.
- Where no row has two entries in a long run of columns, as among the levels of a category, that block of H is diagonal.
  It is eliminated, and only its Schur complement is factored.
- Otherwise H⁻¹ is the second moment of draws. With H = Zᵀ C Z + P and noises η and ξ whose covariances are C and P,
  the solution of H u = Zᵀ η + ξ has the covariance H⁻¹ (Papandreou and Yuille 2010). It takes conjugate gradients.

Each also gives what expectation propagation needs: the variance v of a row's predictors f when that row is left out.
If it is the same in every direction, then v = E fᵀ C f / E |η - C f|², for the row's block of C.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from bayesml.models.linear.design import CACHE_BLOCK, Curvature, Design
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective, hessian_times
from bayesml.models.linear.posterior import NullSpace
from bayesml.models.linear.steps import DATA_SHARE, SINGLE_RANGE
from bayesml.numerics.linalg import MAX_CG_STEPS, TINY, Operator, conjugate_gradients, covariance_root, dot
from bayesml.numerics.shards import stacked, total

FEWEST_DRAWS = 16  # a 90% interval from so many covers 88%, as Student's t shows
MOST_DRAWS = 1024  # these put every sd within about 2%
PRODUCT_BUDGET = 6e7  # multiplications in one product of H with all the draws: a tenth of a second
VECTOR_COST = 8  # passes over a vector in a step of conjugate gradients
ROUGH_SHARE, FEWEST_ROUGH_DRAWS = 8, 8  # while the fit still moves, one draw in eight is enough
DRAW_TOLERANCE, ROUGH_TOLERANCE = 1e-2, 3e-2  # on a solve's residual, relative to the smaller of Zᵀ η and ξ
LOW_SHARE = 0.05  # the quantile of the coefficients at which ξ is measured, so that a few cannot speak for the rest
SINGLE_REDUCTION = 1e-4  # the most by which a solve in float32 can be trusted to reduce its residual
SOLVE_BLOCK = 2**19  # numbers in the draws that are solved for together
CORNER = 256  # coefficients whose block of the preconditioner is exact. It takes about a millisecond to invert
CORNER_JITTER = 1e-6  # of its diagonal, which keeps it invertible in float32
STEPS_PER_DRAW = 16  # about the fewest products with H that a draw takes. A column beside a diagonal block takes one
SPARSE_SHARE = 0.25  # a dense matrix with no more nonzeros than this is searched for a diagonal block
LEAST_REMAINDER = 1e-6  # of a row's curvature: the least that its own fit is taken to leave, which is rounding


class Covariance(NamedTuple):
    """H⁻¹, as the outer products of `axes`, of (basis size, classes, axes), plus any `null_space`."""

    axes: np.ndarray
    null_space: NullSpace | None = None
    factor: np.ndarray | None = None  # of H, where that was factored
    log_determinant: float | None = None  # of H, unless the axes are draws
    left_out: np.ndarray | None = None  # v for each row, which comes with draws
    converged: bool = True

    @property
    def is_exact(self) -> bool:
        return self.log_determinant is not None

    def variances(self) -> np.ndarray:
        """Of the working coefficients."""
        spread = np.einsum("dka,dka->dk", self.axes, self.axes).astype(float)
        return spread + self.null_space.variances() if self.null_space else spread


def covariance_at(objective: LinearObjective, position: np.ndarray, is_rough: bool = False) -> Covariance:
    """The inverse of the objective's Hessian at a position. A rough one takes fewer draws, if it takes any."""
    if not objective.is_wide:
        factor = objective.factor(position)
        axes = covariance_root(factor).reshape(*objective.shape, -1)
        return Covariance(axes, None, factor, 2 * float(np.log(factor.diagonal()).sum()))
    draws = _count_draws(objective, is_rough)
    return eliminated(objective, position, STEPS_PER_DRAW * draws) or _drawn(objective, position, draws, is_rough)


def _count_draws(objective: LinearObjective, is_rough: bool) -> int:
    cost = total(objective.design.count_nonzeros()) * objective.shape[1] + VECTOR_COST * objective.size
    count = int(np.clip(PRODUCT_BUDGET / cost, FEWEST_DRAWS, MOST_DRAWS))
    return 2 * (max(count // ROUGH_SHARE, FEWEST_ROUGH_DRAWS) // 2 if is_rough else count // 2)


def eliminated(objective: LinearObjective, position: np.ndarray, most: int) -> Covariance | None:
    """The exact covariance, if all but `most` columns make a diagonal block and the result is no larger than X or H.

    Centring and the intercept's prior each tie the block together along one direction. On the rest of it, N, the
    Hessian is diagonal, and its inverse Σ_N is a null space. For directions E that complete N, T = E - Σ_N H E are
    uncorrelated with N, so H⁻¹ = Σ_N + T (Tᵀ H T)⁻¹ Tᵀ.
    """
    design, penalty, size = objective.design, objective.penalty, objective.size
    if objective.shape[1] > 1 or objective.has_flat_prior:
        return None
    block, room = _longest_disjoint_run(design), max(DENSE_LIMIT**2, 2 * total(design.count_nonzeros()))
    rest = np.r_[: block.start, block.stop : size]
    if len(rest) > min(most, room / size, DENSE_LIMIT):
        return None
    curvature, sd = objective.curvature(position), np.zeros((size, 1))
    sd[block] = (design.uncentred().gram_diagonal(curvature.weights) + penalty.precision)[block] ** -0.5
    ties = np.column_stack([design.offset / design.basis.scale, *([] if penalty.anchor is None else [penalty.anchor])])
    tied = np.zeros((size, ties.shape[1]))
    whitened = sd[block] * ties[block]
    orthonormal = np.linalg.qr(whitened).Q
    tied[block] = sd[block] * orthonormal

    directions = np.hstack([np.zeros((size, len(rest))), tied])
    directions[rest, np.arange(len(rest))] = 1
    parts = np.array_split(directions, total(design.n_rows) * directions.shape[1] // SOLVE_BLOCK + 1, axis=1)
    images = np.hstack([hessian_times(curvature, penalty, part) for part in parts if part.size])
    directions -= sd**2 * images - tied @ (tied.T @ images)
    factor = objective.factored(directions.T @ images)
    log_determinant = 2 * float(np.log(factor.diagonal()).sum() - np.log(sd[block]).sum())
    return Covariance((directions @ covariance_root(factor))[:, None], NullSpace(sd, tied), None, log_determinant)


def _longest_disjoint_run(design: Design) -> slice:
    """The longest run of columns in which no row has two entries."""
    matrix, count = design.matrix, design.matrix.shape[1]
    earliest = np.arange(count)  # for each column, the first with which it can share a run
    if sp.issparse(matrix) or design.count_nonzeros() <= SPARSE_SHARE * matrix.size:
        stored, earliest = sp.csr_array(matrix != 0).sorted_indices(), np.zeros(count, int)
        is_same_row = ~np.isin(np.arange(1, stored.nnz), stored.indptr)
        np.maximum.at(earliest, stored.indices[1:][is_same_row], stored.indices[:-1][is_same_row] + 1)
    earliest = np.maximum.accumulate(stacked(earliest).max(0))
    last = int(np.argmax(np.arange(count) - earliest))
    return slice(int(earliest[last]), last + 1)


def _drawn(objective: LinearObjective, position: np.ndarray, count: int, is_rough: bool) -> Covariance:
    """The covariance of `count` draws. The noises are random signs, since only their second moments matter.

    Given the others, a coefficient has the variance 1 / Hⱼⱼ, so only the spread of its conditional mean need be
    estimated (Sidén, Lindgren, Bolin and Villani 2018). Each coefficient's draws are scaled to that better variance.
    """
    curvature, penalty, (size, n_classes) = objective.curvature(position), objective.penalty, objective.shape
    from_data = curvature.diagonal()
    diagonal, precondition = np.maximum(from_data + penalty.diagonal, TINY), _preconditioner(objective, curvature)
    is_in_range = SINGLE_RANGE[0] < 1 / diagonal.max() <= 1 / diagonal.min() < SINGLE_RANGE[1]
    in_single = curvature.on(objective.design.single_precision, slice(None), 1.0) if is_in_range else curvature
    prior_rng, row_rng = (np.random.default_rng(seed) for seed in (0, 1 + objective.first_row))
    ranks, tolerance = _ranks(objective), ROUGH_TOLERANCE if is_rough else DRAW_TOLERANCE
    axes = np.empty((size, n_classes, count), np.float32 if objective.terms.family.has_labels else float)
    unexplained, sums, converged = np.zeros(objective.shape), np.zeros((3, 2, len(ranks))), True
    # Either noise may be a tiny part of the residual, and yet be all that acts in some directions.
    prior_shares = penalty.precision / np.maximum(DATA_SHARE * from_data + penalty.precision, TINY)
    prior_size = objective.size * float(np.quantile(prior_shares, LOW_SHARE))
    at_once = max(SOLVE_BLOCK // (max(size, objective.all_rows) * n_classes), 1)
    for draws in np.array_split(np.arange(count), -(-count // at_once)):
        row_noise = curvature.root_times(_signs(row_rng, len(ranks), n_classes, len(draws))[ranks])
        prior_noise = penalty.root_times(_signs(prior_rng, size, n_classes, len(draws)))
        from_rows = objective.design.transposed(row_noise)
        right = (from_rows + prior_noise).reshape(objective.size, -1)
        start, of_rows = (dot(part.ravel(), precondition(part.ravel())) for part in (right, from_rows))
        goal = tolerance**2 * min(part for part in (of_rows, prior_size * len(draws), start + TINY) if part > 0)
        used = in_single if goal > SINGLE_REDUCTION**2 * start else curvature
        solution, is_solved = _solved(used, objective, right, precondition, goal)
        right, solution = (part.reshape(size, n_classes, -1) for part in (right, solution))
        axes[..., draws[0] : draws[-1] + 1], converged = solution, converged and is_solved
        unexplained += np.sum((solution - right / diagonal[..., None]) ** 2, -1)
        moves = objective.design.apply(solution)
        pulls = curvature.rows_times(slice(None), moves.copy())
        by_draw = np.sum([moves * pulls, (row_noise - pulls) ** 2, row_noise**2], 2)
        sums += np.moveaxis(by_draw @ np.eye(2)[draws % 2], -1, 1)
    squares = np.maximum(np.einsum("dka,dka->dk", axes, axes).astype(float), TINY)
    rescaling = np.where(penalty.is_flat[:, None], 1 / count, (1 / diagonal + unexplained / count) / squares)
    axes *= np.sqrt(rescaling)[..., None]
    left_out = _smoothed(objective, curvature, diagonal, sums) if objective.terms.family.has_labels else None
    return Covariance(axes, left_out=left_out, converged=converged)


def _signs(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - 1


def _ranks(objective: LinearObjective) -> np.ndarray:
    """Each row's place in an order that follows from its contents, so that it gets the same noise wherever it is."""
    key = objective.design.apply(np.random.default_rng(0).standard_normal((len(objective.penalty.mean),)))
    return np.argsort(np.lexsort([objective.terms.weights, objective.terms.y, key.astype(np.float32)]))


def _preconditioner(objective: LinearObjective, curvature: Curvature) -> Operator:
    """A rough H⁻¹ for flattened draws. It is diagonal, but for the columns that the data determine best.

    Those would be the slowest to converge if they were correlated.
    """
    penalty, (size, n_classes), count = objective.penalty, objective.shape, len(objective.design.basis.scale)
    from_data, prior = DATA_SHARE * curvature.diagonal(), penalty.precision + penalty.is_flat[:, None]
    best = np.sort(np.argsort((from_data / prior).sum(1)[:count])[-max(CORNER // n_classes, 1) :])
    places = np.append(best, np.arange(count, size))
    corner = DATA_SHARE * dataclasses.replace(curvature, design=objective.design.columns(best)).matrix()
    corner = np.linalg.inv(corner + np.diag(prior[places].ravel() + CORNER_JITTER * corner.diagonal()))
    inverse = 1 / (from_data + prior)[..., None]
    by_type = {inverse.dtype: inverse, np.dtype("f4"): inverse.clip(*SINGLE_RANGE).astype("f4")}

    def precondition(flat: np.ndarray) -> np.ndarray:
        vectors = flat.reshape(size, n_classes, -1)
        result = by_type[flat.dtype] * vectors
        result[places] = (corner @ vectors[places].reshape(len(corner), -1)).reshape(len(places), n_classes, -1)
        return result.ravel()

    return precondition


def _solved(
    curvature: Curvature, objective: LinearObjective, right: np.ndarray, precondition: Operator, goal: float
) -> tuple[np.ndarray, bool]:
    """H⁻¹ times the columns of `right`, as one system in the curvature's type, and whether it reached the `goal`."""
    dtype, products = curvature.weights.dtype, 0
    penalty = dataclasses.replace(objective.penalty, precision=objective.penalty.precision.astype(dtype))

    def multiply(flat: np.ndarray) -> np.ndarray:
        nonlocal products
        products += 1
        return hessian_times(curvature, penalty, flat)

    return conjugate_gradients(multiply, right.astype(dtype).ravel(), precondition, 0, goal), products < MAX_CG_STEPS


def _one_copy(objective: LinearObjective, seen: np.ndarray, remainder: np.ndarray, trace: np.ndarray) -> np.ndarray:
    """v, from E fᵀ C f and E |η - C f|². A row of weight over 1 is several copies, of which only one is left out."""
    share = 1 / np.maximum(objective.terms.weights, 1)
    return seen / np.maximum(trace + share * (remainder - trace), LEAST_REMAINDER * trace + TINY)


def _smoothed(objective: LinearObjective, curvature: Curvature, diagonal: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """v from sums over each half of the draws, with much of their noise removed.

    The logarithms are shrunk to their regression on what the diagonal of H predicts, by as much as the disagreement of
    the halves warrants (Fay and Herriot 1979).
    """
    trace = curvature.own().sum(1)

    def log_estimate(seen: np.ndarray, remainder: np.ndarray, noise: np.ndarray) -> np.ndarray:
        per_draw = trace / np.maximum(noise, TINY)
        return np.log(np.maximum(_one_copy(objective, seen * per_draw, remainder * per_draw, trace), TINY))

    logs, halves = log_estimate(*sums.sum(1)), log_estimate(*sums)
    guess = objective.design.apply_squared(1 / diagonal).mean(1)
    is_measured = (halves > np.log(TINY)).all(0) & (guess > 0)  # a row may have no curvature, or no features
    predictors = np.column_stack([np.ones(len(logs)), np.log(np.maximum(guess, TINY)), np.log1p(guess * trace)])
    measured = predictors * is_measured[:, None]
    fitted = predictors @ np.linalg.lstsq(total(measured.T @ measured), total(measured.T @ logs))[0]
    noise, scatter = (total(is_measured @ part**2) for part in ((halves[0] - halves[1]) / 2, logs - fitted))
    return np.exp(fitted + is_measured * max(1 - noise / max(scatter, TINY), 0) * (logs - fitted))


def left_out_variances(objective: LinearObjective, position: np.ndarray, covariance: Covariance) -> np.ndarray:
    """v for each row."""
    if covariance.left_out is not None:
        return covariance.left_out
    curvature, design = objective.curvature(position), objective.design
    seen, absorbed = np.zeros((2, design.n_rows))
    size = max(SOLVE_BLOCK // covariance.axes[0].size, CACHE_BLOCK // objective.size, 1)
    for rows in (slice(start, start + size) for start in range(0, design.n_rows, size)):
        moves = design.subset(rows).apply(covariance.axes)
        pulls = curvature.rows_times(rows, moves.copy())
        seen[rows], absorbed[rows] = (np.einsum("ika,ika->i", part, pulls) for part in (moves, pulls))
    trace = curvature.own().sum(1)
    if covariance.null_space:
        added = trace * covariance.null_space.predictor_variances(design, design)[:, 0]
        seen, absorbed = seen + added, absorbed + trace * added
    return _one_copy(objective, seen, trace - absorbed, trace)
