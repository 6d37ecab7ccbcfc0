"""Coefficients of a linear model in closed form: a point, a Gaussian, or a mixture of Gaussians over the noise."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesml.data.blanks import plain_rows
from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, Table, feature_matrix, take_rows
from bayesml.distributions.families import Family
from bayesml.models.linear.design import Basis, Design
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.linalg import TINY
from bayesml.numerics.padding import padded_blocks
from bayesml.parameters import Layout
from bayesml.posterior.blanks import BlankBars
from bayesml.posterior.latent import SOFTMAX_NODES, LatentGaussian, LogNormalRate, NormalMixture, latent_softmax
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture
from bayesml.posterior.representation import BLOCK, Arrays, Block, ClosedForm, Context
from bayesml.posterior.unseen import no_prior_for

NOISE_NODES = 64  # in log σ. An even grid converges geometrically on a smooth peak, but each node is a component
QUADRATURE_NODES = 128  # about the most that a predictive mixture holds for one row
LEAST_ROW_SIZE = 32  # numbers that a row is taken to need, which keeps the padding of a block small
SUMMARY_BLOCK = 2**19  # numbers in the axes of the coefficients that are summarised together
NOISE_CDF_POINTS = 2000  # about 30 between nodes, so that straight lines between them add no visible error


class Components(NamedTuple):
    """Gaussians over the working coefficients that share their axes. Only an unknown noise makes more than one."""

    means: np.ndarray  # (basis size, classes, components)
    variances: np.ndarray | None  # (axes, components), or None for a point
    axes: np.ndarray | None  # (basis size, classes, axes), or None where they are the coefficients themselves
    noise: np.ndarray  # (components,), rising. For a negative binomial it is the dispersion
    weights: np.ndarray


class Span(NamedTuple):
    """Coordinates c for the directions that the data see: the working coefficients are `offset` + `directions` c.

    Any intercept is the last of both, unchanged.
    """

    directions: Matrix  # (features, coordinates)
    offset: np.ndarray  # (basis size, classes)

    def lift(self, coordinates: np.ndarray) -> np.ndarray:
        """Directions from coordinates to working coefficients. Further axes are kept."""
        return np.concatenate([self.features(coordinates, slice(None)), coordinates[self.directions.shape[1] :]])

    def features(self, coordinates: np.ndarray, which: slice) -> np.ndarray:
        """Their entries for some of the features."""
        count, directions = self.directions.shape[1], self.directions[which].astype(coordinates.dtype, copy=False)
        flat = coordinates[:count].reshape(count, math.prod(coordinates.shape[1:]))
        return (directions @ flat).reshape(directions.shape[0], *coordinates.shape[1:])

    def transposed(self, working: np.ndarray) -> np.ndarray:
        """The transpose of `lift`, for a matrix."""
        count = self.directions.shape[0]
        return np.vstack([self.directions.T @ working[:count], working[count:]])


class NullSpace(NamedTuple):
    """Coefficients that are independent, but for some directions that are held at zero: S (I - V Vᵀ) S.

    They are those that the rows do not see, or those of a diagonal block.
    """

    sd: np.ndarray  # the diagonal of S, as (basis size, classes or 1). It is zero for the intercept
    row_space: np.ndarray  # S V for an orthonormal V, as (basis size, directions), or in the coordinates of a span

    def variances(self) -> np.ndarray:
        """What it adds to the variance of each working coefficient, where there is no span."""
        return np.maximum(self.sd**2 - np.einsum("dr,dr->d", self.row_space, self.row_space)[:, None], 0)

    def predictor_variances(self, design: Design, along_span: Design) -> np.ndarray:
        """What it adds to the variance of each row's linear predictor."""
        seen = np.sum(along_span.apply(self.row_space) ** 2, 1, keepdims=True) if self.row_space.size else 0
        return np.maximum(design.apply_squared(self.sd**2) - seen, 0)

    def sample(self, shape: tuple[int, ...], span: Span | None, rng: np.random.Generator) -> np.ndarray:
        """Independent draws less their part along V, as (basis size, classes, count)."""
        normals, sd = rng.standard_normal(shape), self.sd[..., None]
        whitened = (normals * np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)).reshape(len(sd), -1)
        seen = self.row_space @ (self.row_space.T @ (span.transposed(whitened) if span else whitened))
        return sd * normals - (span.lift(seen) if span else seen).reshape(shape)


