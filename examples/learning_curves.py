"""How much data does logistic regression need before the prior stops mattering? It saves learning_curves.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_classification

import bayesml as bm

X, y = make_classification(
    2000, n_features=12, n_informative=8, n_redundant=0, n_clusters_per_class=1, flip_y=0.1, random_state=0
)
methods = {"MLE": "mle", "MAP": "map", "full posterior": "mcmc"}
comparison = bm.compare(bm.LogisticRegression(), X, y, methods, train_sizes=[25, 50, 100, 200, 400, 1600])
print(comparison)

path = bm.prior_path(bm.LogisticRegression(), X[:100], y[:100])
fits = {name: bm.LogisticRegression(method=method).fit(X[:100], y[:100]) for name, method in methods.items()}

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
comparison.plot(ax=axes[0, 0])
bm.plots.reliability(fits, X[100:], y[100:], ax=axes[0, 1])
path.plot("estimates", ax=axes[1, 0])
path.plot("log_loss", ax=axes[1, 1])
figure.savefig("learning_curves.png", dpi=90)
