"""The gallery's models under NUTS, beside the same models in NumPyro and in PyMC with nutpie."""

import functools

import numpy as np

import models
from benchmarks.harness import OURS, Job
from benchmarks.samplers import least_ess, numpyro_sampler, nutpie_sampler

# Where the posterior is strongly correlated, the peers get a dense or low-rank mass matrix.
CORRELATED = {"kidiq", "earnings", "regression", "autoregression", "diamonds", "wells", "gp_counts"}


def data_for(name, run):
    """Real-valued targets are nudged in each run, so that no result can be remembered."""
    model, X, y = models.declare(name)
    y = np.asarray(y)
    return model, X, y + 1e-9 * run if y.dtype.kind == "f" else y, run


def ours():
    import bayesml as bm

    return lambda data: dict(bm.fit(*data[:3], "mcmc", random_state=data[3]).draws)


def arrays_for_peers(name, data):
    _, X, y, _ = data
    if name == "eight_schools":
        return np.array(X["standard_error"], float), y.astype(float)
    if name == "radon":
        return np.array(X["county"]) - 1, np.array(X["floor"], float), y
    if name == "gp_counts":
        X = models.load_data(name)["x"]
    if X is None:
        return (y,)
    return np.column_stack(list(X.values())).astype(float) if isinstance(X, dict) else np.array(X, float), y


def numpyro_peer(name):
    from benchmarks import numpyro_gallery

    fit = numpyro_sampler(getattr(numpyro_gallery, name), dense_mass=name in CORRELATED)
    return lambda data: fit(data[3], *arrays_for_peers(name, data))


def nutpie_peer(name):
    from benchmarks import pymc_gallery

    fit = nutpie_sampler(getattr(pymc_gallery, name), low_rank=name in CORRELATED)
    return lambda data: fit(data[3], *arrays_for_peers(name, data))


JOBS = {
    f"declared-{name}": Job(
        functools.partial(data_for, name),
        {OURS: ours, "NumPyro": functools.partial(numpyro_peer, name), "nutpie": functools.partial(nutpie_peer, name)},
        least_ess,
        "least ESS",
        per_quality=True,
    )
    for name in models.WITH_DATA
}
