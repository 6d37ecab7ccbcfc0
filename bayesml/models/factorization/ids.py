"""Reading the ids of users and items."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesml.data.columns import BLANK, Column, levels_in
from bayesml.data.schema import Schema, Source
from bayesml.errors import listing


@dataclass(frozen=True)
class IdColumn(Column):
    """A column of users or of items. To meet new ones is normal, so in prediction "7" is merely not 7."""

    def _refuse_retyped(self, unseen: Sequence[Hashable]) -> None:
        pass


def id_schema(source: Source, rows: np.ndarray | None) -> Schema:
    """The schema of two columns of ids, with the levels that occur in `rows`."""
    source = source.by_column()
    cells = source.cells or {}
    if len(cells) != 2 or any(column.ndim != 1 for column in cells.values()):
        raise ValueError(f"X must have two columns, the user and then the item; it has {listing(cells) or 'none'}.")
    columns = [
        IdColumn(name, levels_in(ids if rows is None else ids[rows]), is_group=True) for name, ids in cells.items()
    ]
    for column in columns:
        if BLANK in (column.levels or ()):
            row = np.argmax(IdColumn(column.name, (BLANK,)).codes(cells[column.name])[0] == 0)
            raise ValueError(f"Column {column.name!r} is blank in row {row}. Drop the ratings that have no id.")
    return Schema(tuple(columns), is_positional=source.positional)
