"""Every Python block in the docs, every docstring example and every example script runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesml

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {"__name__": "__main__"})


def write_posts(path):
    rng = np.random.default_rng(0)
    topics, labels = rng.dirichlet(np.full(300, 0.3), 3), rng.integers(3, size=300)
    texts = [" ".join(f"word{number}" for number in rng.choice(300, 15, p=topics[label])) for label in labels]
    pd.DataFrame({"text": texts, "label": labels}).to_json(path, orient="records", lines=True)


def write_ratings(path):
    rng = np.random.default_rng(0)
    users, items = rng.integers(60, size=1500), rng.integers(40, size=1500)
    stars = np.clip(np.round(3 + rng.normal(size=60)[users] * rng.normal(size=40)[items] + rng.normal(size=1500)), 1, 5)
    Path(path).write_text("".join(f"{u}::{i}::{r:.0f}::0\n" for u, i, r in zip(users, items, stars, strict=True)))


INPUTS = {"newsgroups": write_posts, "movielens": write_ratings}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name, "input"])
    if script.stem in INPUTS:
        INPUTS[script.stem]("input")
    runpy.run_path(str(script), run_name="__main__")
    assert (tmp_path / f"{script.stem}.png").stat().st_size > 10_000


def test_docstrings():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(bayesml.__path__, "bayesml.")]
    failed, attempted = map(sum, zip(*map(doctest.testmod, modules), strict=True))
    assert attempted > 10
    assert not failed
