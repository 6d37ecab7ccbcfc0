"""The tables of docs/benchmarks.md. Each is the first under its heading, and the prose around it is left alone."""

import re
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"


def _find(heading):
    return re.search(rf"^#+ {re.escape(heading)}\n(?:(?!\|).*\n)*((?:\|.*\n)+)", PAGE.read_text(), re.MULTILINE)


def read_table(heading):
    """The rows, each as a dict."""
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in _find(heading)[1].splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


def markdown(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def write_table(heading, rows):
    found = _find(heading)
    PAGE.write_text(found.string[: found.start(1)] + markdown(rows) + found.string[found.end(1) :])
