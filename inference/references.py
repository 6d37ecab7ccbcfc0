"""Run each method over the gallery, against posteriordb's reference draws: python -m inference.references"""

import sys
import warnings

import arviz as az
import numpy as np

import bayesml as bm
import models

METHODS = {
    "mcmc": "mcmc",
    "auto": "auto",
    "laplace": "laplace",
    "vi": "vi",
    "mean-field": bm.inference.VI("mean-field"),
}


def elements(posterior, name):
    """For each element that the reference gives: our draws, as (chain, draw), and its summary there."""
    for label, summary in models.load_reference(name).items():
        parameter, _, index = label.rstrip("]").partition("[")
        draws = posterior.draws[parameter]
        yield np.array(draws[..., int(index) - 1] if index else draws), summary


def worst_z(posterior, name):
    """The largest error of a mean or an sd, in Monte Carlo standard errors: ours and the reference's combined."""
    scores = []
    for draws, reference in elements(posterior, name):
        # The reference's draws are independent, and its sd has an error that grows with the kurtosis.
        kurtosis = np.mean(((draws - draws.mean()) / draws.std()) ** 4)
        for statistic, relative_variance in (("mean", 1), ("sd", (kurtosis - 1) / 4)):
            theirs = reference["sd"] * np.sqrt(relative_variance / reference["n_draws"])
            ours = draws.mean() if statistic == "mean" else draws.std()
            scores.append(abs(ours - reference[statistic]) / np.hypot(float(az.mcse(draws, method=statistic)), theirs))
    return max(scores)


def worst_errors(posterior, name):
    """The largest error of a mean, in reference sds, and the largest relative error of an sd."""
    errors = [((d.mean() - r["mean"]) / r["sd"], d.std() / r["sd"] - 1) for d, r in elements(posterior, name)]
    return np.abs(errors).max(0)


def main():
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    print("| model | method | ran | mean error, sds | sd error | check | warned |\n" + "|---" * 7 + "|")
    failed = []
    for name in models.REFERENCED:
        for title, method in METHODS.items():
            posterior = bm.fit(*models.declare(name), method)
            found = posterior.diagnostics
            if posterior.method == "mcmc":
                z = worst_z(posterior, name)
                check = f"worst z {z:.1f}, R-hat {found['r_hat']:.3f}"
                failed += [name] * bool(z > 4 or posterior.doubts)
            else:
                check = f"k {found['pareto_k']:.2f}, efficiency {found['importance_efficiency']:.2f}"
            mean_error, sd_error = worst_errors(posterior, name)
            cells = [name, title, posterior.method, f"{mean_error:.2f}", f"{sd_error:.0%}", check]
            print("|", " | ".join([*cells, "yes" if posterior.doubts else ""]), "|", flush=True)
    sys.exit(f"MCMC missed the reference on {failed}" if failed else 0)


if __name__ == "__main__":
    main()
