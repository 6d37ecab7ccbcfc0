"""The forms that a fit's knowledge of the parameters can take."""

import abc
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from bayesml.data.columns import as_numbers, cells_of
from bayesml.data.dataset import one_column, read_targets
from bayesml.data.outcomes import outcome_columns, side_by_side
from bayesml.data.schema import Schema, Unseen
from bayesml.data.table import Rows
from bayesml.distributions.supports import Shape
from bayesml.model import Model
from bayesml.numerics.memory import Unsaved, require_room
from bayesml.parameters import Layout
from bayesml.posterior.mixture import PredictiveMixture

Arrays = dict[str, np.ndarray]
DRAWS = (4, 1024)  # chains and draws, where draws stand for a closed form
BLOCK = 2**20  # the most numbers, rows by components, that a prediction holds at once
BYTES_PER_DRAW = 24  # of each number drawn: a float64, and two temporary copies


class Tally(NamedTuple):
    """How many rows a fit was given, with those of weight zero, and what they weigh together."""

    rows: int = 0
    weight: float = 0.0
    is_weighted: bool = False  # whether any weight is other than 1

    def plus(self, n_rows: int, sample_weight: Any) -> Tally:
        """The tally after more rows, with a user's weights for them or None."""
        if sample_weight is None:
            return Tally(self.rows + n_rows, self.weight + n_rows, self.is_weighted)
        weights = as_numbers(cells_of(sample_weight), "sample_weight")
        is_weighted = self.is_weighted or bool((weights != 1).any())
        return Tally(self.rows + len(weights), self.weight + float(weights.sum()), is_weighted)


@dataclass(frozen=True, eq=False)
class DataContext:
    """What prediction needs to know about the data of a fit. It holds no training rows."""

    schema: Schema
    classes: np.ndarray | None
    y_row_shape: Shape
    seed: int
    by_row: bool  # whether any rows may be predicted in any order; false where their positions matter

    @property
    def is_ragged(self) -> bool:
        """Whether the columns of `X` may differ in length."""
        return False

    @property
    def labels(self) -> np.ndarray | None:
        """The values of `y` that stand for 0, 1 and so on, if it is not read as numbers."""
        return self.schema.outcome_labels if self.classes is None else self.classes

    def targets_for(self, X: Rows, y: Any, kept: np.ndarray | None = None) -> np.ndarray:
        """A user's `y` for these encoded rows, read as the fit read its own. Only `kept` rows need a known class."""
        if self.schema.outcomes and self.y_row_shape:
            y = side_by_side(outcome_columns(y, self.schema.outcomes))
        targets = read_targets(y, self.labels, kept)
        if not self.y_row_shape:
            targets = one_column(targets)
        if X is not None and self.by_row and len(targets) != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows but y has {len(targets)}.")
        return targets


@dataclass(frozen=True, eq=False)
class Context(DataContext):
    """What prediction needs to know about the data and the model of a fit."""

    model: Model
    layout: Layout
    tally: Tally | None = None  # None where a file does not say
    programs: Unsaved = field(default_factory=Unsaved, init=False, repr=False)  # traces of the model, to reuse

    @property
    def is_ragged(self) -> bool:
        return self.model.rows == "joint"


@dataclass(frozen=True)
class Block:
    """The prediction for some rows. Only the first `count` are real; the others pad it to a size already compiled."""

    mixture: PredictiveMixture
    rows: np.ndarray | slice
    count: int | None


class Predictor(abc.ABC):
    """Anything that gives a predictive distribution for blocks of rows."""

    context: DataContext
    # Where a draw is of the rows themselves, and not of parameters that any rows share: the most that are quick.
    joint_rows: ClassVar[int | None] = None

    if TYPE_CHECKING:  # at run time, a property here would stop a subclass from having it as a dataclass field

        @property
        def is_point(self) -> bool:
            """Whether it holds one value of the parameters, and so says nothing of their uncertainty."""

    def for_mean(self) -> Predictor:
        """A predictor with the same mean, which may spare the work of the error bars."""
        return self

    @abc.abstractmethod
    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        """The predictive distribution, block by block. `n_rows` sizes it for a model that has no `X`."""

    @abc.abstractmethod
    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        """Blocks with one component for each of `count` random parameter values, the same ones in every block."""


class Representation(Predictor):
    """A posterior over named parameters, held as draws, as one point or in closed form."""

    context: Context
    predicts_by_draw = False  # whether the components of `predict` are the `draws`, in their order

    @abc.abstractmethod
    def estimate(self) -> Arrays: ...

    @abc.abstractmethod
    def sd(self) -> Arrays: ...

    @abc.abstractmethod
    def quantile(self, probability: float) -> Arrays: ...

    @abc.abstractmethod
    def draws(self) -> Arrays: ...

    def without_groups(self) -> Representation:
        """The posterior of a typical group, in which the effects of every group are at their prior's centre."""
        raise ValueError("This model has no group effects that groups=False could leave out.")


@dataclass(frozen=True, eq=False)
class ClosedForm(Representation):
    """A posterior that can be drawn from directly. Its draws follow from the seed, so nothing need store them."""

    draw_shape: tuple[int, int] = field(default=DRAWS, kw_only=True)  # their chains and draws

    @abc.abstractmethod
    def sample_parameters(self, count: int, rng: np.random.Generator) -> Arrays:
        """Independent draws of the model's parameters, on a first axis."""

    def draws(self) -> Arrays:
        count = math.prod(self.draw_shape)
        require_room_for_draws(count * self.context.layout.size)
        drawn = self.sample_parameters(count, np.random.default_rng(self.context.seed))
        return {name: values.reshape(self.draw_shape + values.shape[1:]) for name, values in drawn.items()}


def require_room_for_draws(count: int, remedy: str = "Use estimate, sd or summary.") -> None:
    """Refuse to draw `count` numbers in all, if they would not fit in memory."""
    require_room(BYTES_PER_DRAW * count, "Draws of so many parameters", remedy)
