"""What a file may hold, under the names of the format: see docs/saving.md.

The names on the left and the fields in quotes belong to the format, and never change within a version. The code is free
to: a class that moves or is renamed changes only on the right, and a renamed attribute is written `field=attribute`.
"""

import functools
import inspect
from dataclasses import dataclass

from bayesml import distributions, kernels, learners, models
from bayesml.data import blanks, columns, moments, schema
from bayesml.distributions.families import Family
from bayesml.inference.methods import METHODS
from bayesml.learners.boosting import bins, blend, calibration, forest, likelihood, predictor, spread
from bayesml.learners.perceptron import base, rule
from bayesml.model import Model
from bayesml.models import anchored, factorization, gaussian_process, linear, multilevel, naive_bayes, noise_split
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior, convergence, draws, representation


@dataclass(frozen=True)
class Record:
    """A class that a file may hold. A public one lists no fields: its documented name and arguments are the format."""

    kind: type
    fields: str = ""

    @functools.cached_property
    def attributes(self) -> dict[str, str]:
        """Each field's attribute in the code."""
        return {field.partition("=")[0]: field.rpartition("=")[2] for field in self.fields.split()}


_COLUMN = "name levels row_shape is_group allows_blanks allows_infinities is_feature shows_values"
_SCHEMA = "columns row_shape is_positional more_axes allows_any_number times given flags takes_blanks blanks outcomes"
_CONTEXT = "schema classes y_row_shape seed by_row"
_BARS = "noise_share excess is_for_mean"
_PUBLIC = [("distribution", distributions), ("kernel", kernels), ("estimator", models), ("estimator", learners)]

