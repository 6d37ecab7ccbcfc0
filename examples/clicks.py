"""Predict clicks from a stream, scoring each row before learning from it, and pick ads by a posterior draw.

It saves clicks.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import bayesml as bm

rng = np.random.default_rng(0)
ADS, SITES, BATCHES, SIZE = list("ABCDEF"), ["news", "sport", "travel"], 40, 150
appeal = pd.Series(rng.normal(-0.7, 1, len(ADS) * len(SITES)), [f"{ad} on {site}" for ad in ADS for site in SITES])


def visitors():
    return pd.DataFrame({"site": rng.choice(SITES, SIZE), "interest": rng.normal(size=SIZE)})


def showing(ads, rows):
    return pd.DataFrame({"placement": ads + (" on " + rows["site"]), "interest": rows["interest"]})


def click_rate(X):
    return expit(appeal[X["placement"]].to_numpy() + X["interest"].to_numpy())


figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
seen = SIZE * np.arange(1, BATCHES)

learners = {"logistic": bm.LogisticRegression(), "naive Bayes": bm.NaiveBayes(), "perceptron": bm.Perceptron()}
errors = {name: [] for name in learners}
for batch in range(BATCHES):
    X = showing(rng.choice(ADS, SIZE), visitors())
    clicked = rng.random(SIZE) < click_rate(X)
    for name, learner in learners.items():
        if batch:
            errors[name].append(1 - learner.score(X, clicked))
        learner.partial_fit(X, clicked, classes=[False, True])
for name, found in errors.items():
    left.plot(seen, np.cumsum(found) / np.arange(1, BATCHES), label=name)
left.set(xlabel="rows seen", ylabel="error rate so far", title="Each row is scored, and then learned from")
left.legend(frameon=False)


def by_draw(clf, rows):
    """Thompson sampling: each visitor's ads are scored under a posterior draw of their own."""
    offers = pd.concat(showing(ad, rows) for ad in ADS)
    draws = clf.predictive(offers).mean_draws(SIZE, rng)[..., 1].reshape(SIZE, len(ADS), SIZE)
    return draws[np.arange(SIZE), :, np.arange(SIZE)]


def at_random(clf, rows):
    return rng.random((SIZE, len(ADS)))


for name, scores_from in {"by a posterior draw": by_draw, "at random": at_random}.items():
    clf, lost = bm.LogisticRegression(), []
    for batch in range(BATCHES):
        rows = visitors()
        scores = (scores_from if batch else at_random)(clf, rows)
        X = showing(np.take(ADS, scores.argmax(1)), rows)
        lost.append(np.sum(np.max([click_rate(showing(ad, rows)) for ad in ADS], 0) - click_rate(X)))
        clf.partial_fit(X, rng.random(SIZE) < click_rate(X), classes=[False, True])
    right.plot(SIZE * np.arange(1, BATCHES + 1), np.cumsum(lost), label=name)
right.set(xlabel="visitors", ylabel="clicks lost to the best ad", title="Picking an ad for each visitor")
right.legend(frameon=False)
figure.savefig("clicks.png", dpi=110)
