"""New ratings without a refit: each moves one vector, given the draws of everything else."""

from dataclasses import replace

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.models.factorization.equations import Ratings, Systems, VectorPrior
from bayesml.models.factorization.posterior import Factors, Side
from bayesml.parameters import Axes, Layout

RUN = 256  # ratings whose vectors, in every draw, are held at once


def fold_in(factors: Factors, data: Dataset) -> Factors:
    """The factors after these ratings. The schema of `data` is that of the fit, with new ids after the known ones."""
    y = data.targets
    ratings = Ratings.of(data, (y - factors.centre) / factors.unit)
    (users, items), counts = ratings.codes, ratings.counts
    rng = np.random.default_rng([factors.context.seed, factors.seen.nnz, len(y)])
    sides = _with_newcomers(factors, 0, counts[0], rng), _with_newcomers(factors, 1, counts[1], rng)
    factors = replace(factors, sides=sides)
    seen = factors.seen.copy()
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
            sides[number].folded[code] = _moved(factors, number, earlier, part.subset(rows), rng)
    context = replace(factors.context, schema=data.schema, layout=_lengthened(factors.context.layout, data.axes))
    rating_range = float(min(factors.rating_range[0], y.min())), float(max(factors.rating_range[1], y.max()))
    return replace(factors, context=context, seen=seen + ratings.seen(), rating_range=rating_range)


def _with_newcomers(factors: Factors, number: int, count: int, rng: np.random.Generator) -> Side:
    """A copy of one side, lengthened to `count` ids. The new ones start from the prior."""
    side = factors.sides[number]
    new, dtype = range(side.count, count), side.fitted.dtype
    vectors = [side.prior_mean] * len(new) if factors.is_point else side.from_prior(len(new), rng).astype(dtype)
    return replace(side, count=count, folded=side.folded | dict(zip(new, vectors, strict=True)))


def _moved(
    factors: Factors, number: int, earlier: tuple[np.ndarray, np.ndarray], new: Ratings, rng: np.random.Generator
) -> np.ndarray:
    """The vector, in each draw, of the one id of side `number` that has the `new` ratings r of the vectors V.

    By Matheron's rule, if u is a draw given the earlier ratings and e is simulated noise, then a draw given them all is
    u + (G + noise² · prior precision)⁻¹ V'(r + e - Vu). The Gram matrix G is over the old ratings and the new, so it
    needs the codes and the weights of the `earlier` ones, and not their values.
    """
    own, noise = factors.sides[number], factors.noise.reshape(-1, 1) / factors.unit
    vector, weights = own.vectors(new.codes[number][:1])[0].astype(float), new.row_weights
    codes, roots = np.append(new.codes[1 - number], earlier[0]), np.sqrt(np.append(weights, earlier[1]))
    gram, gradient = np.zeros((*vector.shape, vector.shape[1])), np.zeros(vector.shape)
    for start in range(0, len(codes), RUN):
        run = slice(start, start + RUN)
        others = factors.sides[1 - number].vectors(codes[run]).swapaxes(0, 1) * roots[run, None]
        gram += others.mT @ others
        fresh = others[:, : len(new.values[run])]
        residuals = new.values[run] * np.sqrt(weights[run]) - np.matvec(fresh, vector)
        errors = 0 if factors.is_point else noise * rng.standard_normal(residuals.shape)
        gradient += np.vecmat(residuals + errors, fresh)
    change = Systems(gram, gradient, vector, number).exact_step(VectorPrior(vector, own.prior_variance), noise)
    return (vector + change).astype(own.fitted.dtype)


def _lengthened(layout: Layout, axes: Axes) -> Layout:
    """The layout with a row for each new id."""
    axes = {**layout.axes, **axes}
    parameters = {
        name: replace(part, shape=(len(axes[part.axes[0]]), *part.shape[1:])) if part.shape else part
        for name, part in layout.parameters.items()
    }
    return Layout(parameters, axes)
