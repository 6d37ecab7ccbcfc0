"""Data as people and spreadsheets save it gives the clean result, or a message that names the column."""

import csv
import datetime
import io
import os
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bayesml as bm
from bayesml.data.dataset import read_dataset
from bayesml.data.schema import Schema
from bayesml.data.source import read_source
from bayesml.inference.reading import read_for

N_ROWS = 48


def clean_rows():
    rng = np.random.default_rng(0)
    rows = {
        "price": rng.integers(50, 90_000, N_ROWS) * rng.choice([-1, 1], N_ROWS) / 4,
        "count": rng.integers(1, 5, N_ROWS),
        "city": rng.choice(["Bogotá", "New York", "Oslo"], N_ROWS),
        "member": rng.random(N_ROWS) < 0.5,
    }
    return pd.DataFrame(rows), rng.normal(size=N_ROWS)


def now_and_then(spell):
    return lambda value, row: spell(value) if row % 5 == 1 else value


def as_date(form):
    return lambda value, _: format(datetime.datetime(2024, 1, 28, 9, 30) + datetime.timedelta(int(value)), form)


NUMBER_FORMS = [
    "{:,}",
    "{}%",
    "{} %",
    "${:,.2f}",
    "{:.2f} €",
    "£{}",
    "R$ {}",
    "USD {}",
    " {} ",
    "{}\u00a0",
    "'{}",
    "{:.9E}",
]
DATE_FORMS = ["%m/%d/%Y", "%d/%m/%y", "%d.%m.%Y", "%Y-%m-%d", "%Y/%m/%d %H:%M", "%d-%b-%y", "%B %d, %Y", "%a %d %b %Y"]
DATE_FORMS += ["%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M"]
REWRITES = {
    **{form: ("price", lambda value, _, form=form: form.format(value)) for form in NUMBER_FORMS},
    "decimal comma": ("price", lambda value, _: f"{value:,}".translate(str.maketrans(",.", ".,"))),
    "spaced thousands": ("price", lambda value, _: f"{value:,}".replace(",", "\u202f")),
    "apostrophes": ("price", lambda value, _: f"{value:,}".replace(",", "'")),
    "accounting": ("price", lambda value, _: f"(${-value:,})" if value < 0 else f"${value:,}"),
    "minus sign": ("price", lambda value, _: str(value).replace("-", "−")),
    "few percentages": ("count", lambda value, _: f"{value}%"),
    **{f"stray {mark!r}": ("count", now_and_then(lambda _, m=mark: m)) for mark in ("n/a", " ", "", "?", "-", "#N/A")},
    "stray word": ("price", lambda value, row: "unknown" if row == 1 else value),
    **{form: ("count", as_date(form)) for form in DATE_FORMS},
    "lower case": ("city", now_and_then(str.lower)),
    "trailing space": ("city", now_and_then("{} ".format)),
    "no-break space": ("city", now_and_then(lambda city: city.replace(" ", "\u00a0"))),
    "decomposed": ("city", now_and_then(lambda city: unicodedata.normalize("NFD", city))),
    "upper booleans": ("member", lambda value, _: str(value).upper()),
    "padded booleans": ("member", now_and_then("{} ".format)),
}
READERS = {"pandas": pd.read_csv, "polars": pl.read_csv}


def saved_and_read(X, reader, column=None, spell=None):
    """The frame as a spreadsheet saves it, with a byte-order mark and CRLF, and one column spelled another way."""
    text = io.StringIO()
    csv.writer(text).writerow(X.columns)
    for number, row in enumerate(X.to_dict("records")):
        csv.writer(text).writerow(spell(value, number) if name == column else value for name, value in row.items())
    return READERS[reader](io.BytesIO(text.getvalue().encode("utf-8-sig")))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewritten_file_is_never_misread(rewrite, reader):
    (X, y), (column, spell) = clean_rows(), REWRITES[rewrite]
    clean, rewritten = saved_and_read(X, reader), saved_and_read(X, reader, column, spell)
    fitted = bm.LinearRegression().fit(clean, y)
    meant, cells = X, rewritten[column].to_numpy()
    if cells.dtype.kind == "f" and "stray" in rewrite:  # the reader knew the mark for a blank
        meant = X.assign(**{column: X[column].mask(np.isnan(cells))})
    for predict in (lambda rows: bm.LinearRegression().fit(rows, y).predict(X), fitted.predict):
        expected = predict(meant)
        try:
            found, message = predict(rewritten), None
        except ValueError as error:
            found, message = None, str(error)
        if message is None:
            assert_allclose(found, expected, atol=1e-9)
        else:
            assert repr(column) in message
    if column != "member" and rewritten[column].to_numpy().dtype.kind != "f":
        with pytest.raises(ValueError, match=repr(column)):  # in the fit itself, not only beside clean rows
            read_dataset(rewritten, y)


