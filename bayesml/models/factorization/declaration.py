"""From the arguments of a `MatrixFactorization`, and its ratings, to a declared model."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import target_unit
from bayesml.distributions import InverseGamma, Normal
from bayesml.errors import listing
from bayesml.inference.methods import Method, PointMethod
from bayesml.model import Model
from bayesml.models.base import Declaration
from bayesml.models.factorization.evidence import choose_priors
from bayesml.models.factorization.likelihood import Bilinear
from bayesml.models.factorization.priors import LearnedNormal, VectorPart, is_plain, read_priors, vector_parts
from bayesml.models.factorization.sweeps import StandardizedRatings
from bayesml.models.settings import is_auto, read_noise
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import require_room
from bayesml.parameters import Prior

# The prior on a variance has the weight of two ids, each with this share of a typical variance.
VARIANCE_SHARE = 0.2
# The least memory that a fit needs: so many copies of the vectors, and the Gram matrices that are in use at once.
POINT_COPIES, SAMPLER_COPIES, GRAM_MATRICES = 4, 14, 4096


def declare(
    data: Dataset, rank: int, has_biases: bool, prior: Any, noise: Any, method: Method, random_state: Any
) -> Declaration:
    """An "auto" prior is hierarchical, except for a MAP fit, where it is a Normal chosen on held-out ratings."""
    user, item = data.table.names
    columns, parts = (user, item), vector_parts(rank, has_biases)
    n_ids = len(data.axes[user]) + len(data.axes[item])
    copies = POINT_COPIES if isinstance(method, PointMethod) else SAMPLER_COPIES
    n_bytes = np.float32().nbytes * (rank + 2) * (copies * n_ids + GRAM_MATRICES * rank)
    require_room(n_bytes, f"{n_ids:,} users and items at rank {rank}", 'Lower the rank, or use method="map".')
    mean = float(np.average(data.targets, weights=data.weights)) if has_biases else 0.0
    unit = target_unit(data.targets - mean, data.weights, centred=False)

    def entries(given: Mapping[str, Normal], noise: object) -> Prior:
        found: dict[str, object] = {"mean": mean} if has_biases else {}
        for part in parts:
            if part.name in given:
                found[part.name] = dataclasses.replace(given[part.name], per=columns[part.side], shape=part.shape)
            else:
                found |= _hierarchy(part, columns[part.side], unit)
        return found | {"noise": noise}

    given, state = _given_priors(prior, parts), None
    declared = entries(given, read_noise(noise, unit))
    if (priors := read_priors(declared, columns, has_biases)) is None:
        raise ValueError(
            f"The prior for noise must be on one continuous number, as bm.HalfNormal(1) is; got {noise!r}."
        )
    if method.name == "map" and (priors.learned or isinstance(noise, str)):
        rng = np.random.default_rng(read_seed(random_state))
        chosen, error, state = choose_priors(StandardizedRatings(priors, data), rng)
        declared = entries(given | chosen, error if isinstance(noise, str) else priors.noise)
    return Declaration(Model(declared, Bilinear(columns, has_biases)), data, state)


def _given_priors(prior: Any, parts: list[VectorPart]) -> dict[str, Normal]:
    """The priors that the user has not left at "auto", by name."""
    shapes = {part.name: part.shape for part in parts}
    priors = prior if isinstance(prior, Mapping) else dict.fromkeys(shapes, prior)
    if unknown := set(priors) - set(shapes):
        raise ValueError(f"prior names {listing(unknown)}, but the parameters are {listing(shapes)}.")
    given = {name: entry for name, entry in priors.items() if not is_auto(entry, "prior")}
    for name, entry in given.items():
        if not is_plain(entry, Normal, shapes[name]):
            raise ValueError(f'The prior of {name} must be "auto" or a Normal that all ids share; got {entry!r}.')
    return given


def _hierarchy(part: VectorPart, column: Hashable, unit: float) -> Prior:
    """Weak priors on the mean and the variance. At a variance of `typical`, a term is as large as a rating's spread."""
    typical = unit / part.shape[0] ** 0.5 if part.shape else unit**2
    return {
        f"{part.name}_mean": Normal(0.0, typical**0.5, shape=part.shape),
        f"{part.name}_variance": InverseGamma(1.0, VARIANCE_SHARE * typical, shape=part.shape),
        part.name: LearnedNormal(part.name, column, part.shape),
    }
