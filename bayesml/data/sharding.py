"""The intake of a sharded fit: shards that differ in their types and levels come to be read in one way."""

from dataclasses import replace

import numpy as np

from bayesml.data.columns import Column, blanks_among, cells_of, holds_numbers, level_of
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.errors import listing
from bayesml.numerics.shards import gathered


def pooled_source(source: Source) -> Source:
    """This shard, with its columns in the first process's order. One that holds levels in any shard does in all."""
    cells = source.cells or {}
    empty = {name for name, values in cells.items() if values.dtype == object and blanks_among(values).all()}
    text = {name for name, values in cells.items() if name not in empty and not holds_numbers(values)}
    declared = {name: list(map(level_of, cells_of(found))) for name, found in source.categorical.items()}
    own = list(cells), getattr(source.matrix, "shape", ())[1:], list(text), declared
    names, shapes, texts, categoricals = zip(*gathered(own), strict=True)
    if odd := [name for some in names for name in some if not all(name in others for others in names)]:
        raise ValueError(f"Every process must pass the same columns, but some lack {listing(dict.fromkeys(odd))}.")
    if len(set(shapes)) > 1:
        raise ValueError(f"Every process must pass the same columns, but their rows have shapes {listing(shapes)}.")
    if source.cells is None:
        return source
    levels = (set().union(*texts) - text).union(*categoricals)
    cells = {name: np.full(cells[name].shape, np.nan) if name in empty - levels else cells[name] for name in names[0]}
    agreed = {name for name in declared if all(others.get(name) == declared[name] for others in categoricals)}
    return source._replace(cells=cells, categorical={name: declared[name] if name in agreed else () for name in levels})


def pooled_schema(schema: Schema, source: Source) -> Schema:
    """The schema with the levels and the columns of dates of all the shards."""
    columns, times = list(schema.table_columns), set()
    is_plain = [schema.categories_in(source, column.name) is None for column in columns]
    for others, their_times, are_plain in gathered(([column.levels for column in columns], schema.times, is_plain)):
        times |= set(their_times or ())
        for place, (column, levels) in enumerate(zip(columns, others, strict=True)):
            if (levels is None) != (column.levels is None):
                raise ValueError(f"Column {column.name!r} has another type in another process. Use one type in all.")
            if type(column) is Column and levels:
                if is_plain[place] or are_plain[place]:
                    column.require_new(levels)
                columns[place] = column.joined(levels, source.categorical.get(column.name, ()))
    if schema.columns is None:
        return schema
    pooled_times = None if schema.times is None else tuple(column.name for column in columns if column.name in times)
    return replace(schema, columns=tuple(columns), times=pooled_times)
