"""MLE, MAP and the posterior on ratings: python examples/movielens.py FILE. It saves movielens.png.

FILE is in any MovieLens format: u.data, ratings.dat or ratings.csv, with the user, the item and the rating first.
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

import bayesml as bm

table = pd.read_csv(sys.argv[1], sep=r"::|\t|,", engine="python", header=None, usecols=[0, 1, 2], dtype=str)
table = table[pd.to_numeric(table[2], errors="coerce").notna()]  # without a header row, if there is one
X, y = table[[0, 1]].set_axis(["user", "item"], axis=1), table[2].astype(float)

methods = {"MLE": "mle", "MAP": "map", "posterior": "mcmc"}
comparison = bm.compare(bm.MatrixFactorization(rank=10), X, y, methods, train_sizes=[0.3, 1.0], cv=2)
print(comparison)

fitted = bm.MatrixFactorization(rank=10).fit(X, y)
user = X["user"].iloc[0]
print(
    f"For user {user}, safe bets: {fitted.recommend(user, 5, by=0.1)}; long shots: {fitted.recommend(user, 5, by=0.9)}"
)

activity = X["user"].value_counts()
favourite = pd.DataFrame({"user": activity.index, "item": X["item"].mode()[0]})
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
comparison.plot("rmse", ax=left)
right.semilogx(activity, fitted.predictive(favourite).mean_sd, ".", alpha=0.4)
right.set(xlabel="the user's ratings", ylabel="mean_sd", title="Doubt about the most rated item", ylim=0)
right.minorticks_off()
right.set_xticks(ticks := [tick for tick in (3, 10, 30, 100, 300, 1000) if tick < activity.max()], ticks)
figure.savefig("movielens.png", dpi=90)
