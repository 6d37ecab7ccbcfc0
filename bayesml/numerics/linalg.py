"""Linear algebra on the host."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.special

Operator = Callable[[np.ndarray], np.ndarray]

TINY = 1e-300  # a number below this counts as zero: its reciprocal is about to overflow
SERIAL_INVERSE = 32  # half the size of the largest triangle that LAPACK inverts without starting threads
LEAST_LOADING = 1e-4  # a coordinate with less weight in a unit eigenvector is there by rounding
MAX_CG_STEPS = 1000  # an unfinished solution still descends, so Newton's next step can go on from it
POINTS_PER_DIMENSION = 4  # with fewer, the points' covariance is too ill-conditioned to be corrected exactly
SOBOL_HALF_CELL = 2.0**-31  # SciPy's points are multiples of 2⁻³⁰, and zero would have an infinite normal score


# The next two leave large matrices to NumPy. SciPy's LAPACK has threads of its own, which would contend with NumPy's.
def cholesky(matrix: np.ndarray, least_pivot: float = 0.0) -> np.ndarray | None:
    """The lower Cholesky factor, or None unless each pivot exceeds the share `least_pivot` of its diagonal entry."""
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return factor if (np.diag(factor) ** 2 > least_pivot * np.diag(matrix)).all() else None


def covariance_root(precision_factor: np.ndarray) -> np.ndarray:
    """R such that R Rᵀ is the inverse of the matrix with this Cholesky factor."""
    root = np.zeros(precision_factor.shape)

    def invert(upper: np.ndarray, into: np.ndarray) -> None:
        if (half := len(upper) // 2) <= SERIAL_INVERSE:
            into[:] = scipy.linalg.lapack.dtrtri(upper)[0]
            return
        invert(upper[:half, :half], into[:half, :half])
        invert(upper[half:, half:], into[half:, half:])
        into[:half, half:] = -into[:half, :half] @ upper[:half, half:] @ into[half:, half:]

    invert(precision_factor.T, root)
    return root


def cholesky_solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The solution x of L Lᵀ x = `right`, for the lower factor L, which is not copied."""
    in_fortran_order = (factor, True) if factor.flags.f_contiguous else (factor.T, False)
    return scipy.linalg.cho_solve(in_fortran_order, right, check_finite=False)


def pivoted_root(matrix: np.ndarray, negligible: float) -> tuple[np.ndarray, np.ndarray]:
    """R such that R Rᵀ is this semidefinite matrix, by pivoted Cholesky, and the pivot rows in the order chosen."""
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(matrix, negligible or -1.0, lower=True)
    return np.tril(factor[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1


def scaled_spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenvalues and eigenvectors in the units that make the diagonal ±1, and those units."""
    diagonal = np.abs(np.diag(matrix))
    unit = np.where(diagonal > TINY, diagonal, 1) ** -0.5
    values, vectors = np.linalg.eigh(matrix * unit * unit[:, None])
    return values, vectors, unit


def flat_coordinates(matrix: np.ndarray, threshold: float) -> np.ndarray:
    """Which coordinates take part in a direction along which a Hessian has no curvature."""
    values, vectors, _ = scaled_spectrum(matrix)
    return np.linalg.norm(vectors[:, values < threshold], axis=1) > LEAST_LOADING


def dot(first: np.ndarray, second: np.ndarray) -> float:
    """The inner product, without BLAS, whose threads would spin on the cores that the next sparse product needs."""
    return float(np.einsum("i,i", first, second))


def conjugate_gradients(
    multiply: Operator,
    right: np.ndarray,
    preconditioner: np.ndarray | Operator,
    tolerance: float,
    negligible: float = 0.0,
) -> np.ndarray:
    """Solve A x = `right` by preconditioned conjugate gradients (Nocedal and Wright 2006, algorithm 5.3).

    `multiply` applies A, and its result is overwritten. `preconditioner` is a diagonal or an operator like A⁻¹. It
    stops at a relative `tolerance`, or at a `negligible` squared residual. Negative curvature ends it early, but still
    with a descent step.
    """
    solution, residual = np.zeros_like(right), right.copy()
    search = preconditioner(right) if callable(preconditioner) else preconditioner * right
    size = dot(residual, search)
    goal = max(tolerance**2 * size, negligible)
    for step in range(MAX_CG_STEPS):
        if size <= goal:
            break
        image = multiply(search)
        curvature = dot(search, image)
        if not curvature > 0:
            return solution if step else search
        residual -= np.multiply(image, size / curvature, out=image)
        solution += np.multiply(search, size / curvature, out=image)
        corrected = (
            preconditioner(residual) if callable(preconditioner) else np.multiply(preconditioner, residual, image)
        )
        size, previous = dot(residual, corrected), size
        search *= size / previous
        search += corrected
    return solution


def balanced_normals(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spread standard normal points with mean zero and, given enough of them, exactly unit covariance.

    An average over them is exact for a quadratic, so what is Gaussian stays exact when it is carried by draws.
    """
    if POINTS_PER_DIMENSION * size > count:
        half = rng.standard_normal((count // 2, size))
        half /= np.sqrt(np.mean(half**2, axis=0))
    else:
        from scipy.stats.qmc import Sobol

        half = scipy.special.ndtri(Sobol(size, rng=rng).random(count // 2) + SOBOL_HALF_CELL)
        half = half @ covariance_root(np.linalg.cholesky(half.T @ half / len(half)))
    return np.concatenate([half, -half])
