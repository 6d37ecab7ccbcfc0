"""The numbers that a Gaussian process learns, as coordinates, and their prior.

Each field of the kernel is its starting value times exp(μ). A field with an entry for each feature also has a factor
exp(δⱼ) for each column j of the table, which the levels of one column share. The length scales of the default kernel
are pooled under a hierarchical prior, as in Neal (1997):

    δⱼ ~ Normal(0, τ²),    τ² ~ Scaled-inverse-χ²(1, s²)

So few rows give nearly one length scale, in the units of each column, and many rows can switch a column off.
"""

from typing import NamedTuple

import jax
import numpy as np

from bayesml.distributions import Distribution
from bayesml.distributions.base import log_density_of
from bayesml.kernels import RBF, Kernel, Matern
from bayesml.kernels.base import terms_of
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.numerics.precision import to_numpy

# A logarithm that is not pooled has a Normal prior of sd WIDE_SD: a factor of 50 is two sds. A user's numbers may be in
# any units, so they first move freely within FREE_RANGE, which is another factor of 50. None goes past FULL_RANGE.
WIDE_SD, FREE_RANGE, FULL_RANGE = 2.0, 4.0, 12.0
# The noise, in the units of `f`, starts at about a tenth of the variance. Its least value is well above the nugget.
START_NOISE, NOISE_RANGE = 0.3, (1e-5, 1e3)
SPREAD = 0.3  # the s of τ's prior: columns differ by about a third, until the rows show more
INSIDE = 1e-9  # keeps the logarithm of the noise off the ends of its prior's support

Noise = Distribution | float | None  # a prior, a known standard deviation, or None for labels


class Unknowns(NamedTuple):
    """What is to be learned."""

    kernels: list[Kernel]  # where the search may start. The prior is centred on the start that does best.
    learns_kernel: bool
    is_default: bool  # whether the start was made from the data's own units
    columns: np.ndarray  # for each feature, the number of the table's column that it comes from
    noise: Noise
    link: ProcessLink
    is_centred: bool  # whether the centre of the link was taken from the rows


def distance_fields(kernel: Kernel) -> list[int]:
    """Where the length scales of the kernel's RBF and Matérn terms are among its leaves."""
    terms = terms_of(kernel)
    firsts = np.cumsum([0] + [len(jax.tree.leaves(term)) for term in terms])
    return [int(first) for first, term in zip(firsts, terms, strict=False) if type(term) in (RBF, Matern)]


def rescaled(kernel: Kernel, logs: dict[int, np.ndarray | float]) -> Kernel:
    """The kernel with the positive numbers of some leaves multiplied by exp(logs)."""
    leaves, tree = jax.tree.flatten(kernel)
    for field, change in logs.items():
        moved = np.where(np.greater(leaves[field], 0), leaves[field] * np.exp(change), leaves[field])
        leaves[field] = moved if moved.ndim else moved.item()
    return jax.tree.unflatten(tree, leaves)


