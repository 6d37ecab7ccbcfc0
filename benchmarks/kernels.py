"""Perceptrons and Gaussian processes."""

import functools

import numpy as np

from benchmarks.datasets import mnist, uci_split
from benchmarks.harness import OURS, Job


def noisy_halfspace(run):
    rng = np.random.default_rng(run)
    X = rng.standard_normal((200_000, 100))
    return X, X @ rng.standard_normal(100) + 3 * rng.standard_normal(len(X)) > 0


def our_perceptron(weights, shuffle):
    import bayesml as bm

    return lambda data: bm.Perceptron(weights, epochs=5, shuffle=shuffle).fit(*data)


def their_perceptron(weights, shuffle):
    from sklearn.linear_model import SGDClassifier

    settings = {"penalty": None, "learning_rate": "constant", "eta0": 1, "max_iter": 5, "tol": None}
    return lambda data: SGDClassifier("perceptron", average=weights == "averaged", shuffle=shuffle, **settings).fit(
        *data
    )


def our_kernel_perceptron(epochs=1):
    import bayesml as bm

    learner = bm.KernelPerceptron(bm.kernels.Polynomial(4, offset=1), epochs=epochs, shuffle=False)
    return lambda data: learner.fit(*data[:2]).predict(data[2])


def support_vector_machine():
    from sklearn.svm import SVC

    return lambda data: SVC(kernel="poly", degree=4, gamma=1, coef0=1, cache_size=2000).fit(*data[:2]).predict(data[2])


def our_process():
    import bayesml as bm

    def run(data):
        predictive = bm.GaussianProcessRegressor().fit(*data[:2]).predictive(data[2])
        return predictive.mean, predictive.sd

    return run


def their_process():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    kernel = ConstantKernel() * Matern(np.full(8, 8**0.5), nu=2.5) + WhiteKernel(0.1)
    model = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    return lambda data: model.fit(*data[:2]).predict(data[2], return_std=True)


def normal_log_loss(predicted, data):
    mean, sd = predicted
    return np.mean(((data[3] - mean) / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi)))


JOBS = {
    f"perceptron-{weights}-{'shuffled' if shuffle else 'in-order'}": Job(
        noisy_halfspace,
        {
            name: functools.partial(make, weights, shuffle)
            for name, make in {OURS: our_perceptron, "scikit-learn": their_perceptron}.items()
        },
        lambda fitted, data: fitted.score(*data),
        "training accuracy",
    )
    for weights in ("averaged", "last")
    for shuffle in (True, False)
} | {
    "kernel-perceptron": Job(
        lambda run: mnist(),
        {OURS: our_kernel_perceptron, "SVC": support_vector_machine},
        lambda predicted, data: np.mean(predicted != data[3]),
        "test error",
        warm_runs=1,
    ),
    "gaussian-process": Job(
        functools.partial(uci_split, "concrete"),
        {OURS: our_process, "scikit-learn": their_process},
        normal_log_loss,
        "log loss",
    ),
}
