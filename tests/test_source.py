"""What keeps the source readable, beyond what the linters check."""

import ast
import collections
import graphlib
from pathlib import Path

import bayesml

PACKAGE = Path(bayesml.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in PACKAGE.rglob("*.py")
}


def test_no_two_classes_share_a_name():
    classes = (node for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = collections.Counter(node.name.lstrip("_") for node in classes)
    assert {name for name, count in counts.items() if count > 1} == {"Laplace"}  # a distribution, and a method


def test_imports_have_no_circles():
    """Imports inside functions count too."""

    def imported(node):
        return {name if (name := f"{node.module}.{alias.name}") in MODULES else node.module for alias in node.names}

    graph = {
        name: set().union(*(imported(node) for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)))
        for name, tree in MODULES.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("bayesml.model") < order.index("bayesml.inference.fit") < order.index("bayesml.models")
