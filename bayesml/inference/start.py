"""Before a declared model is fitted: a point to start from, and checks that the model and the data agree."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.table import Rows, take_rows, traceable
from bayesml.distributions import Distribution
from bayesml.distributions.discrete import Choice
from bayesml.distributions.outcomes import parts_of
from bayesml.distributions.supports import Shape
from bayesml.inference.target import Target
from bayesml.model import MIXES_ROWS
from bayesml.numerics.precision import is_traced
from bayesml.numerics.tracing import Program, call_compiled, jit_for_rare_use, refuse_index_error, trace
from bayesml.parameters import walk
from bayesml.posterior.representation import Context

START_RANGE = 1.5  # in the prior's units, which keeps a start within its bulk
SHRINKAGES = np.array([1, 0.3, 1e-2, 1e-5, 1e-10])  # of a start, for data in units so large that the density overflows
TOLERABLE = 10  # a start may have about this many times the energy of the best of its shrunken copies
FAR_LOGARITHM, FAR_DECADES = 6, (-2, 4)  # how widely a far start ranges under a flat prior: bounded, and unbounded
FAR_IN_PRIOR = 2  # times `START_RANGE` is 3 of a proper prior's units, which reaches its tails
ATTEMPTS, GUESSES = 6, 64  # at finding the support, each twice as far out, and the random points in each
TRIAL_SPREADS = [0.1, 1, 10] * 8  # a row is blamed only if it has no density at points of all these sizes
PROBED_ROWS = 13  # an unlikely length for any of a model's own arrays, so that one sized by the rows fails loudly
EXTREME_ROWS, SCANNED_COLUMNS = 6, 50  # half the probe is outlying rows, sought in a few columns to keep it cheap
RTOL, ATOL = 1e-10, 1e-12  # the same sums in another order differ by less

_index_error = jit_for_rare_use(Program.index_error)


def checked_start(target: Target, start: np.ndarray | None = None) -> tuple[np.ndarray, Context]:
    """Check the model at this start or a random one. It gives the start, and what the posterior keeps to predict."""
    _check_arguments(target)
    start = random_start(target) if start is None else start
    _check_indices(target, start)
    return start, target.problem.context(target.layout, _check_rows(target, start))


def random_start(target: Target, far: bool = False) -> np.ndarray:
    """A random point, in the prior's own units, as spread out as the density allows.

    A `far` one reaches the prior's tails, and any order of magnitude where the prior is flat.
    """
    rng = target.problem.rng
    point = rng.uniform(-START_RANGE, START_RANGE, target.size)
    if far:
        is_flat = target.layout.mask(lambda part: not part.is_proper)
        if_flat = np.where(target.is_bounded, FAR_LOGARITHM, 10 ** rng.uniform(*FAR_DECADES, target.size))
        point *= np.where(is_flat, if_flat, FAR_IN_PRIOR)
    candidates = SHRINKAGES[:, None] * point
    for attempt in range(ATTEMPTS):
        values, gradients = target.evaluate_many(candidates)
        usable = np.isfinite(values) & np.isfinite(gradients).all(1)
        if usable.any():
            best = values[usable].min()
            return candidates[np.argmax(usable & (values - best <= TOLERABLE * (abs(best) + target.size)))]
        # The support may depend on parameters, as for Uniform(0, top), and lie far from the first guesses.
        candidates = 2.0**attempt * (rng.uniform(-1, 1, (GUESSES, target.size)) + rng.uniform(-1, 1, (GUESSES, 1)))
    _check_indices(target, point)  # jnp.take reads NaN beyond the range
    raise target.gradient_error(below=np.inf) or _no_density(target)


def _check_arguments(target: Target) -> None:
    """Refuse a computed argument that would be misread. Those that are known were checked on construction."""
    model = target.problem.model

    def misreadings(position: jax.Array, X: Any) -> list[dict[str, Any]]:
        values = target.place(position)[0]
        distributions = [model.observe(values, X)] if target.problem.data.n_rows else []

        def note(name: str, prior: Distribution) -> Any:
            distributions.append(prior)
            return values[name]

        walk(model.prior, note)
        return [{text: made for text, made in one.misreadings().items() if is_traced(made)} for one in distributions]

    program = trace(misreadings, target.origin, fixed=(target.X,))
    if not program.code.results:
        return
    # A start may be shrunk towards the origin, where a correlation matrix is the identity and hides the mistake.
    for found in call_compiled(program, np.random.default_rng(0).uniform(-1, 1, target.size)):
        for message, is_made in found.items():
            if is_made:
                raise ValueError(message)


def _check_indices(target: Target, position: np.ndarray) -> None:
    if target.program.code.has_indexing:
        refuse_index_error(_index_error(target.energy_program, position, target.origin))


def _no_density(target: Target) -> ValueError:
    """The error for a density that is nowhere positive, which names the row at fault if there is one."""
    data = target.problem.data

    def judge(position: jax.Array, X: Any, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = target.place(position)[0]
        inside = jnp.asarray(target.problem.model.observe(values, X).support.contains(y))
        by_row = target.problem.model.row_log_likelihoods(values, X, y)
        return jnp.reshape(inside, (len(by_row), -1)) if jnp.ndim(inside) else inside, jnp.isfinite(by_row)

    if data.y is not None and data.n_rows:
        program = trace(judge, target.origin, fixed=(target.X, target.y))
        tries = [call_compiled(program, target.problem.rng.normal(0, spread, target.size)) for spread in TRIAL_SPREADS]
        inside, finite = (np.atleast_1d(np.any(part, axis=0)) for part in zip(*tries, strict=True))
        if not inside.all():
            return _outside_support(target, inside)
        if not finite.all():
            return ValueError(
                f"The likelihood of row {data.row_number(int(np.argmin(finite)))} is zero or NaN at every "
                "parameter value tried. Check that scales and rates are positive, and probabilities between 0 and 1."
            )
    return ValueError(
        "The density is zero or NaN at every parameter value tried. Check that each scale or rate has a prior on the "
        "positive numbers, and that bounds are in order."
    )


def _outside_support(target: Target, is_inside: np.ndarray) -> ValueError:
    """The error for a `y` that the likelihood never gives. `is_inside` is of (rows, the entries of a row)."""
    data = target.problem.data
    row, place = np.argwhere(~is_inside.reshape(len(is_inside), -1))[0]
    parts, names = parts_of(target.problem.model.outline(data.axes, data.X)), sorted(data.schema.outcomes)
    what, y, likelihood = (
        (repr(names[place]), data.targets[:, place], parts[place]) if names else ("y", data.targets, parts[0])
    )
    message = f"{what} is {y[row]} in row {data.row_number(int(row))}, outside the support of the likelihood."
    if isinstance(likelihood, Choice):
        count = likelihood.n_classes
        message += f" {type(likelihood).__name__} counts its {count} classes from 0 to {count - 1}."
        if y.min() >= 1 and y.max() == count:
            message += " These run from 1, so subtract 1 from them, or use bm.Classifier, which takes any labels."
    return ValueError(message)


def _extreme_rows(X: Rows) -> list[int]:
    """Where columns lie furthest from their means, the most outlying first."""
    found = []
    for array in jax.tree.leaves(X):
        if isinstance(array, np.ndarray) and array.ndim:
            sample = array.reshape(len(array), -1)[:, :SCANNED_COLUMNS].T
            distances = (np.abs(column - column.mean()) / (column.std() or 1) for column in sample)
            found += [(distance.max(), int(distance.argmax())) for distance in distances]
    return [row for _, row in sorted(found, reverse=True)]


def _check_rows(target: Target, position: np.ndarray) -> bool:
    """Refuse a model that mixes rows. Returns whether rows can be predicted in any order."""
    model, data = target.problem.model, target.problem.data
    if data.y is None or not data.n_rows:
        return model.rows == "independent"
    programs: dict[tuple[Shape, ...], Program] = {}

    def by_row(position: jax.Array, X: Any, y: jax.Array) -> jax.Array:
        return model.row_log_likelihoods(target.place(position)[0], X, y)

    def evaluate(X_rows: np.ndarray, y_rows: np.ndarray) -> np.ndarray:
        arguments = position, traceable(take_rows(data.X, X_rows)), data.targets[y_rows]
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
        if shapes not in programs:
            programs[shapes] = trace(by_row, *arguments)
        return np.asarray(call_compiled(programs[shapes], *arguments))

    if model.rows == "joint":
        return False
    rows = np.linspace(0, data.n_rows - 1, PROBED_ROWS + (data.n_rows == PROBED_ROWS)).round().astype(int)
    extremes = _extreme_rows(data.X)[:EXTREME_ROWS]  # or a rare flag might be the same in every probed row
    rows[2 : 2 + len(extremes)] = extremes
    try:
        expected, takes_any_rows = evaluate(rows, rows), True
    except ValueError:  # a parameter or a captured array has one entry for each training row
        rows = np.arange(data.n_rows)
        expected, takes_any_rows = evaluate(rows, rows), False
    for parity in range(min(2, len(rows))):
        kept = np.arange(len(rows)) % 2 == parity
        others_replaced = evaluate(np.where(kept, rows, rows[parity]), rows)
        if not np.allclose(others_replaced[kept], expected[kept], rtol=RTOL, atol=ATOL, equal_nan=True):
            raise ValueError(MIXES_ROWS)
    return takes_any_rows and np.allclose(evaluate(rows[::-1], rows[::-1])[::-1], expected, rtol=RTOL, equal_nan=True)
