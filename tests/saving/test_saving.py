import collections
import dataclasses
import datetime
import decimal
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import uuid
import zipfile

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import saved_models
from estimators import data_for, outputs
from saved_models import CASES, FOLDER
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import bayesml as bm
from bayesml.saving.archive import VERSION
from bayesml.saving.records import NAMES, RECORDS, Record

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bayesml"


@pytest.fixture
def saved(path):
    bm.save(bm.LinearRegression().fit([[0], [1], [2]], [0, 1, 3]), path)
    return path.read_bytes()


def test_every_estimator_is_kept_on_file():
    estimators = {kind for kind in map(vars(bm).get, bm.__all__) if hasattr(kind, "get_params")}
    assert estimators == set(map(type, CASES.values()))
    assert {file.stem for file in FOLDER.glob(f"format-{VERSION}/*.bayesml")} == set(CASES)


@pytest.mark.parametrize("folder", sorted(FOLDER.glob("format-*")), ids=lambda folder: folder.name)
def test_files_of_every_format_predict_as_they_did(folder):
    saved_models.check(folder)


@pytest.mark.parametrize("expected", sorted(FOLDER.glob("continued/*/*.txt")), ids=lambda path: path.stem)
def test_a_stream_goes_on_from_an_old_file_as_it_did_in_that_release(expected):
    name = expected.stem
    fitted = saved_models.load(name, FOLDER / expected.parent.name / f"{name}.bayesml")
    fitted.partial_fit(*saved_models.later_batch(name))
    # A calibration is learned afresh by today's method, so there the file holds the parameters beneath it.
    is_calibrated = "temperature" in getattr(getattr(fitted, "posterior_", None), "diagnostics", {})
    found = saved_models.parameters(fitted) if is_calibrated else saved_models.predictions(name, fitted)
    np.testing.assert_allclose(found, np.loadtxt(expected), rtol=1e-5)


@pytest.mark.parametrize("name", sorted(file.stem for file in FOLDER.glob("format-1/*.bayesml")))
def test_an_old_file_opens_whole(name, path):
    """Nothing is lost by saving it again, and its summary and its model still work."""
    old = saved_models.load(name, FOLDER / "format-1" / f"{name}.bayesml")
    bm.save(old, path)
    again = saved_models.load(name, path)
    assert str(again) == str(old)
    np.testing.assert_allclose(
        saved_models.predictions(name, again), np.loadtxt(FOLDER / "format-1" / f"{name}.txt"), 1e-6
    )
    if posterior := getattr(again, "posterior_", None):
        assert np.isfinite(posterior.summary().iloc[:, 0]).all()
        assert posterior.method != "exact" or "approximation" not in posterior.diagnostics


def test_old_files_know_their_code_although_its_densities_at_invalid_inputs_have_changed():
    def rate(p, X):
        return jnp.exp(p["a"] + p["b"] * X["x"])

    prior, folder = {"a": bm.Normal(0, 1), "b": bm.Normal(0, 1), "s": bm.HalfNormal(2)}, FOLDER / "probed/format-1"
    exposed = bm.Model(prior, lambda p, X: bm.NegativeBinomial(X["e"] * rate(p, X), p["s"]))
    truncated = bm.Model(prior, lambda p, X: bm.Truncated(bm.Poisson(rate(p, X) * p["s"]), X["lo"]))
    assert bm.load(folder / "exposure.bayesml", model=exposed).method == "map"
    assert bm.load(folder / "truncated.bayesml", model=truncated).method == "map"
    with pytest.raises(ValueError, match="differs in the likelihood"):
        bm.load(folder / "exposure.bayesml", model=bm.Model(prior, lambda p, X: bm.Poisson(X["e"] * rate(p, X))))


def test_the_format_lists_every_attribute():
    """A new or renamed attribute must be given its place in the format. Only what ends with a fit is left out."""
    left_out = {"linear.State": {"start", "noise", "is_batch", "cavities"}}
    for name, record in RECORDS.items():
        if record.fields:
            kind = record.kind
            has_fields = dataclasses.is_dataclass(kind)
            names = (
                {field.name for field in dataclasses.fields(kind) if field.init}
                if has_fields
                else set(getattr(kind, "_fields", None) or kind.__members__)
            )
            assert names - {"_cache"} - left_out.get(name, set()) == set(record.attributes.values()), name


def test_a_file_does_not_depend_on_the_names_in_the_code(monkeypatch):
    renamed = collections.namedtuple("Renamed", "total centre spread")
    monkeypatch.setitem(RECORDS, "linear.Moments", Record(renamed, "weight=total mean=centre variance=spread"))
    monkeypatch.setitem(NAMES, renamed, "linear.Moments")
    target = bm.load(FOLDER / f"format-{VERSION}" / "LinearRegression.bayesml").posterior_.state.target
    assert type(target) is renamed
    assert target.total == 30


def test_a_saved_model_predicts_the_same_in_a_new_process(tmp_path):
    saved_models.write(tmp_path, CASES)
    code = f"import pathlib, saved_models; saved_models.check(pathlib.Path({str(tmp_path)!r}))"
    search = os.pathsep.join([str(FOLDER.parent), str(FOLDER.parent.parent)])
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": search})


