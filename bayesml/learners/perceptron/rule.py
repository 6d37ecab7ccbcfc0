"""The perceptron's rule (Rosenblatt 1958), and its averaged and voted predictions (Freund and Schapire 1999).

At step t, a row x with sign y is a mistake if y w·x ≤ 0, and then w ← w + y x and u ← u + t y x. After T steps, the
average of the weights over all steps is w - u / T, so averaging costs nothing on the steps that make no mistake.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.padding import aligned

Pair = tuple[jax.Array, jax.Array]
RowBlock = tuple[jax.Array, jax.Array, jax.Array]  # the result of `row_block`, inside a compiled function


def row_block(signs: np.ndarray, size: int, first_step: int) -> tuple[np.ndarray, np.uint32, float]:
    """Some rows' signs as (rows, classes) padded to `size`, how many rows are real, and the step of the first."""
    return aligned(signs, size, np.int8), np.uint32(len(signs)), float(first_step)


def perceptron_pass[Totals](
    block: RowBlock,
    totals: Totals,
    score: Callable[[Totals, jax.Array], jax.Array],
    add: Callable[[Totals, jax.Array, jax.Array], Totals],
) -> tuple[Totals, jax.Array]:
    """The totals after a block of rows is taken in order, and the sign with which each row was added, or else 0.

    `score(totals, row)` gives w·x for each class. `add(totals, row, amounts)` adds the row to w and to u, in amounts
    of shape (2, classes).
    """
    signs, count, first_step = block

    def step(row: jax.Array, carry: tuple[Totals, jax.Array]) -> tuple[Totals, jax.Array]:
        totals, moves = carry
        move = jnp.where(signs[row] * score(totals, row) > 0, 0, signs[row])

        def update() -> tuple[Totals, jax.Array]:
            amounts = jnp.stack([move * 1.0, move * (first_step + row)])
            return add(totals, row, amounts), jax.lax.dynamic_update_index_in_dim(moves, move, row, 0)

        return jax.lax.cond(move.any(), update, lambda: carry)

    return jax.lax.fori_loop(np.uint32(0), count, step, (totals, jnp.zeros_like(signs)))


class MistakeLog(NamedTuple):
    """Each mistake's step, its place among the stored rows, and the sign that it added for each class."""

    steps: np.ndarray
    places: np.ndarray
    moves: np.ndarray

    def votes(self, similarities: np.ndarray, steps: int) -> np.ndarray:
        """The vote from -1 to 1 for rows with these similarities to the stored ones, as (rows, classes).

        Each weight vector votes with its sign, once for each step that it lasted.
        """
        shares = np.zeros((len(similarities), self.moves.shape[1]))
        for number, moves in enumerate(self.moves.T):
            own = np.flatnonzero(moves)
            scores = np.cumsum(similarities[:, self.places[own]] * moves[own], axis=1)
            shares[:, number] = np.sign(scores) @ np.diff(self.steps[own], append=steps) / steps
        return shares


class MistakeRecorder:
    """The mistakes of one call. A row is stored once, however often it is mistaken."""

    def __init__(self, earlier: MistakeLog, n_stored: int, n_rows: int) -> None:
        self._parts, self.n_stored, self._places = [earlier], n_stored, np.full(n_rows, -1)
        self.new_rows: list[int] = []

    def record(self, rows: np.ndarray, first_step: int, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Note a block's mistakes, and return where in the block they were and their places among the stored rows."""
        wrong = np.flatnonzero(moves.any(1))
        mistaken = rows[wrong]
        is_new = self._places[mistaken] < 0
        new = mistaken[is_new]
        self._places[new] = self.n_stored + np.arange(len(new))
        self.n_stored += len(new)
        self.new_rows += new.tolist()
        self._parts.append(MistakeLog(first_step + wrong, self._places[rows[wrong]], moves[wrong]))
        return wrong, self._parts[-1].places

    @property
    def log(self) -> MistakeLog:
        """The earlier mistakes, followed by those of this call."""
        return MistakeLog(*map(np.concatenate, zip(*self._parts, strict=True)))
