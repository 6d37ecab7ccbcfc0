"""Parameters known by draws, or by one point, and predictions made by running the declared likelihood on them."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.blanks import plain_rows
from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, take_rows, traceable
from bayesml.distributions import Distribution
from bayesml.model import require_fitting_shape
from bayesml.numerics.internals import IndexCheck
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.padding import padded_blocks
from bayesml.numerics.tracing import Program, refuse_index_error, shapes_from, trace
from bayesml.posterior.blanks import BlankBars
from bayesml.posterior.mixture import mixture_of
from bayesml.posterior.population import at_centre
from bayesml.posterior.representation import BLOCK, DRAWS, Arrays, Block, Context, Representation
from bayesml.posterior.unseen import LevelKeys, make_room, no_prior_for, with_unseen_levels


@dataclass(frozen=True, eq=False)
class Draws(Representation):
    """A posterior known by draws, each as (chain, draw, ...). A point estimate is one chain of one draw."""

    context: Context
    values: Arrays
    is_point: bool = False
    has_prior: bool = True
    blanks: BlankBars | None = None  # for a ready-made model that takes blank numbers
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    def estimate(self) -> Arrays:
        return {name: value.mean((0, 1)) for name, value in self.values.items()}

    def sd(self) -> Arrays:
        return {name: value.std((0, 1)) for name, value in self.values.items()}

    def quantile(self, probability: float) -> Arrays:
        return {name: np.quantile(value, probability, axis=(0, 1)) for name, value in self.values.items()}

    def draws(self) -> Arrays:
        return self.values

    def without_groups(self) -> Draws:
        context, values = at_centre(self.context, self.values)
        return replace(self, context=context, values=values)

    @property
    def _pooled(self) -> Arrays:
        """The draws of all chains, on one first axis."""
        return {name: each.reshape(math.prod(each.shape[:2]), *each.shape[2:]) for name, each in self.values.items()}

    def _chosen(self, count: int, rng: np.random.Generator) -> Arrays:
        """Draws in random order, none repeated until all are used."""
        pooled = self._pooled
        chosen = np.resize(rng.permutation(len(next(iter(pooled.values())))), count)
        return jax.device_put({name: value[chosen] for name, value in pooled.items()})

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        if self.blanks:
            return self.blanks.predict(self, X, lambda rows: self._predict(rows, unseen))
        return self._predict(plain_rows(X), unseen, n_rows)

    def _predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        if self.is_point and unseen:  # the new levels are still uncertain
            return self._blocks(self._chosen(math.prod(DRAWS), np.random.default_rng(0)), X, unseen, self.context.seed)
        if "draws" not in self._cache:
            self._cache["draws"] = jax.device_put(self._pooled)
        return self._blocks(self._cache["draws"], X, unseen, self.context.seed, n_rows)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        def simulate(rows: Rows) -> Iterator[Block]:
            return self._blocks(self._chosen(count, rng), rows, unseen, int(rng.integers(2**32)), n_rows)

        if self.blanks:
            return self.blanks.simulate(self, X, lambda rows: self._predict(rows, unseen), simulate, rng)
        return simulate(plain_rows(X))

    def _blocks(self, draws: Arrays, X: Rows, unseen: Unseen, seed: int, n_rows: int | None = None) -> Iterator[Block]:
        context = self.context
        if unseen and not self.has_prior:
            raise no_prior_for(*next(iter(unseen.items())))
        if X is None or not context.by_row:
            likelihoods = self._likelihoods(draws, X, unseen, seed)
            shape = shapes_from(_first, likelihoods).value_shape
            if len(shape) <= len(context.y_row_shape) or shape[0] == 1:
                shape = ((n_rows or 1) if X is None else X.shape[0], *context.y_row_shape)
            if X is not None and context.model.rows == "independent" and shape[0] != X.shape[0]:
                raise ValueError(
                    f"X has {X.shape[0]} rows, but the likelihood gives {shape[0]}. It must take what differs between "
                    "rows from X, not from an array that it has captured."
                )
            yield Block(mixture_of(likelihoods, shape), slice(None), None)
            return
        width = math.prod(context.y_row_shape) * (1 if context.classes is None else len(context.classes))
        width *= 1 + (X.nnz // X.shape[0] if isinstance(X, sp.sparray | sp.spmatrix) else 0)
        for count, rows in padded_blocks(X.shape[0], BLOCK // (width * len(next(iter(draws.values()))))):
            likelihoods = self._likelihoods(draws, take_rows(X, rows), unseen, seed, rows)
            yield Block(mixture_of(likelihoods, (len(rows), *context.y_row_shape)), rows, count)

    def _likelihoods(
        self, draws: Arrays, X: Rows, unseen: Unseen, seed: int, rows: np.ndarray | None = None
    ) -> Distribution:
        """The likelihood of these rows under each draw, stacked on a first axis."""
        X, level_keys = make_room(self.context, X, unseen, seed)
        arguments = traceable(X), level_keys
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        if signature not in self._cache:

            def likelihood(values: Arrays, number: jax.Array, X: Any, level_keys: LevelKeys) -> Distribution:
                lengthened = with_unseen_levels(self.context, values, level_keys, number)
                distribution = self.context.model.observe(lengthened, X)
                if rows is not None:
                    require_fitting_shape(distribution, (len(rows), *self.context.y_row_shape))
                return distribution

            one_draw = {name: jax.ShapeDtypeStruct(value.shape[1:], value.dtype) for name, value in draws.items()}
            self._cache[signature] = trace(likelihood, one_draw, np.uint32(0), *arguments)
        error, faults, likelihoods = _for_each_draw(self._cache[signature], draws, *arguments)
        refuse_index_error(error)
        for fault, is_broken in faults.items():
            if (places := np.argwhere(np.atleast_1d(is_broken))).size:
                row = places[0, 0] if rows is None else rows[places[0, 0]]
                raise ValueError(f"The likelihood is not defined for row {row}: {fault}.")
        return likelihoods


_first = functools.partial(jax.tree.map, lambda leaf: leaf[0])


@jax.jit
def _for_each_draw(likelihood: Program, draws: Arrays, *arguments: Any) -> tuple[IndexCheck, Arrays, Distribution]:
    """Any index out of range, where each requirement on an argument is broken, and the likelihoods."""
    numbers = jnp.arange(len(next(iter(draws.values()))), dtype=jnp.uint32)
    stacked = likelihood.for_each((draws, numbers), *arguments)
    faults = {fault: is_broken.any(0) for fault, is_broken in stacked.faults().items()}
    return likelihood.index_error(_first(draws), numbers[0], *arguments), faults, stacked