RECORDS: dict[str, Record] = {
    **{
        f"{group}.{name}": Record(kind)
        for group, package in _PUBLIC
        for name in package.__all__
        if inspect.isclass(kind := getattr(package, name))
    },
    **{f"method.{kind.__name__}": Record(kind) for kind in METHODS.values()},
    "data.Schema": Record(schema.Schema, _SCHEMA),
    "data.Column": Record(columns.Column, _COLUMN),
    "data.Blanks": Record(blanks.Blanks, "weight observed indicated covarying covariance"),
    "data.Observed": Record(blanks.Observed, "weight mean variance"),
    "data.IdColumn": Record(factorization.likelihood.IdColumn, _COLUMN),
    "data.BinnedColumn": Record(naive_bayes.columns.BinnedColumn, f"{_COLUMN} edges"),
    "data.FlagColumn": Record(naive_bayes.columns.FlagColumn, _COLUMN),
    "fit.Posterior": Record(
        Posterior, "representation method findings log_evidence doubts sample_stats convergence state"
    ),
    "fit.Model": Record(Model, "prior likelihood rows features"),
    "fit.Layout": Record(Layout, "parameters axes"),
    "fit.Parameter": Record(
        Parameter, "shape axes free_shape is_dependent is_proper has_kink is_bounded_below is_bounded_above has_funnel"
    ),
    "fit.Setting": Record(representation.DataContext, _CONTEXT),
    "fit.Context": Record(representation.Context, f"{_CONTEXT} model layout tally"),
    "fit.Tally": Record(representation.Tally, "rows weight is_weighted"),
    "fit.Draws": Record(draws.Draws, "context values is_point has_prior blanks"),
    "fit.Convergence": Record(convergence.Convergence, "ess_bulk ess_tail r_hat"),
    "linear.Family": Record(Family, "BERNOULLI CATEGORICAL POISSON GAUSSIAN NEGATIVE_BINOMIAL"),
    "linear.LinearLikelihood": Record(linear.likelihood.LinearLikelihood, "family has_intercept has_exposure"),
    "linear.AnchoredIntercept": Record(anchored.AnchoredIntercept, "at_anchor anchor coef"),
    "linear.DependentCoefficients": Record(linear.priors.DependentCoefficients, "prior shape"),
    "linear.ScaledToColumns": Record(linear.declaration.ScaledToColumns, "scale"),
    "linear.GaussianCoefficients": Record(
        linear.posterior.GaussianCoefficients,
        "context family basis components level_priors null_space span has_drawn_axes draw_shape blanks",
    ),
    "linear.Components": Record(linear.posterior.Components, "means variances axes noise weights"),
    "linear.NullSpace": Record(linear.posterior.NullSpace, "sd row_space"),
    "linear.Span": Record(linear.posterior.Span, "directions offset"),
    "linear.Bars": Record(linear.blanks.LinearBars, _BARS),
    "linear.NoiseSplit": Record(noise_split.NoiseSplit, "unit curves sums"),
    "linear.Calibration": Record(linear.state.Calibration, "mode precision pivot pivot_weight"),
    "linear.Basis": Record(linear.design.Basis, "centre scale shift has_intercept"),
    "linear.State": Record(
        linear.state.LinearState, "features target extremes earlier scale exposure dispersion calibration noise_split"
    ),
    "linear.EarlierBatches": Record(linear.state.EarlierBatches, "basis loss centroids"),
    "linear.Centroids": Record(linear.state.Centroids, "weight y offsets arrivals features predictors"),
    "linear.DispersionEvidence": Record(linear.state.DispersionEvidence, "dispersion log_evidence information"),
    "linear.Quadratic": Record(linear.state.Quadratic, "origin value gradient curvature weight"),
    "linear.Moments": Record(moments.Moments, "weight mean variance"),
    "linear.Extremes": Record(moments.Extremes, "ends resting zeros"),
    "formula.Likelihood": Record(multilevel.likelihood.FormulaLikelihood, "texts outcome trials censored predictors"),
    "formula.Schema": Record(multilevel.schema.FormulaSchema, f"{_SCHEMA} raw predictors passed_on labels"),
    "formula.Outcome": Record(multilevel.outcome.Outcome, "source has_scale zeros ranks"),
    "formula.Predictor": Record(
        multilevel.predictor.LinearPredictor, "prefix has_intercept fixed offsets groups smooths"
    ),
    "formula.Group": Record(multilevel.predictor.Group, "factors coding correlated"),
    "formula.Coding": Record(multilevel.coding.Coding, "products"),
    "formula.Factor": Record(multilevel.coding.Factor, "expression column omits_first"),
    "formula.Smooth": Record(multilevel.smooth.Smooth, "expression low span knots coefficients line"),
    "formula.Rule": Record(multilevel.priors.Rule, "text"),
    "formula.Effects": Record(multilevel.priors.Effects, "sd width shape per corr correlated"),
    "formula.Shaped": Record(multilevel.priors.Shaped, "prior shape per"),
    "formula.AnchoredCutpoints": Record(anchored.AnchoredCutpoints, "at_anchor anchor"),
    "counts.Likelihood": Record(naive_bayes.likelihood.NaiveBayesLikelihood, "schema features temperature correction"),
    "counts.Features": Record(
        naive_bayes.features.FeatureFamilies, "has_words is_bursty categorical gaussian poisson skipped"
    ),
    "counts.MeanGivenVariance": Record(naive_bayes.priors.MeanGivenVariance, "loc strength"),
    "counts.Posterior": Record(
        naive_bayes.posterior.ConjugatePosterior, "context method features state temperature correction draw_shape"
    ),
    "counts.State": Record(
        naive_bayes.state.NaiveBayesState, "class_counts tables gaussian poisson sizes past_loss run"
    ),
    "counts.Correction": Record(
        naive_bayes.calibration.Correction, "usual_size growth tail offsets log_temperature_sd offset_sd"
    ),
    "counts.PastLoss": Record(naive_bayes.stream.PastLoss, "centre gradient information usual_size weight"),
    "counts.Gaussian": Record(naive_bayes.state.GaussianStatistics, "columns count=n average squares"),
    "counts.Poisson": Record(naive_bayes.state.PoissonStatistics, "columns count=n events log_factorials"),
    "counts.DocumentSizes": Record(naive_bayes.state.DocumentSizes, "distinct by_length"),
    "factors.Bilinear": Record(factorization.likelihood.Bilinear, "columns has_biases"),
    "factors.Learned": Record(factorization.priors.LearnedNormal, "name per shape"),
    "factors.Factors": Record(
        factorization.posterior.Factors, "context sides noise centre unit rating_range seen watched=monitored is_point"
    ),
    "factors.Side": Record(factorization.posterior.Side, "fitted prior_mean prior_variance count folded"),
    "process.Prior": Record(gaussian_process.priors.ProcessPrior, "kernel points per_class has_new_levels"),
    "process.Link": Record(gaussian_process.link.ProcessLink, "family centre unit"),
    "process.Likelihood": Record(gaussian_process.likelihood.ProcessLikelihood, "link process propagates"),
    "process.Posterior": Record(
        gaussian_process.posterior.ProcessPosterior,
        "context process link weights roots noise draw_shape uncertainty blanks",
    ),
    "process.Uncertainty": Record(
        gaussian_process.uncertainty.Uncertainty, "directions root signal_sd noise_sd is_centred widening sharpening"
    ),
    "process.Bars": Record(gaussian_process.blanks.ProcessBars, f"{_BARS} donors"),
    "process.Directions": Record(gaussian_process.uncertainty.Directions, "n_fields columns has_noise"),
    "perceptron.Progress": Record(
        base.PerceptronFit, "schema classes weights kernel has_intercept totals stored log mistakes steps"
    ),
    "perceptron.Log": Record(rule.MistakeLog, "steps places moves"),
    "boosting.Boosted": Record(
        predictor.Boosted,
        "context binning forest history likelihood log_spread spread calibration level_variances refits",
    ),
    "boosting.Likelihood": Record(
        likelihood.BoostingLikelihood, "source argument is_logarithm centre unit learns_dispersion"
    ),
    "boosting.Spread": Record(spread.Spread, "forest mean_edges log_weights"),
    "boosting.Calibration": Record(calibration.PlattScaling, "slope intercepts"),
    "boosting.Blend": Record(blend.Blend, "predictors weights classes"),
    "boosting.Binning": Record(bins.Binning, "features"),
    "boosting.Feature": Record(bins.BinnedFeature, "column edges element ranks"),
    "boosting.Forest": Record(forest.Forest, "start trees ends"),
    "boosting.Tree": Record(forest.Tree, "splits gains values"),
}
NAMES = {record.kind: name for name, record in RECORDS.items()}
