"""The peer samplers, set up as well as we know how, and the quality of any sampler's draws."""

import numpy as np

WARMUP = 500


def draws_for(run):
    """A cold run only has to reach an effective sample size of 400. Peers get a short one, whether or not it does."""
    return 300 if run == 0 else 1000


def least_ess(draws, _):
    """The least bulk or tail effective sample size, by ArviZ."""
    import arviz as az

    elements = [
        np.array(e) for value in draws.values() for e in np.moveaxis(value.reshape(*value.shape[:2], -1), -1, 0)
    ]
    return min(min(az.ess(e, method="bulk"), az.ess(e, method="tail", prob=(0.05, 0.95))) for e in elements)


def numpyro_sampler(model, dense_mass, float64=True, target_accept_prob=0.8):
    """Chains in parallel, with the sampler kept between runs and the data passed as jitted arguments."""
    import jax
    import numpyro

    numpyro.set_host_device_count(4)
    numpyro.enable_x64(float64)
    samplers = {}

    def fit(run, *arguments):
        count = draws_for(run)
        if count not in samplers:
            kernel = numpyro.infer.NUTS(model, dense_mass=dense_mass, target_accept_prob=target_accept_prob)
            samplers[count] = numpyro.infer.MCMC(
                kernel, num_warmup=WARMUP, num_samples=count, num_chains=4, progress_bar=False, jit_model_args=True
            )
        samplers[count].run(jax.random.key(run), *arguments)
        return jax.device_get(samplers[count].get_samples(group_by_chain=True))

    return fit


def nutpie_sampler(build, low_rank):
    """`build(*arguments)` declares a PyMC model. It is compiled once, and a later run swaps its data in."""
    import nutpie
    import pymc as pm

    state = {}

    def fit(run, *arguments):
        data = {f"data{number}": np.asarray(value) for number, value in enumerate(arguments)}
        if not state:
            with pm.Model() as model:
                build(*(pm.Data(name, value, shape=value.shape) for name, value in data.items()))
            state["compiled"] = nutpie.compile_pymc_model(model)
            state["names"] = [variable.name for variable in model.free_RVs + model.deterministics]
        trace = nutpie.sample(
            state["compiled"].with_data(**data),
            draws=draws_for(run),
            chains=4,
            seed=run,
            progress_bar=False,
            save_warmup=False,
            adaptation="low_rank" if low_rank else "diag",
        )
        return {name: trace.posterior[name].values for name in state["names"]}

    return fit
