import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayesml.numerics import arrow as module
from bayesml.numerics.arrow import Arrow


@pytest.mark.parametrize("speedup", [0, 10**9], ids=["thin", "dense"])
@pytest.mark.parametrize("small", [0, 100], ids=["solved", "inverted"])
@given(st.integers(0, 6), st.integers(1, 3), st.integers(0, 5), st.integers(0, 3), st.integers(0, 99))
def test_an_arrow_factors_as_the_dense_matrix_does(speedup, small, n_blocks, width, n_thin, n_dense, seed):
    rng, edge = np.random.default_rng(seed), n_blocks * width
    size = edge + n_thin + n_dense
    is_listed = np.triu(np.ones((size, size), bool))
    is_listed[:edge, :edge] = np.kron(np.eye(n_blocks), np.ones((width, width)))
    is_listed[:edge, edge : edge + n_thin] = np.repeat(rng.random((n_blocks, n_thin)) < 0.5, width, 0)
    matrix = rng.normal(size=(size, size)) * is_listed
    matrix += matrix.T
    matrix += np.diag(np.abs(matrix).sum(1) + 0.1)
    rows, columns = rng.permutation(np.argwhere(is_listed)).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "DENSE_SPEEDUP", speedup)
        patch.setattr(module, "SMALL_CORNER", small)
        patch.setattr(module, "PAIRS_AT_ONCE", 7)
        patch.setattr(module, "STRIP", 3)
        arrow = Arrow(rows, columns, n_blocks, width, size, n_thin)
        factor, inverse = arrow.factor(matrix[rows, columns]), np.linalg.inv(matrix)
        root = factor.root_times(np.eye(size))
        assert_allclose(root @ root.T, inverse, atol=1e-12)
        assert_allclose(factor.root_transposed_times(np.eye(size)), root.T, atol=1e-12)
        assert_allclose(factor.inverse_entries, inverse[rows, columns], atol=1e-12)
        assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
        assert not size or arrow.factor(-matrix[rows, columns]) is None


def test_a_corner_too_large_for_memory_is_refused():
    places = np.arange(10**6)
    with pytest.raises(ValueError, match="500,000 effects beside those of the largest group"):
        Arrow(places, places, 500_000, 1, 10**6, 500_000)
