"""The errors and warnings that users see."""

import numbers
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax

LEVELS_HINT = (
    " A text or categorical column can be compared with a level by ==. To index by it, declare a prior per= it."
)

_collected: ContextVar[list[str] | None] = ContextVar("collected doubts", default=None)


class NoEstimateError(ValueError):
    """The estimate that was asked for does not exist, or is not unique."""


class ConvergenceWarning(UserWarning):
    """An answer was computed but is not to be trusted. The message gives the remedy."""


@contextmanager
def collected_doubts() -> Iterator[list[str]]:
    """A list that takes this thread's convergence warnings in place of the user. No filter is changed."""
    with _collected.set(messages := list[str]()):
        yield messages


def warn_at_caller(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the line that called the library."""
    if category is ConvergenceWarning and (collected := _collected.get()) is not None:
        collected.append(message)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("bayesml."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require_count(name: str, value: object, least: int = 1, most: float = float("inf")) -> int:
    """`value` as an int, refused unless it is a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number, {limits}; got {value!r}.")
    return int(value)


def listing(items: Iterable[object], limit: int = 6) -> str:
    """The first few items, quoted for a message."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Restate what goes wrong while a user's function is traced, in the user's terms."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"{culprit} needs the concrete value of a parameter or column, but it is compiled before any value is "
            "known. Use jax.numpy in place of numpy and math, and jnp.where in place of `if` and boolean masks."
        ) from error
    except (TypeError, IndexError, ValueError) as error:
        hint = LEVELS_HINT if "Levels" in str(error) else ""
        raise ValueError(f"{culprit} failed: {error}{hint}") from error