def named(layout: Layout, coef: np.ndarray, intercept: np.ndarray, noise: np.ndarray | float = np.nan) -> Arrays:
    """Arrays of (features, classes, ...) and (classes, ...) in the model's own shapes, with the further axes first."""
    parts = {"coef": np.moveaxis(coef, (0, 1), (-2, -1)), "intercept": np.moveaxis(intercept, 0, -1), "noise": noise}
    return {name: np.reshape(parts[name], coef.shape[2:] + part.shape) for name, part in layout.parameters.items()}


def _shrunk(covariances: np.ndarray, draws: int) -> np.ndarray:
    """Covariances of the classes' logits from few draws, with their contrasts' shrunk towards a sphere.

    It is the Rao-Blackwell Ledoit-Wolf estimate (Chen, Wiesel, Eldar and Hero 2010), which more draws shrink less.
    """
    n_classes = covariances.shape[-1]
    centring = np.eye(n_classes) - 1 / n_classes
    contrasts = centring @ covariances @ centring
    trace, squares = np.einsum("ikk->i", contrasts)[:, None, None], np.sum(contrasts**2, (1, 2), keepdims=True)
    noise = ((draws - 2) / draws * squares + trace**2) / (draws + 2)
    share = noise / np.maximum(squares - trace**2 / (n_classes - 1), noise + TINY)
    common = covariances.mean((1, 2), keepdims=True)
    return (1 - share) * covariances + share * (trace / (n_classes - 1) * centring + common)


