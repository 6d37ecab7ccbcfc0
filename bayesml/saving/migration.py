"""From the files of format 1 to those of format 2. It works on the formats' names, and knows no class of the code."""

from typing import Any, NamedTuple

import numpy as np

from bayesml.numerics.codec import Decoder, Encoder

_RESULTS = ("posterior_", "ensemble_", "blend_", "progress_")  # where each kind of estimator kept what it had learned
_DRAW_SHAPE = (4, 1024)  # the chains and draws that every closed form gave
# The fields that format 2 adds, with the values under which a model behaves as it did.
_ADDED: dict[str, dict[str, Any]] = {
    **{f"data.{kind}Column": {"is_feature": True, "shows_values": False} for kind in ("", "Id", "Binned", "Flag")},
    "data.Schema": {"given": None, "flags": (), "takes_blanks": False, "blanks": None, "outcomes": ()},
    "fit.Draws": {"blanks": None},
    **{f"method.{name}": {"integrate": True} for name in ("MLE", "MAP")},
    "linear.AnchoredIntercept": {"coef": "coef"},
    "fit.Model": {"features": None},
    "fit.Context": {"tally": None},
    "method.MCMC": {"target_accept": None, "max_depth": None, "init": None},
    "boosting.Boosted": {"calibration": None, "level_variances": None, "refits": {}},
    "boosting.Likelihood": {"learns_dispersion": False},
    "estimator.AdaBoostClassifier": {"calibrate": False},
    "distribution.NegativeBinomial": {"log_rate": None},
    "estimator.PoissonRegression": {"dispersion": 0},
    "linear.LinearLikelihood": {"has_exposure": False},
    "linear.GaussianCoefficients": {
        "null_space": None,
        "span": None,
        "has_drawn_axes": False,
        "draw_shape": _DRAW_SHAPE,
        "blanks": None,
    },
    "linear.Memory": {
        "exposure": None,
        "dispersion": None,
        "centroids": None,
        "calibration": None,
        "noise_split": None,
    },
    "linear.Extremes": {"zeros": None},
    "counts.Counts": {"correction": None},
    "counts.CountsLaw": {"correction": None},
    "process.Process": {"has_new_levels": False},
    "process.ProcessLaw": {"uncertainty": None, "blanks": None},
}


class Stored(NamedTuple):
    """A record or a piece of the user's code as a file holds it, with its arrays and plain values decoded."""

    name: str
    content: Any


def upgraded(fitted: Any, arrays: list[np.ndarray]) -> tuple[Any, list[np.ndarray]]:
    """The "fitted" value of a manifest of format 1, and its arrays, in format 2. The old arrays keep their numbers."""
    encode = _StoredEncoder()
    encode(arrays)
    return encode(_UpgradingDecoder(arrays)(fitted)), encode.arrays


class _StoredEncoder(Encoder):
    def compound(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Stored):
            return super().compound(value)
        is_record = isinstance(value.content, dict)
        content = {field: self(part) for field, part in value.content.items()} if is_record else self(value.content)
        return content if value.name == "fields" else {value.name: content}


class _UpgradingDecoder(Decoder):
    """Upgrades each record after its parts. Fields that format 2 lacks may stay, since nothing reads them."""

    def compound(self, name: str, content: Any) -> Any:
        if name in ("own", "class"):
            return Stored(name, content)
        if name == "own instance":
            return Stored(name, [content[0], Stored("fields", {key: self(part) for key, part in content[1].items()})])
        if "." not in name:
            return super().compound(name, content)
        return _upgraded_record(name, _ADDED.get(name, {}) | {field: self(part) for field, part in content.items()})


def _upgraded_record(name: str, old: dict[str, Any]) -> Stored:
    if name.startswith("estimator."):
        return Stored(name, {"fitted" if field in _RESULTS else field: value for field, value in old.items()})
    match name:
        case "fit.Posterior":
            representation = old["law"]
            state = representation.content.get("state", old["memory"])
            method = old["method"]
            if method == "exact" and "approximation" in old["findings"]:  # format 1 called these exact too
                method = {"counts.Posterior": "approximate", "process.Posterior": "fitc"}.get(
                    representation.name, "laplace"
                )
            return Stored(name, old | {"representation": representation, "state": state, "method": method})
        case "fit.Model" if old["likelihood"].name == "counts.Likelihood":  # only the structure had the temperature
            return Stored(name, old | {"likelihood": old["structure"]})
        case "data.Schema" if old["columns"] is None or old["is_positional"]:  # an array's dates were not noted
            return Stored(name, old | {"times": None})
        case "fit.Parameter":
            return Stored(name, old | {"has_funnel": old["is_dependent"]})
        case "linear.Memory":
            return Stored("linear.State", old | {"earlier": Stored("linear.EarlierBatches", old)})
        case "counts.Counts":
            return Stored("counts.Likelihood", old | {"features": Stored("counts.Features", old | {"skipped": ()})})
        case "counts.CountsLaw":
            return _naive_bayes_posterior(old)
        case "process.Process":
            prior = Stored("process.Prior", old | {"per_class": old["n_latents"] > 1})
            return Stored(
                "process.Likelihood", {"link": Stored("process.Link", old), "process": prior, "propagates": False}
            )
        case "process.ProcessPrior":
            return old["process"].content["process"]
        case "process.ProcessLaw":
            return Stored("process.Posterior", old | _likelihood_of(old) | {"draw_shape": _DRAW_SHAPE})
        case "perceptron.Progress":  # one field held the kernel, or else whether there is an intercept
            has_kernel = isinstance(old["basis"], Stored)
            kernel, has_intercept = (old["basis"], False) if has_kernel else (None, old["basis"])
            return Stored(name, old | {"kernel": kernel, "has_intercept": has_intercept})
    return Stored(name, old)


def _likelihood_of(posterior: dict[str, Any]) -> dict[str, Any]:
    return posterior["context"].content["model"].content["likelihood"].content


def _naive_bayes_posterior(old: dict[str, Any]) -> Stored:
    """The statistics by parameter become one state, and the constant columns that the engine skipped are declared."""
    tallies = {name: part.content for name, part in old["tallies"].items()}
    labels, gaussian, poisson = tallies.pop("class_share"), tallies.pop("mean", None), tallies.pop("rate", None)
    features, sizes = _likelihood_of(old)["features"], None
    if features.content["is_bursty"]:
        words = tallies["words"]
        sizes = Stored("counts.DocumentSizes", words | {"distinct": float(words["distinct"].sum())})
    if gaussian:
        seen = zip(
            gaussian["columns"], gaussian["average"].T, gaussian["count"].T > 0, gaussian["squares"].T, strict=True
        )
        features.content["skipped"] = tuple(
            column for column, means, has_rows, squares in seen if len(set(means[has_rows])) < 2 and not squares.any()
        )
    state = {
        "class_counts": labels["counts"],
        "tables": {name: part["presence" if sizes else "counts"] for name, part in tallies.items()},
        "gaussian": gaussian and Stored("counts.Gaussian", gaussian),
        "poisson": poisson and Stored("counts.Poisson", poisson),
        "sizes": sizes,
        "past_loss": None,
        "run": None,
    }
    method = "approximate" if sizes and old["method"] == "exact" else old["method"]
    new = {"method": method, "features": features, "state": Stored("counts.State", state), "draw_shape": _DRAW_SHAPE}
    return Stored("counts.Posterior", old | new)
