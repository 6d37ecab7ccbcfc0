"""The study of defaults: that its gates can fail, that its command works, and a quick part of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesml as bm
from inference.defaults import gates, peers, summary, thresholds, truth
from inference.defaults.__main__ import main
from inference.defaults.held_out import ONE_LENGTH_SCALE, Entrant, Split, judge
from inference.defaults.selection import select
from inference.defaults.simulated import observe
from inference.defaults.trials import Row, Trial


@dataclass
class Oracle:
    """It knows that the predictor is the first column, unless it is given a wrong `slope` or `noise`."""

    task: str
    slope: float = 1.0
    noise: float = 1.0

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return special.expit(self.slope * X[:, :1] * [-1, 1])

    def predictive(self, X):
        predictor = self.slope * X[:, 0]
        self.law = stats.poisson(np.exp(predictor)) if self.task == "count" else stats.norm(predictor, self.noise)
        return self

    def interval(self, level):
        return self.law.interval(level)

    def log_density(self, y):
        return self.law.logpmf(y) if self.task == "count" else self.law.logpdf(y)


@pytest.fixture
def cache(tmp_path):
    return peers.Peers(tmp_path)


def failed(checks):
    return {check.gate for check in checks if check.verdict == "FAIL"}


def judged(oracle, cache, rng, *, extra_sd=0.0, groups=None):
    X = rng.normal(size=(4000, 1))
    y = observe(oracle.task, rng.normal(X[:, 0], extra_sd), rng)[0]
    peer = (peers.logistic, "ratio") if oracle.task == "class" else ()
    split = Split(X[:2000], y[:2000], X[2000:], y[2000:], groups)
    return judge(Entrant("oracle", lambda: oracle, oracle.task, *peer), [split], cache).checks


@pytest.mark.parametrize(
    ("oracle", "wrong"),
    [
        (Oracle("number"), set()),
        (Oracle("count"), set()),
        (Oracle("class"), set()),
        (Oracle("number", noise=0.7), {"coverage"}),
        (Oracle("number", noise=5), {"over ignoring X"}),
        (Oracle("class", slope=2.3), {"calibration", "over peer"}),
        (Oracle("class", slope=0), {"over peer"}),
        (Oracle("class", slope=-1), {"calibration", "over peer", "over ignoring X"}),
    ],
)
def test_the_truth_passes_and_a_wrong_predictor_fails_its_own_gates(oracle, wrong, cache, rng):
    assert failed(judged(oracle, cache, rng)) == wrong


def test_counts_cover_exactly_under_their_own_law_and_too_little_when_overdispersed(cache, rng):
    assert judged(Oracle("count"), cache, rng)[1].value == pytest.approx(0.9, abs=0.015)  # plain intervals have 0.97
    assert "coverage" in failed(judged(Oracle("count"), cache, rng, extra_sd=0.6))


def test_new_groups_have_a_gate_of_their_own(cache, rng):
    groups = np.arange(2000) // 10
    assert not failed(judged(Oracle("number", noise=0.8), cache, rng, groups=groups))
    assert failed(judged(Oracle("number", noise=0.65), cache, rng, groups=groups)) == {"coverage of new groups"}


def test_rows_of_one_group_count_as_one(rng):
    values = rng.normal(size=30)
    assert gates.standard_error(values.repeat(9), np.arange(30).repeat(9)) == pytest.approx(stats.sem(values))


def test_a_miss_fails_only_beyond_two_standard_errors():
    verdicts = [gates.Check("coverage", value, 0.01, 0.85).verdict for value in (0.85, 0.835, 0.825, np.nan)]
    assert verdicts == ["pass", "near", "FAIL", "FAIL"]


def test_one_absurd_loss_does_not_excuse_itself():
    assert gates.excess_loss("", np.r_[1e6, np.zeros(99)], np.ones(100), np.arange(100)).verdict == "FAIL"


@pytest.mark.parametrize(
    ("coverage", "excess", "wrong"), [(0.9, -0.1, set()), (0.96, 0, {"coverage"}), (0.9, 0.1, {ONE_LENGTH_SCALE})]
)
def test_averages_fail_where_no_single_table_does(coverage, excess, wrong):
    checks = [gates.Check("coverage", coverage, 0.01, 0.85), gates.Check(ONE_LENGTH_SCALE, excess, 0.05)]
    rows = [Row(f"tables/{number}/random", "model", checks, {}) for number in range(9)]
    (average,) = summary.averages(rows)
    assert not any(row.failed for row in rows)
    assert failed(average.checks) == wrong


@pytest.mark.parametrize(("factor", "is_wrong"), [(1, False), (0.5, True), (2, True)])
def test_a_wrong_noise_fails_to_cover_the_truth(factor, is_wrong):
    def model(**given):
        return bm.LinearRegression(**given, noise=float(factor))

    def replicate(rng):
        return truth.linear(model, truth.Rung("dense", 200, 12, 0), True, rng, "number")

    assert ("mean" in failed(truth.measure(replicate, 10).checks)) == is_wrong


@pytest.mark.parametrize(
    ("past", "wrong"), [(1.0, set()), (2.0, {"jump in log loss", "ratio of mean_sd", "ratio of coefficient sd"})]
)
def test_a_jump_at_a_threshold_fails(past, wrong):
    class Switching:
        def fit(self, X, y):
            return bm.LinearRegression(noise=past if len(y) > threshold.size else 1.0).fit(X, y)

    threshold = thresholds.Threshold("models.factorization.evidence:FEW_RATINGS", {"number": Switching})
    assert failed(thresholds.measure(threshold, "number").checks) == wrong


def test_every_threshold_is_still_in_the_code():
    assert all(threshold.size > thresholds.STEP for threshold in thresholds.THRESHOLDS)


def test_an_exception_is_a_failure():
    assert Trial("case", "model", lambda: 1 / 0).run().failed


def test_a_cached_peer_is_not_fitted_again(cache, rng, monkeypatch):
    X, y = rng.normal(size=(60, 2)), np.arange(60) % 2
    first = cache.predict(peers.logistic, X, y, X)
    monkeypatch.setattr(peers, "_fit_and_predict", lambda *_: np.zeros(1))
    np.testing.assert_array_equal(cache.predict(peers.logistic, X, y, X), first)
    assert cache.predict(peers.logistic, X, 1 - y, X).shape == (1,)


def test_the_command_selects_runs_and_summarises(tmp_path, monkeypatch, capsys, rng):
    (tmp_path / "tables").mkdir()
    pd.DataFrame([{"name": "toy", "target": "y", "task": "number", "group": "g"}]).to_csv(tmp_path / "tables/index.csv")
    x = rng.normal(size=80)
    toy = pd.DataFrame({"x": np.r_[np.nan, x[1:]], "g": np.arange(80) % 8, "y": rng.normal(x)})
    toy.to_csv(tmp_path / "tables/toy.csv.gz", index=False)
    monkeypatch.setenv("BAYESML_DATA", str(tmp_path))
    old, new = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    old.write_text(Row("tables/toy/groups", "LinearRegression", [], {}, raised="ValueError").to_json())

    assert main(["Linear*", "toy", "--rows", str(new)]) == 0
    assert [Row.from_json(line).case for line in new.read_text().splitlines()] == [
        "tables/toy/random",
        "tables/toy/groups",
    ]
    assert main(["--summary", str(new), str(old)]) == 1
    assert main(["--summary", str(old), str(new)]) == 0
    assert "| LinearRegression | 2 | 0 |" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["LinearRegresion"])


@pytest.mark.parametrize(
    "names",
    [
        "UScrime sleepstudy Pima.te",
        "Poisson* quine",
        "text/*/5-classes/100-posts",
        "ratings/*/2000-ratings",
        "Li* Lo* truth/given/words-300x10000",
        "LogisticRegression few-texts",
    ],
)
def test_a_quick_part_of_the_study_passes(real_data, names, cache):
    rows = [trial.run() for trial in select(names.split(), cache)]
    assert rows
    assert not [str(row) for row in rows if row.failed]
