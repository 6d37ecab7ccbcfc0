"""Each home-made fast path against the standard thing that it replaces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bayesml.data.columns import LEAST_TO_COUNT, Column, levels_in
from bayesml.numerics.keys import wrap_light_key
from bayesml.numerics.padding import ALIGNMENT, aligned, aligned_zeros
from bayesml.numerics.precision import float64
from bayesml.numerics.quantiles import quantiles_of
from bayesml.numerics.tracing import jit_with_wide_vectors

N_DRAWS, N_BINS = 20_000, 10
SIGNIFICANCE = 1e-5  # for each of about 60 tests


@float64
def test_the_generator_gives_the_published_outputs():
    """From state 1234567, SplitMix64's third output. Raw bits are every third."""
    key = wrap_light_key(np.array([0, 1234567], np.uint32))
    assert int(jax.random.bits(key, (), np.uint64)) == 9817491932198370423


@float64
@pytest.mark.parametrize("data", [(0, 0), (0, 1), (2_718_281_828, 3_141_592_653)])
def test_split_and_folded_keys_give_uniform_and_independent_numbers(data):
    @jax.jit
    def streams(data):
        key, each = wrap_light_key(data), jax.vmap(jax.random.uniform)
        split = jax.random.split(key, N_DRAWS)
        folded = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(N_DRAWS))
        halves = jax.vmap(jax.random.split)(folded)
        return jax.random.uniform(key, (N_DRAWS,)), each(split), each(folded), each(halves[:, 0]), each(halves[:, 1])

    found = np.array(streams(np.array(data, np.uint32)))
    assert len(np.unique(found)) == found.size
    for number, stream in enumerate(found):
        assert stats.kstest(stream, "uniform").pvalue > SIGNIFICANCE
        for other in [np.roll(stream, 1), *found[:number]]:
            cells = np.histogram2d(stream, other, N_BINS, [(0, 1), (0, 1)])[0]
            assert stats.chisquare(cells.ravel()).pvalue > SIGNIFICANCE


@float64
def test_wide_vectors_keep_full_precision():
    x = np.linspace(-40, 40, 1003)
    found = jit_with_wide_vectors(lambda x: jnp.log1p(jnp.exp(x)))(x)
    np.testing.assert_allclose(found, special.softplus(x), rtol=1e-13)


@pytest.mark.parametrize(("dtype", "low", "high"), [(np.int8, -128, 128), (np.int64, 2**62, 2**62 + 3000)])
def test_counted_ids_equal_sorted_ids(rng, dtype, low, high):
    ids = rng.integers(low, high, 2 * LEAST_TO_COUNT, dtype)
    distinct, places = np.unique(ids, return_inverse=True)
    assert levels_in(ids) == tuple(distinct.tolist())
    np.testing.assert_array_equal(Column("id", levels_in(ids)).codes(ids)[0], places)


def test_quantiles_equal_numpys(rng):
    draws, probabilities = rng.normal(size=(3, 300, 257)), [0, 0.025, 0.5, 1]
    np.testing.assert_allclose(quantiles_of(draws, probabilities), np.quantile(draws, probabilities, -1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_aligned_arrays_are_aligned_and_padded_with_zeros(dtype):
    np.full(30 + ALIGNMENT, 7, dtype)  # leaves a dirty block for the allocator to reuse
    padded, zeros = aligned(np.ones((4, 3)), 10, dtype), aligned_zeros((10, 3), dtype)
    assert padded.ctypes.data % ALIGNMENT == zeros.ctypes.data % ALIGNMENT == 0
    assert padded.tolist() == [[1] * 3] * 4 + [[0] * 3] * 6
    assert not zeros.any()