@pytest.mark.parametrize(
    "levels",
    [
        ["007", "012", "300"],
        ["02134", *map(str, range(90_000, 90_040))],
        ["1st", "2nd", "3rd"],
        ["May", "June"],
        ["May 2024", "Jan 2024", "2024-01"],
        ["1", "2", "3+"],
        ["1-5", "6-10", "11-20"],
        ["1.2.10", "1.3.11"],
        ["$", "$$", "$$$"],
        ["A+", "A-", "A"],
        ["?", "n/a"],
        ["Bogota", "Bogotá"],
        [True, False, None],
    ],
    ids=str,
)
def test_true_levels_stay(levels):
    assert set(Schema.learn(read_source({"x": levels})).columns[0].levels) == set(levels)


KINDS = [bm.LogisticRegression(method="map"), bm.NaiveBayes(), bm.Perceptron(epochs=2), bm.AdaBoostClassifier(2)]


@pytest.mark.parametrize("estimator", KINDS, ids=lambda estimator: type(estimator).__name__)
def test_every_family_names_what_it_would_misread(estimator):
    X, y = pd.DataFrame({"size": ["Big", "7", "small", "Big"] * 3}), np.array(["yes", "no", "no", "yes"] * 3, object)
    for spoiled, labels, message in [
        (X.assign(size=["5%", "6%"] * 6), y, "'size' is text, but holds numbers"),
        (X.assign(size=["Big", "big "] * 6), y, "'size' has both 'big ' and 'Big'"),
        (X.assign(size=["7", 7, "a"] * 4), y, "'size' has both '7' and 7"),
        (X, ["yes", "no", "Yes"] * 4, "'y' has both 'yes' and 'Yes'"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(spoiled, labels)
        estimator.fit(spoiled.astype("category"), pd.Categorical(labels))
    estimator.fit(X, y)
    for level in ("BIG", 7):
        with pytest.raises(ValueError, match=f"'size' has both {level!r}"):
            estimator.predict({"size": [level]})
        assert estimator.predict({"size": pd.Categorical([level])}) == estimator.predict({"size": ["new"]})
    if hasattr(estimator, "partial_fit"):
        estimator = clone(estimator).partial_fit(X, y)
        for batch, labels in [(X.assign(size="SMALL"), y), (X, np.where(y == "no", "No", y))]:
            with pytest.raises(ValueError, match="has both"):
                estimator.partial_fit(batch, labels)


def test_a_score_names_a_respelled_label():
    fitted = bm.NaiveBayes().fit({"x": list("aab")}, ["yes", "yes", "no"])
    assert fitted.score({"x": list("aa")}, ["yes", "maybe"]) == 0.5
    with pytest.raises(ValueError, match="'Yes' and 'yes'"):
        fitted.score({"x": ["a"]}, ["Yes"])


def test_a_row_of_weight_zero_is_no_row():
    data = read_dataset({"x": ["a", "b", "A"]}, ["p", "q", "P"], [1, 1, 0], labels=True)
    assert (data.schema.feature_names, list(data.classes)) == (["x=a", "x=b"], ["p", "q"])


def test_groups_and_ids_match_exactly():
    ids = np.array([7, "7", "a", "A", "12"], object)
    model = bm.Model({"u": bm.Normal(per="g")}, lambda p, X: bm.Normal(p["u"][X["g"]], 1))
    for likelihood in (model, bm.Model({"u": bm.Normal()}, bm.models.factorization.likelihood.Bilinear(("g", "h"), 0))):
        schema = read_for(likelihood, {"g": ids, "h": ids}, np.zeros(5), None).schema
        assert set(schema.axes["g"]) == set(ids)
        assert schema.rows_to_predict(read_source({"g": [12, "a "], "h": [7, 7]}))[1] == {"g": (12, "a ")}


def test_no_real_table_is_refused(real_data):
    folder = Path(os.environ["BAYESML_DATA"]) / "tables"
    for name in pd.read_csv(folder / "index.csv")["name"]:
        Schema.learn(read_source(pd.read_csv(folder / f"{name}.csv.gz")))
