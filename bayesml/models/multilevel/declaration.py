"""`formula`, which declares a multilevel regression."""

import difflib
from collections.abc import Mapping
from typing import Any

from bayesml import distributions as d
from bayesml.errors import listing, require_count
from bayesml.model import Model
from bayesml.models.multilevel.defaults import rules_for
from bayesml.models.multilevel.likelihood import FormulaLikelihood
from bayesml.models.multilevel.outcome import Outcome, read_likelihood
from bayesml.models.multilevel.syntax import read_formula


def formula(
    text: str,
    likelihood: Any = d.Normal,
    *,
    prior: Mapping[str, Any] | None = None,
    trials: str | int | None = None,
    censored: str | None = None,
    scale: str | None = None,
    zero_inflated: str | None = None,
    hurdle: str | None = None,
) -> Model:
    """Declare a regression, with any group terms and smooths, in the notation of lme4.

    Parameters
    ----------
    text : str
        For example "y ~ x + s(age) + offset(log(n)) + (x | group)".
    likelihood : distribution or function
        A class such as `bm.Poisson`, which has its usual link, or a function from the predictor to a distribution.
        That function's further arguments are parameters, each of which needs an entry in `prior`.
    prior : dict, optional
        Replaces any of the default priors, by name. A number is a known value.
    trials : column name or int
        The number of trials in each row, for `bm.Binomial`.
    censored : column name, optional
        A column that is true where `y` is only a lower bound. Prediction does not need it.
    scale : str, optional
        A formula such as "~ x" for the logarithm of the noise, or of the concentration.
    zero_inflated, hurdle : str, optional
        A formula such as "~ 1" for the log odds of an extra zero, or of any zero.

    Returns
    -------
    Model
        It holds no data. A fit's `model` has the same priors as numbers.

    Examples
    --------
    >>> import bayesml as bm
    >>> rows = {"y": [1.0, 2.0, 4.0, 5.0, 9.0, 8.0], "g": ["a", "a", "b", "b", "c", "c"]}
    >>> round(float(bm.fit(bm.formula("y ~ 1 + (1 | g)"), rows, method="mle").estimate["sd_g"]), 2)
    2.82
    """
    source, known = read_likelihood(likelihood)
    if zero_inflated is not None and hurdle is not None:
        raise ValueError("Give zero_inflated= or hurdle=, not both.")
    further = {"scale": scale, "zero_inflated": zero_inflated, "hurdle": hurdle}
    texts = {"text": text} | {name: one for name, one in further.items() if one is not None}
    for name, one in texts.items():
        if not isinstance(one, str) or (read_formula(one)[0] and name in further):
            raise ValueError(
                f"{name} must be a formula such as {'~ x' if name in further else 'y ~ x'!r}; got {one!r}."
            )
    zeros = d.ZeroInflated if "zero_inflated" in texts else d.Hurdle if "hurdle" in texts else None
    outcome, trials = Outcome(source, scale is not None, zeros), known.pop("trials", trials)
    _require_fitting(outcome, trials, censored)
    declared = FormulaLikelihood(tuple(texts.values()), outcome, trials, censored)
    if not isinstance(prior, Mapping | None):
        raise ValueError(f'prior must be a dict, such as {{"coef": bm.Normal(0, 1)}}; got {prior!r}.')
    return Model(_entries(declared, known | dict(prior or {})), declared)


def _require_fitting(outcome: Outcome, trials: object, censored: object) -> None:
    """Refuse options that the likelihood has no use for, or lacks."""
    name = getattr(outcome.source, "__name__", "This likelihood")
    if (trials is None) == ("trials" in outcome.arguments):
        raise ValueError(f"{name} needs trials=, a column or a number." if trials is None else f"{name} has no trials.")
    if not isinstance(trials, str | None):
        require_count("trials", int(trials) if isinstance(trials, float) and trials.is_integer() else trials)
    if not isinstance(censored, str | None):
        raise ValueError(f"censored must be the name of a column; got {censored!r}.")
    if outcome.has_scale and outcome.spread is None:
        raise ValueError(f"{name} has no noise or concentration for scale= to describe.")
    if (outcome.zeros or censored) and (outcome.is_ordered or outcome.source is d.Bernoulli):
        raise ValueError(f"{name} is for classes, which have no extra zeros and cannot be censored.")


def _entries(declared: FormulaLikelihood, given: dict[str, Any]) -> dict[str, Any]:
    """The rules, with the user's entries in their places. Others, which those may depend on, come first."""
    rules = rules_for(declared)
    # A term of levels may turn out to have correlations.
    possible = [*rules, *(name.replace("sd_", "corr_", 1) for name in rules if "sd_" in name)]
    further = {name: entry for name, entry in given.items() if name not in rules}
    if (unknown := [name for name in further if name not in possible]) and not any(map(callable, given.values())):
        near = difflib.get_close_matches(str(unknown[0]), rules)
        hint = f"Did you mean {listing(near)}?" if near else f"They are {listing(rules, 20)}."
        raise ValueError(f"prior names {unknown[0]!r}, which is none of this formula's parameters. {hint}")
    entries = further | rules | given
    if missing := [name for name, entry in entries.items() if entry is None]:
        raise ValueError(f"The likelihood's argument {missing[0]!r} needs a distribution or a number in prior=.")
    if not entries:
        raise ValueError("The formula has no terms, so there is nothing to fit.")
    return entries