class KernelPrior:
    """A position holds μ for each field, then the δ of those that have them, then any learned log noise."""

    def __init__(self, kernel: Kernel, unknowns: Unknowns) -> None:
        self.kernel, self.unknowns, self.spread = kernel, unknowns, SPREAD  # the spread is τ
        self.temperature = 1.0  # by which the log evidence is divided
        self.leaves = jax.tree.leaves(kernel) if unknowns.learns_kernel else []
        self.distances = distance_fields(kernel) if unknowns.learns_kernel else []
        self.deviations: dict[int, np.ndarray] = {}  # for a field, the coordinate of each entry's δ
        size = len(self.leaves)
        for field, leaf in enumerate(self.leaves):
            is_by_feature = field in self.distances and np.shape(leaf) == unknowns.columns.shape
            entries = unknowns.columns if is_by_feature else np.arange(np.size(leaf)).reshape(np.shape(leaf))
            if entries.any():
                self.deviations[field], size = size + entries, size + int(entries.max()) + 1
        self.of_kernel, self.is_pooled = slice(size), np.zeros(size, bool)
        self.by_column = [field for field in self.distances if field in self.deviations]
        for field in self.by_column:
            self.is_pooled[self.deviations[field]] = unknowns.is_default
        self.flat = np.outer([-FREE_RANGE, FREE_RANGE], np.full(size, not unknowns.is_default))  # ends of no cost
        if unknowns.is_default and self.leaves:
            self.flat[0, 1] = -FREE_RANGE  # its variance may fall freely, since X may say nothing about y
        self.start, self.bounds = np.zeros(size), np.tile([-FULL_RANGE, FULL_RANGE], (size, 1))
        self.learns_noise = isinstance(unknowns.noise, Distribution)
        if isinstance(unknowns.noise, Distribution):
            ends = np.array(unknowns.noise.support.bounds, float) / unknowns.link.unit
            low, high = np.log(np.clip(ends, *NOISE_RANGE))
            self.bounds = np.vstack([self.bounds, [low + INSIDE, high - INSIDE]])
            self.start = np.append(self.start, np.clip(np.log(START_NOISE), *self.bounds[-1]))

    @property
    def sds(self) -> np.ndarray:
        """The prior sd of each of the kernel's coordinates."""
        return np.where(self.is_pooled, self.spread, WIDE_SD)

    def kernel_at(self, position: np.ndarray) -> Kernel:
        logs = dict(enumerate(position[: len(self.leaves)]))
        return rescaled(self.kernel, logs | {n: logs[n] + position[places] for n, places in self.deviations.items()})

    def noise_at(self, position: np.ndarray) -> float | None:
        """In the units of `y`."""
        noise = self.unknowns.noise
        return self.unknowns.link.unit * float(np.exp(position[-1])) if isinstance(noise, Distribution) else noise

    def capped(self, position: np.ndarray, growth: float) -> np.ndarray:
        """The position at which no logarithm of the kernel's numbers has grown by more than `growth`."""
        capped, n_fields = position.copy(), len(self.leaves)
        capped[:n_fields] = np.minimum(position[:n_fields], growth)
        for field, places in self.deviations.items():
            capped[places] = np.minimum(position[field] + position[places], growth) - capped[field]
        return capped

    def kernel_gradient(self, kernel: Kernel, by_number: np.ndarray) -> np.ndarray:
        """A gradient in the kernel's coordinates, from one in its numbers."""
        gradient, end = np.zeros(len(self.is_pooled)), 0
        for field, leaf in enumerate(jax.tree.leaves(kernel)):
            by_log, end = by_number[end : end + np.size(leaf)] * np.maximum(np.ravel(leaf), 0), end + np.size(leaf)
            gradient[field] = by_log.sum()
            if field in self.deviations:
                np.add.at(gradient, self.deviations[field].ravel(), by_log)
        return gradient

    def log_density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Given τ and up to a constant, with its gradient."""
        excess = (position[self.of_kernel] - np.clip(position[self.of_kernel], *self.flat)) / self.sds
        value, gradient = -np.sum(excess**2) / 2, -excess / self.sds
        if self.learns_noise:
            log_noise = position[-1] + np.log(self.unknowns.link.unit)
            log_prior, by_noise = to_numpy(_log_prior_of_log(log_noise, self.unknowns.noise))
            value, gradient = value + log_prior, np.append(gradient, by_noise)
        return float(value), gradient

    def precisions(self, position: np.ndarray) -> np.ndarray:
        """The curvature of the log prior in each coordinate. Where the prior is flat, it is that of the tails."""
        if not self.learns_noise:
            return self.sds**-2
        nearby, step = position.copy(), 1e-6 if position[-1] < self.bounds[-1].mean() else -1e-6
        nearby[-1] += step
        of_noise = (self.log_density(position)[1][-1] - self.log_density(nearby)[1][-1]) / step
        return np.append(self.sds**-2, max(of_noise, WIDE_SD**-2))


@jax.jit
@jax.value_and_grad
def _log_prior_of_log(log_noise: jax.Array, prior: Distribution) -> jax.Array:
    return log_noise + log_density_of(prior, jax.numpy.exp(log_noise))