@dataclass(frozen=True, eq=False)
class GaussianCoefficients(ClosedForm):
    """A linear model's posterior or point estimate, in the working coordinates of `basis`."""

    context: Context
    family: Family
    basis: Basis
    components: Components
    level_priors: dict[Hashable, tuple[np.ndarray, np.ndarray]]  # mean and sd of an unseen level, by column and class
    null_space: NullSpace | None = None  # an independent part of every component, which its axes do not span
    span: Span | None = None  # in whose coordinates the means and axes are, unless they are working coefficients
    has_drawn_axes: bool = False  # whether the axes are random draws, whose second moment estimates the covariance
    blanks: BlankBars | None = None

    @property
    def is_point(self) -> bool:
        return self.components.variances is None

    def for_mean(self) -> GaussianCoefficients:
        if self.family is not Family.GAUSSIAN:
            return (
                replace(self, blanks=self.blanks.for_mean)
                if self.blanks and self.context.schema.indicated.size
                else self
            )
        means, _, _, noise, weights = self.components
        at_mean = Components(means @ weights[:, None], None, None, noise[:1], np.ones(1))
        return replace(self, components=at_mean, null_space=None, blanks=None)

    def estimate(self) -> Arrays:
        means, _, _, noise, weights = self.components
        return named(self.context.layout, *self.basis.split(self._working(means @ weights)), noise @ weights)

    def _working(self, points: np.ndarray) -> np.ndarray:
        """Points from the components' coordinates to working coefficients."""
        return (self.span.lift(points).T + self.span.offset.T).T if self.span else points

    def _summarised(self, summary: Callable[[np.ndarray, np.ndarray], np.ndarray], noise: np.ndarray) -> Arrays:
        """A summary of each parameter, from its means and variances as (components, elements). The noise's is given."""
        means, _, axes, _, weights = self.components

        def by_class(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
            return summary(*(part.reshape(-1, len(weights)).T for part in (mean, spread))).reshape(mean.shape[:2])

        count = len(self.basis.scale)
        size = max(SUMMARY_BLOCK // max(means[0].size, 0 if axes is None else axes[0].size), 1)
        blocks = (slice(start, min(start + size, count)) for start in range(0, count, size))
        coef = np.concatenate([by_class(*self._coefficient_moments(which)) for which in blocks])
        loc, spread = self._predictor_moments(Design(np.zeros((1, count)), self.basis), np.zeros((1, 1)))
        spread = np.einsum("ikk->ik", spread) if self.family is Family.CATEGORICAL else spread
        return named(self.context.layout, coef, by_class(loc, spread)[0], noise)

    def _coefficient_moments(self, which: slice) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of some coefficients in the data's units, as (features, classes, components)."""
        means, variances, axes, _, _ = self.components
        assert variances is not None

        def entries(coordinates: np.ndarray) -> np.ndarray:
            return self.span.features(coordinates, which) if self.span else coordinates[which]

        mean = entries(means) + (self.span.offset[which, :, None] if self.span else 0)
        spread = variances.reshape(means.shape)[which] if axes is None else entries(axes) ** 2 @ variances
        if self.null_space:
            spread += NullSpace(self.null_space.sd[which], entries(self.null_space.row_space)).variances()[..., None]
        scale = self.basis.scale[which, None, None]
        return mean / scale, spread / scale**2

    def sd(self) -> Arrays:
        _, _, _, noise, weights = self.components

        def mixture_sd(means: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
            return np.sqrt(weights @ (variances + (means - weights @ means) ** 2))

        return self._summarised(mixture_sd, mixture_sd(noise, 0.0))

    def quantile(self, probability: float) -> Arrays:
        def mixture_quantile(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
            mixture = NormalMixture(means, variances, np.zeros(len(means)), np.log(self.components.weights))
            return np.asarray(mixture.mean_quantiles(np.array([probability])))[0]

        return self._summarised(mixture_quantile, self._noise_at(np.interp(probability, *self._noise_cdf)))

    @cached_property
    def _noise_cdf(self) -> tuple[np.ndarray, np.ndarray]:
        """Cumulative probabilities, and the fractional component at which each is reached."""
        from scipy.interpolate import PchipInterpolator

        cumulative = np.append(0, np.cumsum(self.components.weights))
        places = np.linspace(-0.5, len(cumulative) - 1.5, NOISE_CDF_POINTS)
        return PchipInterpolator(np.arange(len(cumulative)) - 0.5, cumulative)(places), places

    def _noise_at(self, place: np.ndarray) -> np.ndarray:
        """The noise at a fractional component."""
        noise = self.components.noise
        return np.exp(np.interp(place, np.arange(len(noise)), np.log(noise)))

    def sample_working(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws of the coefficients, as (basis size, classes, count), and of the noise.

        A noise between two nodes blends their Gaussians.
        """
        means, variances, axes, _, weights = self.components
        place = np.interp(rng.random(count), *self._noise_cdf) if len(weights) > 1 else np.zeros(count)
        blend = np.maximum(1 - np.abs(np.arange(len(weights))[:, None] - np.clip(place, 0, len(weights) - 1)), 0)
        drawn = means @ blend
        if variances is not None:
            deviations = np.sqrt(variances @ blend) * rng.standard_normal((len(variances), count))
            if axes is not None:
                deviations = axes.reshape(-1, axes.shape[-1]) @ deviations
            drawn += deviations.reshape(drawn.shape)
        drawn = self._working(drawn)
        if self.null_space:
            drawn += self.null_space.sample(drawn.shape, self.span, rng)
        return drawn, self._noise_at(place)

    def sample_parameters(self, count: int, rng: np.random.Generator) -> Arrays:
        working, noise = self.sample_working(count, rng)
        return named(self.context.layout, *self.basis.split(working), noise)

    def _unseen_rows(self, X: Rows, unseen: Unseen) -> Iterator[tuple[Hashable, np.ndarray, np.ndarray, np.ndarray]]:
        """For each column with unseen levels: which of them each row has (-1 for none), and their prior."""
        for name, levels in unseen.items():
            mean, sd = self.level_priors[name]
            if not (self.is_point or np.isfinite(sd).all()):
                raise no_prior_for(name, levels)
            assert isinstance(X, Table)
            span = self.context.schema.level_features[name]
            yield name, np.maximum(X.encoded(name) - (span.stop - span.start), -1), mean, np.where(self.is_point, 0, sd)

    def _designs(self, X: Rows, numbers_per_row: int) -> Iterator[tuple[int, np.ndarray, Design]]:
        """Padded blocks of rows: how many are real, their indices, and their design."""
        matrix = feature_matrix(X)
        row_size = max(numbers_per_row, matrix.size // matrix.shape[0], LEAST_ROW_SIZE)
        for count, rows in padded_blocks(matrix.shape[0], BLOCK // row_size):
            is_view = isinstance(matrix, np.ndarray) and count == len(rows)
            yield count, rows, Design(matrix[rows[0] : rows[-1] + 1] if is_view else matrix[rows], self.basis)

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        predict = partial(self._predict, unseen=unseen)
        return self.blanks.predict(self, X, predict) if self.blanks else predict(plain_rows(X))

    def _predict(self, X: Rows, unseen: Unseen) -> Iterator[Block]:
        means, _, axes, _, _ = self.components
        nodes = 1 if self.is_point else SOFTMAX_NODES if self.family is Family.CATEGORICAL else QUADRATURE_NODES
        for count, rows, design in self._designs(X, means.shape[1] * max(nodes, 0 if axes is None else axes.shape[-1])):
            added_mean, added_variance = np.zeros((2, len(rows), means.shape[1]))
            for _, which, mean, sd in self._unseen_rows(take_rows(X, rows) if unseen else None, unseen):
                added_mean[which >= 0] += mean
                added_variance[which >= 0] += sd**2
            loc, spread = self._predictor_moments(design, added_variance)
            yield Block(self._mixture(loc + added_mean[..., None], spread), rows, count)

    def _predictor_moments(self, design: Design, added_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictors' means, as (rows, classes, components), and their variances with some added.

        Those are (rows, components), or among classes a covariance for each row. A point has none.
        """
        means, variances, axes, _, _ = self.components
        along_span = design.along(self.span.directions) if self.span else design
        loc = along_span.apply(means) + (design.apply(self.span.offset)[..., None] if self.span else 0)
        if variances is None:
            return loc, np.zeros(0)
        if self.null_space:
            added_variance = added_variance + self.null_space.predictor_variances(design, along_span)
        if axes is None:
            added_variance = added_variance + design.apply_squared(variances.reshape(self.basis.size, -1))
        moves = np.zeros((*loc.shape[:2], 0)) if axes is None else along_span.apply(axes)
        variances = variances[: moves.shape[-1]]
        if self.family is Family.CATEGORICAL:
            spread = moves * variances[:, 0] @ moves.mT
            spread = _shrunk(spread, len(variances)) if self.has_drawn_axes else spread
            return loc, spread + added_variance[..., None] * np.eye(loc.shape[1])
        return loc, moves[:, 0] ** 2 @ variances + added_variance

    def _mixture(self, loc: np.ndarray, spread: np.ndarray) -> PredictiveMixture:
        """The prediction for rows whose predictors have these moments."""
        _, _, _, noise, weights = self.components
        if self.is_point:
            return self._at_points(loc, noise)
        if self.family is Family.CATEGORICAL:
            return latent_softmax(loc[..., 0], spread)
        if self.family is Family.GAUSSIAN:
            return NormalMixture(loc[:, 0].T, spread.T, noise, np.log(weights))
        if self.family is Family.BERNOULLI:
            return LatentGaussian(self.family, loc[:, 0, 0], np.sqrt(spread[:, 0]))
        dispersion = noise[0] if self.family is Family.NEGATIVE_BINOMIAL else 0.0
        return LogNormalRate(self.family, loc[:, 0, 0], np.sqrt(spread[:, 0]), np.asarray(dispersion))

    def _at_points(self, predictors: np.ndarray, noise: np.ndarray) -> EqualMixture:
        """An equal mixture of the likelihoods at predictors of (rows, classes, points)."""
        stacked = np.moveaxis(predictors, -1, 0) if self.family is Family.CATEGORICAL else predictors[:, 0].T
        return EqualMixture(self.family(stacked, noise), predictors.shape[:1])

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        simulate = partial(self._simulate, unseen=unseen, count=count, rng=rng)
        if self.blanks:
            return self.blanks.simulate(self, X, partial(self._predict, unseen=unseen), simulate, rng)
        return simulate(plain_rows(X))

    def _simulate(self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator) -> Iterator[Block]:
        working, noise = self.sample_working(count, rng)
        n_classes = working.shape[1]
        level_noise = {name: rng.standard_normal((len(levels), n_classes, count)) for name, levels in unseen.items()}
        for real, rows, design in self._designs(X, n_classes * count):
            predictors = design.apply(working)
            for name, which, mean, sd in self._unseen_rows(take_rows(X, rows) if unseen else None, unseen):
                predictors[which >= 0] += mean[:, None] + sd[:, None] * level_noise[name][which[which >= 0]]
            yield Block(self._at_points(predictors, noise), rows, real)
