"""The gates on averages over the tables, and the whole study as Markdown."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from inference.defaults import gates
from inference.defaults.held_out import ONE_LENGTH_SCALE
from inference.defaults.trials import Row

LEAST_TABLES = 5  # an average over fewer is no more than those tables, which have their own gates
AVERAGED = {"coverage": gates.AVERAGE_COVERAGE, ONE_LENGTH_SCALE: (-np.inf, 0)}


def averages(rows: list[Row]) -> Iterator[Row]:
    """For each model, a row of its averages over the tables in random folds."""
    tables = [row for row in rows if row.case.startswith("tables/") and row.case.endswith("/random")]
    for model in dict.fromkeys(row.model for row in tables):
        checks = []
        for gate, limits in AVERAGED.items():
            found = [check for row in tables if row.model == model for check in row.checks if check.gate == gate]
            if len(found) >= LEAST_TABLES:
                checks.append(gates.average(gate, found, *limits))
        if checks:
            yield Row("average/tables", model, checks, {})


def markdown(rows: list[Row]) -> str:
    """A table for each part, with a line for each model and a column for each gate, and then every miss."""
    sections = []
    for part in dict.fromkeys(_part(row) for row in rows):
        chosen = [row for row in rows if _part(row) == part]
        names = list(dict.fromkeys(check.gate for row in chosen for check in row.checks))
        lines = []
        for model, group in itertools.groupby(sorted(chosen, key=lambda row: row.model), lambda row: row.model):
            own = list(group)
            ranges = [_range([c.value for row in own for c in row.checks if c.gate == name]) for name in names]
            lines.append([model, len(own), sum(row.failed for row in own), *ranges])
        sections += [f"### {part.capitalize()}", _table(["model", "cases", "failed", *names], lines)]
    misses = [[row.case, row.model, check] for row in rows for check in row.checks if check.verdict != "pass"]
    misses += [[row.case, row.model, f"FAIL: {row.raised.splitlines()[0]}"] for row in rows if row.raised]
    if misses:
        sections += ["### Misses", _table(["case", "model", "gate"], misses)]
    failed, warned = sum(row.failed for row in rows), sum(bool(row.warned) for row in rows)
    minutes = sum(row.seconds for row in rows) / 60
    return "\n\n".join(
        [*sections, f"Of {len(rows)} rows, {failed} failed and {warned} warned, in {minutes:.0f} CPU-minutes."]
    )


def _part(row: Row) -> str:
    return row.case.partition("/")[0]


def _range(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end(values):.3f}" for end in (np.min, np.max))) if values else ""


def _table(header: list[str], lines: Iterable[list[object]]) -> str:
    head, *body = ("| " + " | ".join(map(str, cells)) + " |" for cells in [header, *lines])
    return "\n".join([head, "|---" * len(header) + "|", *body])
