"""The intake of a sharded fit: shards that differ in their types and levels come to be read in one way."""

from dataclasses import replace

import numpy as np

from bayesml.data.columns import Column, blanks_among, holds_numbers
from bayesml.data.schema import Schema, Source
from bayesml.errors import listing
from bayesml.numerics.shards import gathered


def pooled_source(source: Source) -> Source:
    """This shard, with its columns in the first process's order. One that holds levels in any shard does in all."""
    cells = source.cells or {}
    empty = {name for name, values in cells.items() if values.dtype == object and blanks_among(values).all()}
    text = {name for name, values in cells.items() if name not in empty and not holds_numbers(values)}
    own = list(cells), getattr(source.matrix, "shape", ())[1:], list(text), list(source.categorical)
    names, shapes, texts, categoricals = zip(*gathered(own), strict=True)
    if odd := [name for some in names for name in some if not all(name in others for others in names)]:
        raise ValueError(f"Every process must pass the same columns, but some lack {listing(dict.fromkeys(odd))}.")
    if len(set(shapes)) > 1:
        raise ValueError(f"Every process must pass the same columns, but their rows have shapes {listing(shapes)}.")
    if source.cells is None:
        return source
    levels = (set().union(*texts) - text).union(*categoricals)
    cells = {name: np.full(cells[name].shape, np.nan) if name in empty - levels else cells[name] for name in names[0]}
    return source._replace(cells=cells, categorical=levels)


def pooled_schema(schema: Schema) -> Schema:
    """The schema with the levels of all the shards."""
    columns = list(schema.table_columns)
    for others in gathered([column.levels for column in columns]):
        for place, (column, levels) in enumerate(zip(columns, others, strict=True)):
            if (levels is None) != (column.levels is None):
                raise ValueError(f"Column {column.name!r} has another type in another process. Use one type in all.")
            if type(column) is Column and levels:
                columns[place] = column.joined(levels)
    return schema if schema.columns is None else replace(schema, columns=tuple(columns))
