"""Multilevel regression, beside GPBoost, Bambi and, where R is on the path, lme4 and glmmTMB."""

import functools
import shutil
import subprocess
import tempfile
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.datasets import read
from benchmarks.harness import OURS, Job
from benchmarks.samplers import least_ess


class Case(NamedTuple):
    """A table with its outcome in "y", and a formula of random intercepts."""

    table: object  # a function of the run
    fixed: tuple[str, ...]
    groups: tuple[str, ...]
    is_binary: bool

    @property
    def text(self):
        return "y ~ " + " + ".join([*self.fixed, *(f"(1 | {group})" for group in self.groups)])


def simulated(run, n_rows, levels, is_binary, is_nested=False):
    """Groups of very uneven size. If they are nested, each level of the first lies in one of the second."""
    rng = np.random.default_rng(run)
    a, b = (rng.choice(count, n_rows, p=rng.dirichlet(np.full(count, 2))) for count in levels)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["u", "v", "w"]).assign(
        a=a, b=a % levels[1] if is_nested else b
    )
    f = (
        table[["u", "v", "w"]] @ [0.5, -0.3, 0.1]
        + rng.normal(0, 0.8, levels[0])[a]
        + rng.normal(0, 0.4, levels[1])[table["b"]]
    )
    return table.assign(y=1 * (f + rng.logistic(size=n_rows) > 0) if is_binary else f + rng.normal(size=n_rows))


def simulated_case(n_rows, levels, is_binary, is_nested=False):
    table = functools.partial(simulated, n_rows=n_rows, levels=levels, is_binary=is_binary, is_nested=is_nested)
    return Case(table, ("u", "v", "w"), ("a", "b"), is_binary)


def verbal_aggression(run):
    return read("tables/VerbAgg.csv.gz").assign(y=lambda table: 1 * (table["r2"] == "Y"))


CASES = {
    "normal-InstEval": Case(lambda run: read("tables/InstEval.csv.gz"), ("service",), ("s", "d", "dept"), False),
    "normal-crossed": simulated_case(40_000, (4000, 500), False),
    "normal-nested": simulated_case(100_000, (10_000, 200), False, is_nested=True),
    "binary-VerbAgg": Case(verbal_aggression, ("Anger", "Gender", "btype", "situ"), ("id", "item"), True),
    "binary-crossed": simulated_case(20_000, (1000, 100), True),
    "binary-nested": simulated_case(10_000, (400, 20), True, is_nested=True),
}


def ours(case, method):
    import bayesml as bm

    return lambda table: bm.fit(
        bm.formula(case.text, bm.Bernoulli if case.is_binary else bm.Normal), table, method=method
    )


def gpboost(case, solver):
    import gpboost

    def fit(table):
        X = np.column_stack([np.ones(len(table)), pd.get_dummies(table[list(case.fixed)], drop_first=True)]).astype(
            float
        )
        likelihood = "bernoulli_logit" if case.is_binary else "gaussian"
        groups = table[list(case.groups)].to_numpy(str)
        model = gpboost.GPModel(group_data=groups, likelihood=likelihood, matrix_inversion_method=solver)
        return model.fit(y=table["y"].to_numpy(float), X=X).get_current_neg_log_likelihood()

    return fit


class InR:
    """lme4 for a Normal outcome, and glmmTMB, which is faster than it, for a binary one. R reads each table untimed."""

    def __init__(self, case):
        self.process = subprocess.Popen(["R", "--no-echo"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.call = f"lmer({case.text}, table, REML = FALSE, control = lmerControl(calc.derivs = FALSE))"
        if case.is_binary:
            self.call = f"glmmTMB({case.text}, table, family = binomial, se = FALSE)"
        self.ask("suppressWarnings({library(lme4); library(glmmTMB)}); 0")

    def ask(self, code):
        print(f'cat(sprintf("%.6f\\n", {{{code}}}))', file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def prepare(self, table):
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            table.to_csv(file.name)
            self.ask(f'table <- read.csv("{file.name}"); 0')

    def __call__(self, table):
        return self.ask(f"-logLik({self.call})")


def bambi(case):
    """Every fit compiles, as it does for its users."""
    import bambi

    def fit(table):
        model = bambi.Model(case.text, table, family="bernoulli", categorical=list(case.groups))
        draws = model.fit(inference_method="nutpie", tune=300, draws=500, chains=4, progressbar=False).posterior
        return {name: values.to_numpy() for name, values in draws.data_vars.items()}

    return fit


def objective(result, _):
    return -result.diagnostics["log_likelihood"] if hasattr(result, "diagnostics") else result


def effective_draws(result, table):
    """Resampled draws repeat, which ArviZ cannot see, so they count only as many as their weights allow."""
    if not hasattr(result, "draws"):
        return least_ess(result, table) if isinstance(result, dict) else np.nan
    scales = {name: draws for name, draws in result.draws.items() if result.method == "mcmc" or "effect" not in name}
    return min(least_ess(scales, table), result.diagnostics.get("effective_draws", np.inf))


JOBS = {}
for name, case in CASES.items():
    in_r = {"glmmTMB" if case.is_binary else "lme4": functools.partial(InR, case)} if shutil.which("R") else {}
    solvers = {"GPBoost": functools.partial(gpboost, case, "iterative" if name == "normal-InstEval" else "cholesky")}
    point = {OURS: functools.partial(ours, case, "mle"), **solvers, **in_r}
    JOBS[f"multilevel-mle-{name}"] = Job(case.table, point, objective, "objective", warm_runs=2)
    posterior = {OURS: functools.partial(ours, case, "auto"), **in_r}
    JOBS[f"multilevel-posterior-{name}"] = Job(case.table, posterior, effective_draws, "least ESS", warm_runs=1)
_case = CASES["binary-VerbAgg"]
_samplers = {OURS: functools.partial(ours, _case, "auto"), "Bambi": functools.partial(bambi, _case)}
JOBS["multilevel-draws-VerbAgg"] = Job(
    _case.table, _samplers, effective_draws, "least ESS", per_quality=True, warm_runs=1
)
JOBS["multilevel-million"] = Job(
    (_case := simulated_case(10**6, (50_000, 5000), False)).table,
    {OURS: functools.partial(ours, _case, "auto")},
    effective_draws,
    "least ESS",
    warm_runs=1,
)
