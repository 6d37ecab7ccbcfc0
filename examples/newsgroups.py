"""Classify the 20 Newsgroups from raw text: python examples/newsgroups.py [posts.jsonl]

The file has a `text` and a `label` on each line. Without one, scikit-learn downloads the posts.
It saves newsgroups.png.
"""

import sys

import pandas as pd
from sklearn.datasets import fetch_20newsgroups
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import bayesml as bm

if sys.argv[1:]:
    posts = pd.read_json(sys.argv[1], lines=True)
else:
    fetched = fetch_20newsgroups()
    posts = pd.DataFrame({"text": fetched.data, "label": [fetched.target_names[code] for code in fetched.target]})
posts = posts.sample(min(len(posts), 4500), random_state=0)

models = {
    "MLE": bm.MultinomialNaiveBayes(method="mle"),
    "MAP": bm.MultinomialNaiveBayes(method="map"),
    "exact": bm.MultinomialNaiveBayes(),
    "bursty": bm.BurstyNaiveBayes(),
}
pipelines = {name: make_pipeline(CountVectorizer(), model) for name, model in models.items()}
comparison = bm.compare(pipelines, posts["text"], posts["label"], train_sizes=[0.05, 0.15, 0.4, 1.0], cv=3)
print(comparison)
comparison.plot("accuracy").figure.savefig("newsgroups.png", dpi=110)

vectorizer, model = pipelines["bursty"].fit(posts["text"], posts["label"])
print(model.top_features(3, feature_names=vectorizer.get_feature_names_out()).round(1).to_string(index=False))
