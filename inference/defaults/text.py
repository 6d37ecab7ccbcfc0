"""A ladder of text: from 25 to 10,000 posts of 20 Newsgroups in 2, 5 and 20 classes, in three encodings."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

import bayesml as bm
from inference.defaults import peers
from inference.defaults.held_out import Entrant, Split, judge
from inference.defaults.trials import Findings, Trial, data_path

POSTS, CLASSES, HELD_POSTS = (25, 100, 400, 2000, 10_000), (2, 5, 20), 900
FEW_POSTS, SAMPLES_OF_FEW = 100, 3  # so few training posts are drawn several times, since luck in them matters
MOST_WORDS = 30_000  # the commonest. At 10,000 posts the others are in under one post in a thousand, and cost time.
ENCODINGS = {
    "counts": functools.partial(CountVectorizer, max_features=MOST_WORDS, dtype=np.float64),
    "tfidf": functools.partial(TfidfVectorizer, max_features=MOST_WORDS),
    "hashes": functools.partial(HashingVectorizer, n_features=2**15),  # of both signs, which naive Bayes cannot take
}
LOGISTIC = Entrant("LogisticRegression", bm.LogisticRegression, "class", peers.logistic, "ratio")
NAIVE_BAYES = [
    Entrant("MultinomialNaiveBayes", bm.MultinomialNaiveBayes, "class", peers.multinomial_naive_bayes),
    Entrant("BurstyNaiveBayes", bm.BurstyNaiveBayes, "class", peers.multinomial_naive_bayes),
]


def trials(cache: peers.Peers) -> Iterator[Trial]:
    for n_posts in POSTS:
        for n_classes in CLASSES:
            for encoding in ENCODINGS:
                for entrant in [LOGISTIC] if encoding == "hashes" else [LOGISTIC, *NAIVE_BAYES]:
                    measure = functools.partial(_measure, entrant, encoding, n_classes, n_posts, cache)
                    yield Trial(f"text/{encoding}/{n_classes}-classes/{n_posts}-posts", entrant.name, measure)


def _measure(entrant: Entrant, encoding: str, n_classes: int, n_posts: int, cache: peers.Peers) -> Findings:
    return judge(entrant, _splits(encoding, n_classes, n_posts), cache)


@functools.cache
def _posts() -> tuple[np.ndarray, np.ndarray]:
    """The texts and their newsgroups' numbers, shuffled."""
    posts = pd.read_json(data_path("20newsgroups/bydate.jsonl.gz"), lines=True).sample(frac=1, random_state=0)
    return posts["text"].to_numpy(), np.unique(posts["label"], return_inverse=True)[1]


@functools.lru_cache(1)  # a rung's models run in turn
def _splits(encoding: str, n_classes: int, n_posts: int) -> list[Split]:
    """A class is one newsgroup, or several neighbours where that would be too few posts. Classes are of equal size."""
    texts, newsgroups = _posts()
    samples = SAMPLES_OF_FEW if n_posts <= FEW_POSTS else 1
    y, place = np.divmod(newsgroups, (newsgroups.max() + 1) // n_classes)
    size = n_posts + HELD_POSTS // samples
    if np.bincount(y[place == 0]).min() * n_classes >= samples * size:
        texts, y = texts[place == 0], y[place == 0]
    in_turn = np.lexsort((y, pd.Series(y).groupby(y).cumcount()))  # a post of each class, then another of each, ...
    splits = []
    for rows in in_turn[: samples * size].reshape(samples, size):
        train, test, words = rows[:n_posts], rows[n_posts:], ENCODINGS[encoding]()
        splits.append(Split(words.fit_transform(texts[train]), y[train], words.transform(texts[test]), y[test]))
    return splits
