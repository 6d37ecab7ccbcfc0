"""The MLE and the MAP estimate with group effects integrated out, which may lie at a bound such as a scale of zero."""

from typing import NamedTuple

import numpy as np

from bayesml.errors import listing
from bayesml.inference import mode
from bayesml.inference.marginal import Marginal, MarginalObjective, Summit, climb, no_latent_mode
from bayesml.numerics.lbfgs import minimize_with_l1
from bayesml.numerics.linalg import scaled_spectrum
from bayesml.numerics.newton import Optimum
from bayesml.posterior import Posterior

TOLERANCE = 1e-7  # on the decrement. The last step is taken too, which leaves about 1e-5 sds.
LOOSE = 1e-4  # a last step's squared length in the start's sds, or a logarithm's curvature, that suggests a plateau
LEVEL = 1e-4  # a change of energy that counts as none
OFFSETS = np.arange(1, 30, 2)  # in a logarithm: far enough to leave any plateau, in steps too short to miss a valley
FLAT = 1e-11  # in a Hessian scaled to a unit diagonal
FAR = 4  # sds, at which the energy of a true optimum has risen by 8
MAX_RESTARTS = 5
UNDERFLOW = 800  # exp(-800) is exactly zero


class _Probe(NamedTuple):
    """What lies along one direction from an optimum: a better point, or higher ground, or neither."""

    better: np.ndarray | None = None
    rises: bool = False


def _probe(marginal: Marginal, optimum: Optimum, direction: np.ndarray, offsets: np.ndarray = OFFSETS) -> _Probe:
    for offset in offsets:
        found = marginal.given(optimum.position + offset * direction)
        if found is None or abs(found.energy - optimum.value) > LEVEL:
            return _Probe(found.position) if found and found.energy < optimum.value else _Probe(rises=found is not None)
    return _Probe()


def _ends_reached(marginal: Marginal, summit: Summit) -> tuple[np.ndarray, np.ndarray | None]:
    """The sign of the end at which each coordinate has levelled off, or zero. And a better point, if one is met.

    Near a bound the gradient fades whether or not the bound is the best place, so each such coordinate is moved back.
    """
    optimum, is_bounded = summit.optimum, marginal.layout.is_bounded
    step, ends = optimum.step, np.zeros(len(optimum.step))
    for place in np.flatnonzero(is_bounded & ((step**2 > LOOSE) | (np.abs(np.diag(summit.curvature)) < LOOSE))):
        onward = np.copysign(np.arange(len(step)) == place, step[place])
        behind = _probe(marginal, optimum, -onward)
        ahead = _probe(marginal, optimum, onward, OFFSETS[:1] if behind.rises else OFFSETS)
        if (better := ahead.better if behind.better is None else behind.better) is not None:
            return ends, better
        ends[place] = onward[place] * (int(behind.rises) - int(ahead.rises))
    return ends + _receding(marginal, summit), None


def _without_prior(marginal: Marginal) -> np.ndarray:
    """The unbounded coordinates that only the data hold in place."""
    layout = marginal.layout
    return layout.mask(lambda part: marginal.density == "likelihood" or not part.is_proper) & ~layout.is_bounded


def _receding(marginal: Marginal, summit: Summit) -> np.ndarray:
    """The sign of each coordinate whose steps stay long, if the energy does not rise for several sds further on."""
    optimum = summit.optimum
    is_long = optimum.step**2 * np.abs(np.diag(summit.first_curvature)) > LOOSE
    if not (step := optimum.step * (is_long & _without_prior(marginal))).any():
        return step
    further = marginal.given(
        optimum.position + FAR * step / np.sqrt(max(abs(step @ summit.curvature @ step), TOLERANCE**2))
    )
    return np.sign(step) * (further is None or further.energy < optimum.value + 1)


