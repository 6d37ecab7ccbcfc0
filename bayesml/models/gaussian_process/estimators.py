"""Gaussian processes."""

import numbers
from typing import Any, ClassVar

import numpy as np

from bayesml.data.dataset import Dataset, read_features
from bayesml.data.moments import target_unit
from bayesml.distributions.families import Family
from bayesml.inference.methods import Method
from bayesml.kernels import Kernel, Matern
from bayesml.kernels.base import as_kernel
from bayesml.kernels.tiles import dense_rows, suited_to, typical_lengths
from bayesml.model import Model
from bayesml.models.base import BayesianClassifier, BayesianEstimator, BayesianRegressor
from bayesml.models.gaussian_process.engines import inducing_points, require_covariance, targets_of
from bayesml.models.gaussian_process.evidence import Sample, maximise_evidence
from bayesml.models.gaussian_process.likelihood import Process, ProcessPrior
from bayesml.models.settings import read_noise
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import require_room


class ProcessEstimator(BayesianEstimator):
    EXACT_ROWS: ClassVar[int]
    INDUCING_POINTS: ClassVar[int]
    EVIDENCE_ROWS: ClassVar[int]
    kernel: Any
    optimize: bool

    def _target_scale(self, data: Dataset) -> tuple[Family, float, float, Any, float]:
        """The family, the target's centre and unit, its noise, and the spread that `f` is expected to have."""
        raise NotImplementedError

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> tuple[Model, Dataset]:
        data = read_features(X, y, sample_weight, self._has_labels)
        rng, search_rng = np.random.default_rng(read_seed(self.random_state)).spawn(2)
        stored = data.n_rows if data.n_rows <= self.EXACT_ROWS else self.INDUCING_POINTS
        remedy = "Use a linear model or boosted trees."
        require_room(
            24 * data.n_classes * stored**2, f"A Gaussian process for each of {data.n_classes} classes", remedy
        )
        features, (family, centre, unit, noise, spread) = data.features, self._target_scale(data)
        targets, order = targets_of(data, centre, unit), rng.permutation(data.n_rows)
        if self.kernel is None or (isinstance(self.kernel, str) and self.kernel == "auto"):
            starts: list[Kernel] = [Matern(typical_lengths(features), spread**2)]
        else:
            starts = [as_kernel(self.kernel)]
            require_covariance(starts[0], dense_rows(features.matrix, order[:256]))
            starts += [suited_to(starts[0], features)] * self.optimize
        rows = np.sort(order[: self.EVIDENCE_ROWS])
        sample = Sample(dense_rows(features.matrix, rows), targets[:, rows], features.weights[rows])
        kernel, noise = maximise_evidence(starts, self.optimize, noise, unit, sample.merged(), search_rng)
        notes = (
            {"kernel": f"learned from {len(rows):,} of the rows"} if self.optimize and len(rows) < data.n_rows else {}
        )
        if data.n_rows <= self.EXACT_ROWS:
            points = dense_rows(features.matrix, np.arange(data.n_rows))
        else:
            points = inducing_points(
                kernel, dense_rows(features.matrix, order[: self.EXACT_ROWS]), self.INDUCING_POINTS
            )
        process = Process(family, kernel, points, len(targets), centre, unit, notes)
        prior = {"f": ProcessPrior(process), **({} if noise is None else {"noise": noise})}
        return Model(prior, process, structure=process), data

    @property
    def kernel_(self) -> Kernel:
        """The kernel in use, with its learned numbers."""
        assert isinstance(self.model_.structure, Process)
        return self.model_.structure.kernel


class GaussianProcessRegressor(BayesianRegressor, ProcessEstimator):
    """f ~ GaussianProcess(kernel), and y ~ Normal(f(X), noise). Exact up to 4,000 rows, and by inducing points beyond.

    Parameters
    ----------
    kernel : "auto", kernel from `bm.kernels`, or function of two points
        The prior. "auto" is a Matérn with a length scale for each feature.
    noise : "auto", float or distribution
        The known standard deviation of the noise, in the units of `y`, which may be 0. Otherwise it is learned by the
        evidence, under a weak prior or the one given.
    optimize : bool
        Whether to learn the kernel's positive numbers by the evidence, starting from those given.
    normalize_y : bool
        Whether `f` describes `y` after it is centred and scaled.
    method : "auto", "exact" or "map"
    random_state : int, generator or None

    Examples
    --------
    >>> import bayesml as bm
    >>> gp = bm.GaussianProcessRegressor(bm.kernels.RBF(), noise=1.0, optimize=False, normalize_y=False)
    >>> predictive = gp.fit([[0]], [2]).predictive([[0]])
    >>> predictive.mean.round(3), predictive.mean_sd.round(3), predictive.sd.round(3)
    (array([1.]), array([0.707]), array([1.225]))
    """

    EXACT_ROWS, INDUCING_POINTS, EVIDENCE_ROWS = 4000, 2000, 2000

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        noise: Any = "auto",
        optimize: bool = True,
        normalize_y: bool = True,
        method: str | Method = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.optimize = optimize
        self.normalize_y = normalize_y
        self.method = method
        self.random_state = random_state

    def _target_scale(self, data: Dataset) -> tuple[Family, float, float, Any, float]:
        assert data.y is not None
        spread = target_unit(data.y, data.features.weights, self.normalize_y)
        centre, unit = (float(np.average(data.y, weights=data.weights)), spread) if self.normalize_y else (0.0, 1.0)
        noise = 0.0 if isinstance(self.noise, numbers.Real) and self.noise == 0 else read_noise(self.noise, spread)
        return Family.GAUSSIAN, centre, unit, noise, spread / unit

    @property
    def noise_(self) -> float:
        """The standard deviation of the noise."""
        return float(self.model_.known["noise"])


class GaussianProcessClassifier(BayesianClassifier, ProcessEstimator):
    """f ~ GaussianProcess(kernel), and y ~ Bernoulli(logits=f(X)), by the Laplace approximation.

    It uses inducing points beyond 2,000 rows. More than two classes are each set against the rest, under one kernel.
    The parameters are those of `GaussianProcessRegressor`, and `method` is "auto", "laplace" or "map".

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.GaussianProcessClassifier().fit([[x] for x in range(15)], ["out"] * 5 + ["in"] * 5 + ["out"] * 5)
    >>> clf.predict([[1], [7], [13]]).tolist()
    ['out', 'in', 'out']
    """

    EXACT_ROWS, INDUCING_POINTS, EVIDENCE_ROWS = 2000, 1000, 1000

    def __init__(
        self, kernel: Any = "auto", *, optimize: bool = True, method: str | Method = "auto", random_state: Any = 0
    ) -> None:
        self.kernel = kernel
        self.optimize = optimize
        self.method = method
        self.random_state = random_state

    def _target_scale(self, data: Dataset) -> tuple[Family, float, float, Any, float]:
        return Family.BERNOULLI if data.n_classes == 2 else Family.CATEGORICAL, 0.0, 1.0, None, 2.0
