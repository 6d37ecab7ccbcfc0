"""The online rule, and the three ways to turn its history into a prediction."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import ArrayLike


def walk(
    place: tuple[ArrayLike, ArrayLike, ArrayLike],
    totals: ArrayLike,
    score: Callable[[ArrayLike, ArrayLike], ArrayLike],
    add: Callable[[ArrayLike, ArrayLike, ArrayLike], ArrayLike],
) -> tuple[ArrayLike, ArrayLike]:
    """Take `count` rows in order. On a mistake, which a score of 0 is, add the row times its sign.

    `totals` are the weights, and the same sum with each term multiplied by its step's number. `signs` are (rows,
    classes). Returns the new totals, and the signs that were added.
    """
    signs, count, first_step = place

    def step(row: ArrayLike, carry: tuple[ArrayLike, ArrayLike]) -> tuple[ArrayLike, ArrayLike]:
        totals, moves = carry
        move = jnp.where(signs[row] * score(totals, row) > 0, 0, signs[row])

        def update() -> tuple[ArrayLike, ArrayLike]:
            amounts = jnp.stack([move * 1.0, move * (first_step + row)])
            return add(totals, row, amounts), jax.lax.dynamic_update_index_in_dim(moves, move, row, 0)

        return jax.lax.cond(move.any(), update, lambda: carry)

    return jax.lax.fori_loop(np.uint32(0), count, step, (totals, jnp.zeros_like(signs)))


def combined(totals: np.ndarray, steps: int, how: str) -> np.ndarray:
    """The last weights, or their average over all steps, in which each update counts for the steps that it lasted."""
    return totals[0] - totals[1] / steps if how == "averaged" else totals[0]


class Log(NamedTuple):
    """Each mistake's step, its place among the stored rows, and the sign that it added for each class."""

    steps: np.ndarray
    places: np.ndarray
    moves: np.ndarray

    def votes(self, similarities: np.ndarray, steps: int) -> np.ndarray:
        """Each weight vector votes with its sign, once for each step that it lasted (Freund and Schapire)."""
        shares = np.zeros((len(similarities), self.moves.shape[1]))
        for number, moves in enumerate(self.moves.T):
            own = np.flatnonzero(moves)
            scores = np.cumsum(similarities[:, self.places[own]] * moves[own], axis=1)
            shares[:, number] = np.sign(scores) @ np.diff(self.steps[own], append=steps) / steps
        return shares


class Ledger:
    """The mistakes of one call. A row is stored once, however often it is mistaken."""

    def __init__(self, earlier: Log, n_stored: int, n_rows: int) -> None:
        self._parts, self.n_stored, self._places = [earlier], n_stored, np.full(n_rows, -1)
        self.new_rows: list[int] = []

    def record(self, rows: np.ndarray, first_step: int, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where in the block the mistakes were, and their places among the stored rows."""
        wrong = np.flatnonzero(moves.any(1))
        new = rows[wrong][self._places[rows[wrong]] < 0]
        self._places[new] = self.n_stored + np.arange(len(new))
        self.n_stored += len(new)
        self.new_rows += new.tolist()
        self._parts.append(Log(first_step + wrong, self._places[rows[wrong]], moves[wrong]))
        return wrong, self._parts[-1].places

    @property
    def log(self) -> Log:
        return Log(*map(np.concatenate, zip(*self._parts, strict=True)))
