"""New ratings without a refit: each moves one vector, given the draws of everything else."""

import dataclasses
from collections.abc import Hashable

import numpy as np

from bayesml.data.dataset import Dataset, one_column
from bayesml.models.factorization.equations import Ratings
from bayesml.models.factorization.posterior import Factors
from bayesml.models.factorization.side import Side
from bayesml.models.factorization.solvers import Prior, exact_step
from bayesml.parameters import Layout


def fold_in(law: Factors, data: Dataset) -> Factors:
    """The schema of `data` is the law's, with any new ids after the known ones."""
    assert data.y is not None
    y, (users, items) = one_column(data.y), data.X.arrays
    counts = len(data.axes[law.structure.columns[0]]), len(data.axes[law.structure.columns[1]])
    ratings = Ratings((users, items), counts, (y - law.centre) / law.unit, data.weights)
    rng = np.random.default_rng([law.context.seed, law.seen.nnz, len(y)])
    sides = [_with_newcomers(side, count, law.is_point, rng) for side, count in zip(law.sides, counts, strict=True)]
    seen = law.seen.copy()
    seen.resize(counts)
    to_item = items >= len(sides[1].fitted)
    if to_item.any():
        to_item &= np.bincount(seen.indices, minlength=counts[1])[items] <= np.diff(seen.indptr)[users]
    for number, part in enumerate((ratings.subset(~to_item), ratings.subset(to_item))):
        order = np.argsort(part.codes[number], kind="stable")
        codes, starts = np.unique(part.codes[number][order], return_index=True)
        before = seen[:, codes].T.tocsr() if number and len(codes) else seen[codes]
        for place, (code, rows) in enumerate(zip(codes.tolist(), np.split(order, starts[1:]), strict=False)):
            old = slice(*before.indptr[place : place + 2])
            earlier = before.indices[old], before.data[old]
            sides[number].folded[code] = _moved(law, sides, number, code, earlier, part.subset(rows), rng)
    context = dataclasses.replace(law.context, schema=data.schema, layout=_lengthened(law.context.layout, data.axes))
    rating_range = float(min(law.rating_range[0], y.min())), float(max(law.rating_range[1], y.max()))
    return dataclasses.replace(
        law, context=context, sides=(sides[0], sides[1]), seen=seen + ratings.seen(), rating_range=rating_range
    )


def _with_newcomers(side: Side, count: int, is_point: bool, rng: np.random.Generator) -> Side:
    new = range(side.count, count)
    vectors = [side.prior_mean] * len(new) if is_point else side.from_prior(len(new), rng).astype(side.fitted.dtype)
    return dataclasses.replace(side, count=count, folded=side.folded | dict(zip(new, vectors, strict=True)))


def _moved(
    law: Factors,
    sides: list[Side],
    number: int,
    code: int,
    earlier: tuple[np.ndarray, np.ndarray],
    new: Ratings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Matheron's rule: a draw given the earlier ratings, regressed on noisy new ones, is a draw given them all.

    It needs to know which ratings came earlier, and not their values.
    """
    own, noise = sides[number], law.noise.reshape(-1, 1) / law.unit
    vector = own.vectors(np.array([code]))[0].astype(float)
    weights = new.row_weights
    codes, roots = np.append(new.codes[1 - number], earlier[0]), np.sqrt(np.append(weights, earlier[1]))
    gram, gradient = np.zeros((*vector.shape, vector.shape[1])), np.zeros(vector.shape)
    for start in range(0, len(codes), 256):
        run = slice(start, start + 256)
        others = sides[1 - number].vectors(codes[run]).swapaxes(0, 1) * roots[run, None]
        gram += others.mT @ others
        fresh = others[:, : len(new.values[run])]
        residuals = new.values[run] * np.sqrt(weights[run]) - np.matvec(fresh, vector)
        gradient += np.vecmat(residuals + (0 if law.is_point else noise * rng.standard_normal(residuals.shape)), fresh)
    change = exact_step(gram, gradient, vector, Prior(vector, own.prior_variance), noise)
    return (vector + change).astype(own.fitted.dtype)


def _lengthened(layout: Layout, axes: dict[Hashable, list[object]]) -> Layout:
    axes = {**layout.axes, **axes}
    parameters = {
        name: dataclasses.replace(part, shape=(len(axes[part.axes[0]]), *part.shape[1:])) if part.shape else part
        for name, part in layout.parameters.items()
    }
    return Layout(parameters, axes)