def _settled(marginal: Marginal, start: np.ndarray) -> tuple[Summit, np.ndarray] | None:
    """A climb that goes on from any plateau, and the ends that it reached."""
    better: np.ndarray | None = start
    for _ in range(MAX_RESTARTS):
        if better is None or (summit := climb(marginal, better, TOLERANCE)) is None:
            break
        if not summit.optimum.converged:
            return summit, summit.escapes
        ends, better = _ends_reached(marginal, summit)
        if better is None:
            return summit, ends
    return None


def _refuse_missing(marginal: Marginal, summit: Summit, ends: np.ndarray) -> None:
    """Raise if the optimum is at infinity, if the density has no limit, or if the optimum is one of many."""
    layout, density = marginal.layout, marginal.density
    at_bound = mode.towards_bound(layout, ends) & (ends != 0)
    if (leaving := (ends != 0) & ~at_bound).any():
        raise mode.runs_away(density, layout.names_at(leaving))
    if at_bound.any() and not summit.optimum.converged:
        raise mode.collapses(density, layout.names_at(at_bound))
    has_no_prior = _without_prior(marginal)
    values, vectors, _ = scaled_spectrum(summit.curvature[np.ix_(has_no_prior, has_no_prior)])
    flat = np.zeros_like(has_no_prior)
    flat[has_no_prior] = np.sum(vectors[:, np.abs(values) < FLAT] ** 2, 1) > LOOSE
    if flat.any():
        raise mode.not_unique(density, layout.names_at(flat))


def _with_kinks(marginal: Marginal, summit: Summit) -> Optimum:
    """The optimum under any fixed Laplace priors, which the smooth search leaves out."""
    penalty = mode.l1_penalty(marginal.layout, marginal.density)
    if not penalty.any():
        return summit.optimum
    units = scaled_spectrum(summit.first_curvature + np.diag(penalty + marginal.layout.is_bounded))[2]
    return minimize_with_l1(MarginalObjective(marginal), np.where(penalty, 0, summit.optimum.position), penalty, units)


def optimum_of(marginal: Marginal) -> tuple[Optimum, np.ndarray, tuple[str, ...]]:
    """The best optimum from the marginal's starts, the ends that it reached, and any doubts."""
    found = [one for start in marginal.starts() if (one := _settled(marginal, start))]
    if not found:
        raise no_latent_mode()
    (summit, ends), *others = sorted(found, key=lambda one: (not one[0].optimum.converged, one[0].optimum.value))
    if (optimum := _with_kinks(marginal, summit)) is not summit.optimum:
        return optimum, 0 * ends, () if optimum.converged else (mode.STALLED,)
    _refuse_missing(marginal, summit, ends)
    return optimum, ends, mode.doubts_about(optimum, [other.optimum for other, _ in others])


def point_at(marginal: Marginal, optimum: Optimum, ends: np.ndarray, doubts: tuple[str, ...]) -> Posterior:
    """The estimate, with the effects at their conditional mode."""
    if (conditional := marginal.given(optimum.position)) is None:
        raise no_latent_mode()
    layout, latents = marginal.layout, conditional.mode[None]
    values = marginal.values(optimum.position[None], latents)
    findings = mode.findings_at(marginal.density, optimum._replace(value=conditional.energy))
    if ends.any():
        is_one_sided = layout.mask(lambda part: part.is_bounded_below != part.is_bounded_above)
        exact = marginal.values((optimum.position + UNDERFLOW * ends * is_one_sided)[None], latents)
        values |= {name: exact[name] for name in layout.spans if np.isfinite(exact[name]).all()}
        findings["boundary"] = (
            f"the estimate of {listing(marginal.names_at(ends != 0))} is at the edge of its range: 0 for a scale, "
            '±1 for a correlation. The data allow that, which does not make it true. method="auto" stays inside.'
        )
    # New levels follow the groups' fitted spread, unless some parameter with a level of its own has no such prior.
    context = marginal.context
    labelled = {axis for part in layout.parameters.values() for axis in part.axes}
    has_spread = not context.schema.level_features and not any(
        column.is_group and column.name in labelled for column in context.schema.table_columns
    )
    values = {name: value[None] for name, value in values.items()}
    return mode.point(context, values, marginal.density, findings, doubts, has_spread)
