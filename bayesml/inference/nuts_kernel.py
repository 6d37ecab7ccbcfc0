"""BlackJAX's NUTS as one compiled loop, which serves every chain in warm-up and in sampling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesml.inference.sampling import tuned_log_step
from bayesml.inference.whitening import Whitening
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.keys import wrap_light_key
from bayesml.numerics.tracing import Program, jit_with_wide_vectors

ACCEPTANCE = 0.85
GOLDEN_RATIO = (1 + 5**0.5) / 2
STATS = ("lp", "energy", "acceptance_rate", "diverging", "n_steps", "tree_depth", "step_size")


class Frame(NamedTuple):
    """What stays fixed through one stretch of a chain."""

    origin: ArrayLike
    whitening: Whitening
    centring: ArrayLike
    key: ArrayLike
    tuning: ArrayLike  # 1 while the step size adapts, then 0


class Chain(NamedTuple):
    """A chain's state, in the frame's standard coordinates."""

    position: ArrayLike
    log_density: ArrayLike
    gradient: ArrayLike
    log_step: ArrayLike
    iteration: ArrayLike


def capacity(size: int) -> int:
    return max(1, min(500, 2**18 // size))


@jit_with_wide_vectors
def advance(program: Program, frame: Frame, chain: Chain, count: int) -> tuple[Chain, ArrayLike]:
    """Take `count` draws. Each is recorded as one row: its position, its gradient, then `STATS`."""
    import blackjax  # not at the top, since importing it starts JAX's backend

    energy, size = program.prepared(), len(frame.origin)
    kernel = blackjax.nuts.build_kernel()

    def log_density(position: ArrayLike) -> ArrayLike:
        # The program computes its own gradient, and this is a function with the same value and gradient.
        fixed = jax.lax.stop_gradient(position)
        value, gradient = energy(frame.origin + frame.whitening.displacement(fixed), frame.centring)
        return -value - jnp.sum(frame.whitening.standard_gradient(gradient) * (position - fixed))

    def draw(number: ArrayLike, carried: tuple[Chain, ArrayLike]) -> tuple[Chain, ArrayLike]:
        chain, record = carried
        key = jax.random.fold_in(wrap_light_key(frame.key), chain.iteration)
        # Once whitened, all directions share a period, and at some fixed step sizes the U-turn test keeps missing it.
        step = jnp.exp(chain.log_step + 0.4 * (chain.iteration * GOLDEN_RATIO % 1 - 0.5))
        state, info = kernel(key, blackjax.mcmc.hmc.HMCState(*chain[:3]), log_density, step, jnp.ones(size))
        log_step = tuned_log_step(chain.log_step, frame.tuning * (info.acceptance_rate - ACCEPTANCE), chain.iteration)
        stats = [state.logdensity, info.energy, info.acceptance_rate, info.is_divergent]
        stats += [info.num_integration_steps, info.num_trajectory_expansions, step]
        row = jnp.concatenate([state.position, state.logdensity_grad, jnp.array(stats, float)])
        moved = Chain(state.position, state.logdensity, state.logdensity_grad, log_step, chain.iteration + 1)
        return moved, record.at[number].set(row)

    return jax.lax.fori_loop(0, count, draw, (chain, jnp.zeros((capacity(size), 2 * size + len(STATS)))))
