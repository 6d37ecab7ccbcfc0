"""Last against averaged weights on a noisy stream, and mistakes against their bound. It saves perceptron.png."""

import matplotlib.pyplot as plt
import numpy as np

import bayesml as bm

rng = np.random.default_rng(0)
X, truth = rng.normal(size=(6000, 10)), rng.normal(size=10)
distance = X @ truth / np.linalg.norm(truth)
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")

noisy, ends = distance + rng.normal(0, 0.3, len(X)) > 0, range(20, 2001, 20)
for weights in ("last", "averaged"):
    clf, errors = bm.Perceptron(weights), []
    for end in ends:
        clf.partial_fit(X[end - 20 : end], noisy[end - 20 : end])
        errors.append(1 - clf.score(X[2000:], noisy[2000:]))
    left.plot(ends, errors, label=weights)
left.set(xlabel="rows seen", ylabel="held-out error", title="With noisy labels, the last weights never settle")
left.legend()

found = []
for gap in np.geomspace(0.02, 1, 10):
    rows = np.flatnonzero(np.abs(distance) > gap)[:300]
    clf = bm.Perceptron(fit_intercept=False).fit(X[rows], distance[rows] > 0)
    _, margin, bound = clf.mistake_bound(X[rows], distance[rows] > 0)
    found.append((margin, bound, clf.mistakes_))
margins, bounds, mistakes = zip(*found, strict=True)
right.semilogy(margins, bounds, label="the bound, (R / γ)²")
right.semilogy(margins, mistakes, "o", label="mistakes made")
right.set(xlabel="widest margin γ", title="A wide margin allows few mistakes")
right.legend()
figure.savefig("perceptron.png", dpi=90)
