"""A tour on scikit-learn's breast cancer data. It saves quickstart.png in the current folder."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import bayesml as bm

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, 1 - benign, stratify=benign, random_state=0)
centre, spread = X_train.mean(), X_train.std()
X_train, X_test = (X_train - centre) / spread, (X_test - centre) / spread

model = bm.Model(
    prior={"intercept": bm.Normal(0, 5), "w": bm.Normal(0, 1, shape="features")},
    likelihood=lambda p, X: bm.Bernoulli(logits=p["intercept"] + X @ p["w"]),
)
print(model)

print("\nOn four columns, the prior pulls the estimates in:")
few = ["mean radius", "mean texture", "mean smoothness", "mean concavity"]
fits = {method: bm.fit(model, X_train[few], y_train, method) for method in ("mle", "map", "mcmc")}
print(pd.DataFrame({method: fits[method].summary()["estimate"] for method in ("mle", "map")}).round(2))

print("\nOn all 30 columns, only the prior gives an answer:")
try:
    bm.fit(model, X_train, y_train, "mle")
except bm.NoEstimateError as error:
    print(error)
posterior = bm.fit(model, X_train, y_train, "mcmc")
print(posterior)

print("\nThe probability of malignancy in held-out cases, with 90% error bars:")
predictive = posterior.predictive(X_test)
lower, upper = predictive.mean_interval(0.9)
cases = pd.DataFrame({"probability": predictive.mean, "lower": lower, "upper": upper, "malignant": y_test})
print(cases.loc[(cases["upper"] - cases["lower"]).nlargest(3).index.union(cases.index[:3])].round(3))

print("\nThe ready-made model on the four columns, by three methods:")
sizes = [25, 50, 100, 200, 400]
comparison = bm.compare(bm.LogisticRegression(), X[few], benign, ["mle", "map", "laplace"], train_sizes=sizes)
print(comparison)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
comparison.plot(ax=left)
bm.plots.coefficients(fits, "w", ax=right)
figure.savefig("quickstart.png", dpi=110)
print("\nSaved quickstart.png")
