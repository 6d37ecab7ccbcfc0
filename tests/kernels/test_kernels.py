import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as peer

import bayesml as bm
from bayesml.kernels import RBF, Kernel, Linear, Matern, Periodic, Polynomial, Sigmoid

LENGTHS = np.array([0.5, 2.0, 1.0])
PAIRS = [
    (RBF(LENGTHS, 2.0), 2 * peer.RBF(LENGTHS)),
    *[(Matern(LENGTHS, nu=nu), peer.Matern(LENGTHS, nu=nu)) for nu in (0.5, 1.5, 2.5)],
    (Linear(), peer.DotProduct(0)),
    (Polynomial(3, 4), peer.DotProduct(2) ** 3),
    (Polynomial(2, 0), peer.DotProduct(0) ** 2),
    (
        np.float64(3) * (RBF() + Linear()) * Matern() + 1,
        3 * (peer.RBF() + peer.DotProduct(0)) * peer.Matern(nu=2.5) + 1,
    ),
    (Sigmoid(0.5, -1), lambda X, Z: np.tanh(X @ Z.T / 2 - 1)),
    (Linear() + (lambda u, v: jnp.abs(u - v).sum()), lambda X, Z: X @ Z.T + np.abs(X[:, None] - Z).sum(-1)),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_values_equal_the_peers(ours, theirs, rng):
    X, Z = rng.normal(size=(7, 3)), rng.normal(size=(5, 3))
    np.testing.assert_allclose(ours(X, Z), theirs(X, Z), atol=1e-12)
    np.testing.assert_allclose(ours.pair(X[0], Z[1]), theirs(X, Z)[0, 1], rtol=1e-5)


def test_periodic_and_wide_and_offset_points(rng):
    x, wide = rng.normal(size=(6, 1)), rng.normal(size=(6, 40))
    np.testing.assert_allclose(Periodic(0.7, period=1.3)(x), peer.ExpSineSquared(0.7, 1.3)(x), atol=1e-12)
    np.testing.assert_allclose(Matern(6.0, nu=0.5)(wide + 1e6), peer.Matern(6.0, nu=0.5)(wide), atol=1e-8)


def test_a_kernel_in_a_declared_model_finds_the_evidence_optimum(rng):
    x = np.linspace(0, 5, 25)
    y = np.sin(2 * x) + rng.normal(0, 0.1, 25)
    model = bm.Model(
        {"length": bm.LogNormal(0, 1)},
        lambda p, X: bm.MultivariateNormal(0.0, RBF(p["length"])(X) + 0.01 * np.eye(25)),
        rows="joint",
    )

    class UnitRBF(Kernel):
        length: float

        def pair(self, u, v):
            return jnp.exp(-jnp.sum((u - v) ** 2) / self.length**2 / 2)

    learned = bm.GaussianProcessRegressor(UnitRBF(1.0), noise=0.1, normalize_y=False).fit(x[:, None], y)
    assert bm.fit(model, x, y, "mle").estimate["length"] == pytest.approx(learned.kernel_.length, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RBF(-1), "lengthscale must be positive"),
        (lambda: Polynomial(1.5), "degree must be"),
        (lambda: Matern(nu=2), "nu must be"),
        (lambda: RBF([1, 2])(np.ones((2, 3))), "2 length scales, but X has 3"),
        (lambda: bm.KernelPerceptron("rbf").fit([[0], [1]], [0, 1]), "kernel must be"),
        (lambda: bm.KernelPerceptron(lambda u, v: np.exp(u @ v)).fit([[0], [1]], [0, 1]), "jax.numpy"),
        (lambda: bm.KernelPerceptron(lambda u, v: jnp.log(u @ v)).fit([[-1], [1]], [0, 1]), "NaN or infinite"),
    ],
)
def test_bad_kernels_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