@pytest.mark.parametrize("name", [name for name in CASES if hasattr(CASES[name], "partial_fit") and name[0].isupper()])
def test_a_stream_goes_on_from_a_file(name, path):
    (X, y), (later_X, later_y) = data_for(CASES[name]), data_for(CASES[name], seed=1)
    fitted = clone(CASES[name]).fit(X, y)
    bm.save(fitted, path)
    loaded = bm.load(path)
    assert str(loaded) == str(fitted)
    np.testing.assert_array_equal(*(outputs(model.partial_fit(later_X, later_y), X) for model in (loaded, fitted)))


@pytest.mark.parametrize(
    "levels",
    [
        [2**70, -1.5, float("inf")],
        [uuid.UUID(int=1), uuid.UUID(int=2), b"\xff"],
        [decimal.Decimal("1.10"), datetime.time(9), "é <b>"],
        list(pd.interval_range(0, 3)),
        [("a", 1), ("a", 2), "text"],
    ],
)
def test_any_level_and_name_comes_back(levels, path):
    X = {("level", 0): pd.Categorical.from_codes([0, 1, 2] * 5, pd.Index(np.fromiter(levels, object), object))}
    fitted = bm.LinearRegression(random_state=np.random.default_rng(0)).fit(X, [0.0, 1.0, 5.0] * 4 + [0.1, 1.1, 5.1])
    bm.save(fitted, path)
    np.testing.assert_array_equal(bm.load(path).predict(X), fitted.predict(X))


def line(scale=1.0, power=1, noise=bm.Normal, name="w"):
    return bm.Model({name: bm.Normal(0, scale)}, lambda p, X: noise(p[name] * X["x"] ** power, 1.0))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (None, "Pass it again"),
        (line(scale=2), "prior of 'w'"),
        (line(power=2), "the likelihood"),
        (line(noise=bm.Laplace), "the likelihood"),
        (line(name="v"), "'w'"),
        (np.sin, "That holds a function"),
    ],
)
def test_other_code_is_refused(other, message, path):
    posterior = bm.fit(line(), {"x": [1.0, 2.0]}, [1.0, 3.0], "map")
    bm.save(posterior, path)
    assert bm.load(path, model=line()).estimate == posterior.estimate
    with pytest.raises(ValueError, match=message):
        bm.load(path, model=other)


def test_another_kernel_or_loss_is_refused():
    files = FOLDER / f"format-{VERSION}"
    with pytest.raises(ValueError, match="differs in the kernel"):
        bm.load(files / "own-kernel.bayesml", model=saved_models.Bump(2.0) + (lambda u, v: u[1] * v[1]))
    with pytest.raises(ValueError, match="differs in the likelihood"):
        bm.load(files / "own-loss.bayesml", model=lambda f: bm.StudentT(5, f, 0.5))


def with_manifest(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | change)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_bad_files_are_refused_by_name(path, saved):
    flipped = bytearray(saved)
    flipped[saved.index(b"\x93NUMPY") + 130] ^= 1
    contents = {saved[:size]: "truncated" for size in (100, len(saved) // 2, len(saved) - 5)}
    for content, reason in (contents | {bytes(flipped): "damaged", pickle.dumps([1]): "not a", b"": "not a"}).items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"model.bayesml' is .*{reason}"):
            bm.load(path)
    changes = {"newer": {"version": VERSION + 1}, "not a": {"format": "x"}, "damaged": {"fitted": {"os.getcwd": {}}}}
    for reason, change in changes.items():
        path.write_bytes(saved)
        with_manifest(path, change)
        with pytest.raises(ValueError, match=f"model.bayesml' .*{reason}"):
            bm.load(path)


def test_any_damaged_byte_is_refused_or_harmless(path, rng):
    X = rng.normal(size=(50, 40))  # so that an array outlasts one read of the archive
    bm.save(fitted := bm.LinearRegression().fit(X, X[:, 0]), path)
    whole, refused = path.read_bytes(), 0
    headers = [found.start() + step for found in re.finditer(rb"PK|<f8|'shape", whole) for step in range(1, 12)]
    for place in rng.choice([*headers, *range(0, len(whole), 400)], 300):
        damaged = bytearray(whole)
        damaged[place] ^= rng.choice([1, 8, 12, 14, 93, 255])  # a method of 12, 14 or 93 names another decompressor
        path.write_bytes(damaged)
        try:
            np.testing.assert_array_equal(bm.load(path).predictive(X).sd, fitted.predictive(X).sd)
        except ValueError:
            refused += 1
    assert refused > 150
    path.write_bytes(whole.replace(b"<f8", b"<f4"))
    with pytest.raises(ValueError, match="damaged"):
        bm.load(path)


def test_a_failed_save_leaves_the_file(path, saved, monkeypatch):
    fitted = bm.load(path)
    with pytest.raises(NotFittedError):
        bm.save(bm.LinearRegression(), path)
    with pytest.raises(ValueError, match="got a Pipeline"):
        bm.save(make_pipeline(fitted), path)
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="descriptor"):
        bm.save(fitted, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == saved


def test_a_killed_save_leaves_the_file(path, saved):
    code = f"""
import os, signal, numpy as np, bayesml as bm
fitted = bm.load({str(path)!r})
np.lib.format.write_array = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
bm.save(fitted, {str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=FOLDER.parent.parent).returncode == -signal.SIGKILL
    assert path.read_bytes() == saved
