"""Predictions with two kinds of error bar."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesml.data.columns import as_numbers, cells_of
from bayesml.data.source import read_source
from bayesml.data.table import copy_rows
from bayesml.numerics.arrays import Array
from bayesml.numerics.keys import random_key, read_seed
from bayesml.numerics.memory import require_room, require_room_for_classes
from bayesml.numerics.precision import float64
from bayesml.posterior.draws import Draws
from bayesml.posterior.extrapolation import require_predictable
from bayesml.posterior.mixture import PredictiveMixture
from bayesml.posterior.representation import BYTES_PER_DRAW, Block, Predictor, Representation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PADDED_ROWS = 16  # a simulation of fewer rows costs about as much memory as this many
RESULT_COPIES = 3  # of a statistic of every row and class: its blocks, their join, and a temporary


def collect(blocks: Iterable[Block], statistic: Callable[..., Array], *by_row: np.ndarray) -> np.ndarray:
    """A statistic of every row, block by block. Arrays in `by_row` are cut to match."""
    parts = [np.asarray(statistic(b.mixture, *(part[b.rows] for part in by_row)))[: b.count] for b in blocks]
    return parts[0] if len(parts) == 1 and parts[0].flags.writeable else np.concatenate(parts)


def needs_posterior(what: str, method: str) -> ValueError:
    """The error for asking a point estimate about its uncertainty."""
    return ValueError(
        f"{what} needs a posterior, but method={method!r} gives one point and says nothing of how uncertain it is. "
        'Fit with method="auto", "laplace" or "mcmc".'
    )


class Predictive:
    """The predictive distribution of some rows. Every result is a NumPy array with one entry for each row.

    | about              | centre | spread    | interval                                   | joint draws     |
    |--------------------|--------|-----------|--------------------------------------------|-----------------|
    | the expected value | `mean` | `mean_sd` | `mean_interval(level)`                     | `mean_draws(n)` |
    | a new observation  | `mean` | `sd`      | `interval(level)`, `quantile(q)`, `cdf(y)` | `sample(n)`     |

    For a classifier the first row has a column for each class, and the second does not apply.
    """

    def __init__(
        self, predictor: Predictor, method: str, X: Any, borrow: bool = False, is_replicate: bool = False
    ) -> None:
        """Results are computed on demand, so the rows are copied, unless the caller will `borrow` them only briefly.

        A replicate is a whole new data set, which shares only the parameters with the training rows.
        """
        self._is_replicate, self._is_checked = is_replicate, False
        self._predictor, self._method, self._context = predictor, method, predictor.context
        rows, self._unseen = self._context.schema.rows_to_predict(read_source(X), ragged=self._context.is_ragged)
        if rows is not None and self._context.classes is not None:
            require_room_for_classes(rows.shape[0], len(self._context.classes), RESULT_COPIES)
        self._X = rows if borrow else copy_rows(rows)

    def _check(self) -> None:
        if not self._is_checked and isinstance(self._predictor, Draws):
            require_predictable(self._predictor, self._X, self._unseen, self._is_replicate)
        self._is_checked = True

    @float64
    def _collect(self, statistic: Callable[..., Array], *by_row: np.ndarray, mean_only: bool = False) -> np.ndarray:
        self._check()
        predictor = self._predictor.for_mean() if mean_only else self._predictor
        blocks = predictor.predict(self._X, self._unseen, len(by_row[0]) if by_row else None)
        return _defined(collect(self._own(blocks), statistic, *by_row))

    def _own(self, blocks: Iterable[Block]) -> Iterable[Block]:
        """The part of the predictor's blocks that is predicted here, which is all unless there are several outcomes."""
        return blocks

    def _simulate(self, n: int, random_state: Any, n_rows: int | None) -> tuple[Iterable[Block], np.random.Generator]:
        """Blocks under `n` draws of the parameters, and the generator that drew them."""
        self._check()
        rng = np.random.default_rng([self._context.seed if random_state is None else read_seed(random_state), 1])
        return self._own(self._predictor.simulate(self._X, self._unseen, n, rng, n_rows)), rng

    def _require_room(self, n: Any, rows: int) -> None:
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"n must be a positive whole number; got {n!r}.")
        needed = BYTES_PER_DRAW * int(n) * max(rows, PADDED_ROWS)
        require_room(needed, f"{n:,} samples of {rows:,} rows", "Draw fewer at a time.")

    @property
    def _is_binary(self) -> bool:
        return self._context.classes is not None and len(self._context.classes) == 2

    def _by_class(self, values: np.ndarray, first_class: np.ndarray, ndim: int = 1) -> np.ndarray:
        """A column for each class, where a Bernoulli likelihood has given that of the second alone."""
        return np.stack([first_class, values], -1) if self._is_binary and values.ndim == ndim else values

    @property
    def mean(self) -> np.ndarray:
        """The expected value. For a classifier, the probability of each class."""
        mean = self._collect(lambda mixture: mixture.mean(), mean_only=True)
        if self._context.classes is not None:
            np.minimum(mean, 1, out=mean)  # an average of ones can round to more
        return self._by_class(mean, 1 - mean) if self._is_binary else mean

    @property
    def mean_sd(self) -> np.ndarray:
        """The posterior standard deviation of the expected value."""
        self._require_posterior("mean_sd")
        sd = np.sqrt(self._collect(lambda mixture: mixture.mean_variance()))
        return self._by_class(sd, sd)

    def mean_interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds the expected value with probability `level`, as (lower, upper)."""
        self._require_posterior("mean_interval")
        probabilities = tails(level)
        ends = self._collect(lambda mixture: np.moveaxis(np.asarray(mixture.mean_quantiles(probabilities)), 0, -1))
        lower, upper = ends[..., 0], ends[..., 1]
        return self._by_class(lower, 1 - upper), self._by_class(upper, 1 - lower)

    @float64
    def mean_draws(self, n: int = 1000, random_state: Any = None, *, weights: Any = None) -> np.ndarray:
        """`n` posterior draws of the expected value, as (n, rows) or (n, rows, classes).

        They are joint over the rows, so their differences and sums are right. With `weights`, one for each row, only
        the weighted sum over the rows is kept, which takes no more memory however many they are. By default the fit's
        seed is used, so every call gives the same result.
        """
        self._require_posterior("mean_draws")
        rows, classes = 1 if self._X is None else self._X.shape[0], self._context.classes
        self._require_room(n, (rows if weights is None else 1) * (1 if classes is None else len(classes)))
        blocks = self._simulate(int(n), random_state, None)[0]
        parts = ((block, np.asarray(self._expected_values(block))[: block.count]) for block in blocks)
        if weights is None:
            draws = np.moveaxis(_defined(np.concatenate([values for _, values in parts])), -1, 0)
            return self._by_class(draws, 1 - draws, ndim=2)
        weights = as_numbers(cells_of(weights), "weights")
        if weights.shape != (rows,):
            raise ValueError(f"weights must have shape ({rows},), one for each row; got {weights.shape}.")
        sums = (np.tensordot(weights[block.rows][: block.count], _defined(values), 1) for block, values in parts)
        totals = np.moveaxis(sum(sums, np.zeros(())), -1, 0)
        return self._by_class(totals, weights.sum() - totals)

    def _expected_values(self, block: Block) -> Array:
        return block.mixture.expected_values()

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of a new observation."""
        self._require_numbers("sd")
        return np.sqrt(self._collect(lambda mixture: mixture.variance()))

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new observation with probability `level` (at least, for counts)."""
        self._require_numbers("interval")
        lower, upper = self.quantile(tails(level))
        return lower, upper

    def quantile(self, q: Any) -> np.ndarray:
        """Quantiles of a new observation. Several values of `q` are stacked on a first axis, as in NumPy."""
        self._require_numbers("quantile")
        levels = read_probabilities(q)

        def quantiles(mixture: PredictiveMixture) -> np.ndarray:
            return np.stack([mixture.quantile(float(level)) for level in levels.flat], -1)

        values = np.moveaxis(self._collect(quantiles), -1, 0)
        return values.reshape(levels.shape + values.shape[1:])

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that a new observation is at most `y`. One minus it is the chance of exceeding `y`.

        `y` is broadcast against the rows: one number, one for each row, or a column `times[:, None]` for a curve.
        """
        self._require_numbers("cdf")
        values, context = as_numbers(cells_of(y), "y").astype(float), self._context
        if np.isnan(values).any():
            raise ValueError("y is blank (NaN), but cdf needs a number.")
        own = (self._X.shape[0], *context.y_row_shape) if self._X is not None and context.by_row else self.mean.shape
        try:
            shape = np.broadcast_shapes(values.shape, own)
        except ValueError:
            raise ValueError(
                f"y has shape {values.shape}, but the predictions have {own}. For several values in every row, give "
                "them as a column, y[:, None]."
            ) from None
        by_row = np.moveaxis(np.broadcast_to(values, shape).reshape(-1, *own), 0, -1)
        return np.moveaxis(self._cdf(by_row), -1, 0).reshape(shape)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        """The cdf at values that have the rows on their first axis, and several for each on their last."""

        def at_each(mixture: PredictiveMixture, own: np.ndarray) -> np.ndarray:
            return np.stack([mixture.cdf(own[..., place]) for place in range(own.shape[-1])], -1)

        is_finite = np.isfinite(values)
        return np.where(is_finite, np.clip(self._collect(at_each, np.where(is_finite, values, 0)), 0, 1), values > 0)

    def log_density(self, y: Any) -> np.ndarray:
        """The log predictive density, or log probability, of each row's `y`."""
        return self._collect(lambda mixture, values: mixture.log_density(values), self._context.targets_for(self._X, y))

    @float64
    def sample(self, n: int = 1, random_state: Any = None, *, n_rows: int | None = None) -> np.ndarray:
        """`n` simulated data sets, as (n, rows). Each uses one draw of the parameters for all its rows.

        By default the fit's seed is used, so every call gives the same result. `n_rows` is for a model with no `X`.
        """
        self._require_room(n, (n_rows or 1) if self._X is None else self._X.shape[0])
        blocks, rng = self._simulate(int(n), random_state, n_rows)
        values = np.moveaxis(collect(blocks, lambda mixture: mixture.sample(random_key(rng))), -1, 0)
        return values if self._context.classes is None else self._context.classes[values.astype(int)]

    def plot(self, x: Any = None, *, y: Any = None, level: float = 0.9, ax: Axes | None = None) -> Axes:
        """Draw the prediction and its bands against `x`, one number a row, with the observations `y` if given."""
        from bayesml.posterior.bands import plot_bands

        classes, is_point = self._context.classes, self._predictor.is_point
        mean_band = None if is_point else self.mean_interval(level)
        band = self.interval(level) if classes is None and self.mean.ndim == 1 else None
        targets = None if y is None else self._context.targets_for(self._X, y)
        return plot_bands(x, self.mean, mean_band, band, targets, classes, level, ax)

    def _require_posterior(self, what: str) -> None:
        if not isinstance(self._predictor, Representation):  # a learner, which no other method would give one
            remedy = "Use sd or interval, for a new observation."
            raise ValueError(f"{what} needs a posterior, and {self._method} has none. {remedy}")
        if self._predictor.is_point:
            raise needs_posterior(what, self._method)

    def _require_numbers(self, what: str) -> None:
        if self._context.classes is not None:
            raise ValueError(
                f"A class label has no {what}. For error bars on the class probabilities, use mean_sd or mean_interval."
            )

    def __repr__(self) -> str:
        return f"<Predictive by {self._method}{'' if self._X is None else f', {self._X.shape[0]} rows'}>"


def _defined(by_row: np.ndarray) -> np.ndarray:
    if np.isnan(by_row).any():
        raise ValueError(f"The likelihood is not defined for row {np.argwhere(np.isnan(by_row))[0, 0]}: it gives NaN.")
    return by_row


def read_probabilities(q: Any) -> np.ndarray:
    """A user's levels of quantiles."""
    levels = np.asarray(q, float)
    if not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"q must lie strictly between 0 and 1; got {q!r}.")
    return levels


def tails(level: float) -> np.ndarray:
    """The probabilities at the two ends of a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.9 for 90%; got {level!r}.")
    return np.array([1 - level, 1 + level]) / 2
