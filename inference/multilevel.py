"""A formula's default posterior beside long NUTS on the same model: python -m inference.multilevel [NAME ...]"""

import sys

import numpy as np
import pandas as pd

import bayesml as bm
from inference.defaults.trials import data_path

MEAN_ERROR, SD_ERROR = 0.1, 0.1  # in the reference's sds
NUTS = bm.inference.MCMC(draws=4000, target_accept=0.9)  # a setting that only NUTS has brings the engine for any model
PAIRS = "binary pairs"
MODELS = {
    "sleepstudy": bm.formula("Reaction ~ Days + (Days | Subject)"),
    "Penicillin": bm.formula("diameter ~ 1 + (1 | plate) + (1 | sample)"),
    "Dyestuff2": bm.formula("Yield ~ 1 + (1 | Batch)"),
    "InstEval": bm.formula("y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
    "VerbAgg": bm.formula("r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", bm.Bernoulli),
    "cbpp": bm.formula("incidence ~ C(period) + (1 | herd)", bm.Binomial, trials="size"),
    "grouseticks": bm.formula("TICKS ~ C(YEAR) + I(HEIGHT / 100) + (1 | LOCATION/BROOD)", bm.NegativeBinomial),
    "Insurance": bm.formula("Claims ~ C(District) + Group + Age + offset(log(Holders))", bm.Poisson),
    "quine": bm.formula("Days ~ Eth + Sex + Age + Lrn", bm.NegativeBinomial),
    "bioChemists": bm.formula("art ~ fem + mar + kid5 + phd + ment", bm.Poisson, zero_inflated="~ 1"),
    "housing": bm.formula("Sat ~ Infl + Type + Cont", bm.OrderedLogistic),
    "cancer": bm.formula("time ~ age + sex", bm.Weibull, censored="alive"),
    "mcycle": bm.formula("accel ~ s(times)"),
    PAIRS: bm.formula("y ~ x + (1 | pair)", bm.Bernoulli),
}
COMPARED = ["sleepstudy", "Dyestuff2", "cbpp", "grouseticks", "VerbAgg", "housing", "mcycle", PAIRS]


def table_for(name):
    if name == PAIRS:
        rng, pair = np.random.default_rng(0), np.arange(600) // 2
        x = rng.normal(size=600)
        return pd.DataFrame({"pair": pair, "x": x, "y": x + rng.normal(0, 2, 300)[pair] + rng.logistic(size=600) > 0.5})
    table = pd.read_csv(data_path(f"tables/{name}.csv.gz"))
    if name == "housing":
        table["Sat"] = pd.Categorical(table["Sat"], ["Low", "Medium", "High"], ordered=True)
    return table.assign(alive=table["status"] == 1) if name == "cancer" else table


def fit(name, method):
    table = table_for(name)
    return bm.fit(MODELS[name], table, method=method, sample_weight=table.get("Freq"))


def misses(name):
    """What ran; the worst errors of a mean and an sd, outside the effects and then in them; and the verdict."""
    posterior, reference = fit(name, "auto"), fit(name, NUTS).summary().query("sd > 1e-9")
    ours = posterior.summary().loc[reference.index]
    errors = pd.DataFrame(
        [(ours["mean"] - reference["mean"]) / reference["sd"], ours["sd"] / reference["sd"] - 1]
    ).abs()
    is_effect = errors.columns.str.startswith("effect_")
    worst = [errors.loc[:, part].max(axis=1).fillna(0).to_numpy() for part in (~is_effect, is_effect)]
    has_missed = bool(posterior.doubts) or (np.max(worst, 0) > [MEAN_ERROR, SD_ERROR]).any()
    return posterior.diagnostics.get("sampler") or posterior.method, *worst, has_missed


def main(names):
    print("| table | ran | mean error, sds | sd error | effects: mean error | effects: sd error |\n" + "|---" * 6 + "|")
    failed = []
    for name in names:
        ran, *worst, has_missed = misses(name)
        print(f"| {name} | {ran} |", *(f"{mean:.2f} | {sd:.0%} |" for mean, sd in worst), flush=True)
        failed += [name] * bool(has_missed)
    sys.exit(f"The default missed NUTS on {failed}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:] or COMPARED)
