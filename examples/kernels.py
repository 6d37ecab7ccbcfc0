"""Classes that only a kernel separates, and a band that widens away from the data. It saves kernels.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles
from sklearn.inspection import DecisionBoundaryDisplay

import bayesml as bm

figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained", width_ratios=[1, 1, 1.6])

X, y = make_circles(200, noise=0.08, factor=0.4, random_state=0)
learners = {"linear": bm.Perceptron(), "quadratic kernel": bm.KernelPerceptron(bm.kernels.Polynomial(2, offset=1))}
for ax, (name, learner) in zip(axes, learners.items(), strict=False):
    DecisionBoundaryDisplay.from_estimator(learner.fit(X, y), X, response_method="predict", eps=0.2, alpha=0.2, ax=ax)
    ax.scatter(*X.T, c=y, s=14, edgecolor="black", linewidth=0.3)
    ax.set_title(f"{name}: {learner.score(X, y):.0%} right")

rng = np.random.default_rng(0)
x = np.concatenate([rng.uniform(-4, -1, 20), rng.uniform(1.5, 4, 20)])
observed, grid = np.sin(1.5 * x) + rng.normal(0, 0.15, 40), np.linspace(-7, 7, 300)
bm.GaussianProcessRegressor().fit(x[:, None], observed).predictive(grid[:, None]).plot(grid, ax=axes[2])
axes[2].plot(x, observed, "k.")
axes[2].set_title("Gaussian process")
figure.savefig("kernels.png", dpi=90)
