"""The engine for naive Bayes: count, then apply the prior in closed form."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from bayesml.data.dataset import Dataset, one_column
from bayesml.distributions.families import Family
from bayesml.inference.problem import Problem
from bayesml.models.naive_bayes.likelihood import MEAN, RATE, SHARE, VARIANCE, WORDS, Counts, shares_of
from bayesml.models.naive_bayes.numbers import Gaussians, Rates, read_counts, side_by_side
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.models.naive_bayes.shares import Shares
from bayesml.models.naive_bayes.words import BurstyTally, Words, presence_of, read_documents
from bayesml.numerics.shards import gathered, has_peers, stacked, total
from bayesml.numerics.threads import CORES, in_parallel
from bayesml.parameters import Layout, Parameter, shape_of
from bayesml.posterior import Posterior

BURSTY = "only a word's first occurrence in a document is counted, with a weight that falls as the document grows"


def tally(counts: Counts, data: Dataset, n_classes: int) -> dict[str, Any]:
    """Each family's sufficient statistics. They are kept on the data, for the fit that follows a prior's search."""
    if data.tallies:
        return data.tallies
    assert data.y is not None
    y = Family.CATEGORICAL.require_valid(dataclasses.replace(data, y=one_column(data.y)), n_classes).astype(int)
    weights = np.ones(len(y), int) if data.weights is None else data.weights
    membership = sp.csr_array(sp.csc_array((weights, y, np.arange(len(y) + 1)), shape=(n_classes, len(y))))
    found: dict[str, Any] = {SHARE: Shares(SHARE, np.bincount(y, weights, n_classes))}
    if counts.has_words:
        documents = read_documents(data.X)
        found[WORDS] = (
            _bursty(documents, membership, weights) if counts.is_bursty else Words(WORDS, _sums(membership, documents))
        )
    for column in data.schema.columns or ():
        if column.name in counts.categorical:
            width = len(column.levels or ()) + 1  # the last place collects the skipped cells
            table = np.bincount(
                y * width + np.minimum(data.X.encoded(column.name), width - 1), weights, n_classes * width
            )
            found[shares_of(column.name)] = Shares(
                shares_of(column.name), table.reshape(-1, width)[:, :-1], column.name
            )
    if counts.gaussian:
        found[MEAN] = _gaussians(counts, side_by_side(data.X, counts.gaussian), membership)
    if counts.poisson:
        values = read_counts(data.X, counts.poisson)
        present = np.nan_to_num(values)
        log_factorials = float(weights @ gammaln(present + 1).sum(1))
        found[RATE] = Rates(counts.poisson, membership @ (values == values) * 1.0, membership @ present, log_factorials)
    data.tallies.update({name: _over_shards(part) for name, part in found.items()} if has_peers() else found)
    return data.tallies


def _over_shards(own: Any) -> Any:
    if isinstance(own, Shares):
        return dataclasses.replace(own, counts=total(own.counts.astype(float)))
    if isinstance(own, Rates):
        return Rates(own.columns, *(total(part * 1.0) for part in (own.count, own.events, own.log_factorials)))
    if isinstance(own, BurstyTally):
        by_length = sum(map(Counter, gathered(own.by_length)), Counter())
        return BurstyTally(total(own.presence), total(own.distinct * 1.0), dict(sorted(by_length.items())))
    first, *others = (Gaussians(own.columns, *part) for part in stacked([own.count, own.average, own.squares]))
    return first.pooled(others, np.tile(np.eye(len(own.count)), 1 + len(others)))


def _sums(membership: sp.csr_array, documents: sp.csr_array) -> np.ndarray:
    """Stored word by word, as prediction reads it. A sparse product adds each row once, in the documents' own type."""
    sums = np.empty((documents.shape[1], membership.shape[0])).T

    def fill(classes: np.ndarray) -> None:
        rows = membership[classes]
        rows.indices, rows.indptr = (part.astype(documents.indices.dtype) for part in (rows.indices, rows.indptr))
        sums[classes[0] : classes[-1] + 1] = (rows @ documents).toarray()

    in_parallel(fill, np.array_split(np.arange(len(sums)), min(CORES if documents.nnz > 2**17 else 1, len(sums))))
    return sums


