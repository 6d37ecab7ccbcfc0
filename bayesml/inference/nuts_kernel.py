"""BlackJAX's NUTS as one compiled loop, which serves every chain in warm-up and in sampling."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.inference.sampling import tuned_log_step
from bayesml.inference.whitening import Whitening
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.keys import wrap_light_key
from bayesml.numerics.tracing import Program, jit_for_loops

# Once whitened, all directions share a period, and at some fixed step sizes the U-turn test keeps missing it. So the
# log step varies over a range of JITTER, by multiples of the golden ratio, which spread evenly.
JITTER, GOLDEN_RATIO = 0.4, (1 + 5**0.5) / 2
MAX_RECORDED, MAX_RECORDED_NUMBERS = 500, 2**18  # in one call: enough to hide its overhead, yet cheap to allocate
STATS = ("lp", "energy", "acceptance_rate", "diverging", "n_steps", "tree_depth", "step_size")


class WindowSettings(NamedTuple):
    """What stays fixed through one window of a chain."""

    origin: Array  # of the standard coordinates
    whitening: Whitening
    centring: Array
    key: Array
    acceptance: ArrayLike  # to which the step size is tuned
    tuning: ArrayLike  # 1 while the step size adapts, then 0


class ChainState(NamedTuple):
    """A chain's state, in the window's standard coordinates."""

    position: Array
    log_density: ArrayLike
    gradient: Array
    log_step: ArrayLike
    iteration: np.int64 | jax.Array


def capacity(size: int) -> int:
    """The most draws that one call of `advance` can record."""
    return max(1, min(MAX_RECORDED, MAX_RECORDED_NUMBERS // size))


@functools.partial(jit_for_loops, static_argnames="max_depth")
def advance(
    program: Program, settings: WindowSettings, chain: ChainState, count: int, max_depth: int
) -> tuple[ChainState, jax.Array]:
    """Take `count` draws. Each is recorded as one row: its position, its gradient, then `STATS`."""
    import blackjax  # not at the top, since importing it starts JAX's backend

    energy, size = program.prepared(), len(settings.origin)
    kernel = blackjax.nuts.build_kernel()

    def log_density(position: jax.Array) -> jax.Array:
        # The program computes its own gradient, and this is a function with the same value and gradient.
        fixed = jax.lax.stop_gradient(position)
        value, gradient = energy(settings.origin + settings.whitening.displacement(fixed), settings.centring)
        return -value - jnp.sum(settings.whitening.standard_gradient(gradient) * (position - fixed))

    def draw(number: jax.Array, carried: tuple[ChainState, jax.Array]) -> tuple[ChainState, jax.Array]:
        chain, record = carried
        key = jax.random.fold_in(wrap_light_key(settings.key), chain.iteration)
        step = jnp.exp(chain.log_step + JITTER * (chain.iteration * GOLDEN_RATIO % 1 - 0.5))
        state, info = kernel(key, blackjax.mcmc.hmc.HMCState(*chain[:3]), log_density, step, jnp.ones(size), max_depth)
        excess = settings.tuning * (info.acceptance_rate - settings.acceptance)
        log_step = tuned_log_step(jnp.asarray(chain.log_step), excess, jnp.asarray(chain.iteration))
        stats = [state.logdensity, info.energy, info.acceptance_rate, info.is_divergent]
        stats += [info.num_integration_steps, info.num_trajectory_expansions, step]
        row = jnp.concatenate([state.position, state.logdensity_grad, jnp.array(stats, float)])
        moved = ChainState(state.position, state.logdensity, state.logdensity_grad, log_step, chain.iteration + 1)
        return moved, record.at[number].set(row)

    return jax.lax.fori_loop(0, count, draw, (chain, jnp.zeros((capacity(size), 2 * size + len(STATS)))))