def _bursty(documents: sp.csr_array, membership: sp.csr_array, weights: np.ndarray) -> BurstyTally:
    presence = presence_of(documents)
    distinct = presence.sum(1)
    lengths, which = np.unique(np.ceil(documents @ np.ones(documents.shape[1])), return_inverse=True)
    by_length = dict(zip(lengths.tolist(), np.bincount(which, weights).tolist(), strict=True))
    return BurstyTally(
        _sums(sp.csr_array(membership * np.maximum(distinct, 1) ** -0.5), presence), membership @ distinct, by_length
    )


def _gaussians(counts: Counts, values: np.ndarray, membership: sp.csr_array) -> Gaussians:
    count, average, squares = np.zeros((3, membership.shape[0], values.shape[1]))
    for number in np.flatnonzero(np.diff(membership.indptr)):
        members = slice(*membership.indptr[number : number + 2])
        rows, weights = values[membership.indices[members]], membership.data[members].astype(float)
        present = rows == rows
        origin = np.nan_to_num(np.take_along_axis(rows, present.argmax(0)[None], 0)[0])  # keeps a constant exact
        rows = np.where(present, rows - origin, 0)
        count[number] = weights @ present
        offset = weights @ rows / np.where(count[number] > 0, count[number], 1)
        average[number], squares[number] = origin + offset, weights @ ((rows - offset) * present) ** 2
    return Gaussians(counts.gaussian, count, average, squares)


def merge(earlier: ConjugatePosterior, data: Dataset) -> None:
    """Add an earlier fit's statistics to those of a new batch, whose classes and levels include the earlier ones."""
    assert data.classes is not None
    assert earlier.context.classes is not None
    labels = data.classes.tolist()
    identity = np.eye(len(labels))
    membership = np.hstack([identity, identity[:, [labels.index(label) for label in earlier.context.classes.tolist()]]])
    before = dict(earlier.tallies)
    for old, new in zip(earlier.context.schema.columns or (), data.schema.columns or (), strict=True):
        if (name := shares_of(new.name)) in before and new.levels != old.levels:
            widened = np.zeros((len(before[name].counts), len(new.levels or ())))
            widened[:, new.codes(np.array(old.levels, object))[0]] = before[name].counts
            before[name] = dataclasses.replace(before[name], counts=widened)
    if MEAN in before and MEAN in data.tallies:
        before[MEAN] = before[MEAN].for_columns(data.tallies[MEAN].columns)
    for name, batch in data.tallies.items():
        if name == SHARE:
            data.tallies[name] = Shares(SHARE, membership @ np.append(batch.counts, before[name].counts))
        elif name in before:
            data.tallies[name] = batch.pooled([before[name]], membership)


def _layout(problem: Problem) -> Layout:
    """Read off the prior, since tracing it would take longer than the fit."""
    prior, axes = problem.model.prior, problem.data.axes
    shapes = {
        name: shape_of(prior[VARIANCE if name == MEAN else name], axes)
        for name in prior
        if name not in problem.model.known
    }
    return Layout({name: Parameter(shape, names, shape) for name, (shape, names) in shapes.items()}, axes)


def conditioned(problem: Problem, earlier: ConjugatePosterior | None = None) -> ConjugatePosterior:
    model, counts = problem.model, problem.model.structure
    assert isinstance(counts, Counts)
    method, layout = problem.method.name if problem.method.name in ("mle", "map") else "exact", _layout(problem)
    tallies = tally(counts, problem.data, layout.parameters[SHARE].shape[0])
    if earlier:
        merge(earlier, problem.data)
    families = {name: family.under(model) for name, family in tallies.items()}
    for family in families.values() if method != "exact" else ():
        family.require_mode(method == "map")
    return ConjugatePosterior(
        problem.context(layout), method, families.pop(SHARE), families, tallies, counts.temperature
    )


def fit(problem: Problem) -> Posterior:
    law = conditioned(problem)
    findings: dict[str, Any] = {} if law.temperature is None else {"temperature": law.temperature}
    if isinstance(law.tallies.get(WORDS), BurstyTally):
        return Posterior(law, law.method, findings | {"approximation": BURSTY})
    log_evidence = None if law.is_point else sum(part.log_evidence() for part in (law.labels, *law.families.values()))
    return Posterior(law, law.method, findings, log_evidence)
