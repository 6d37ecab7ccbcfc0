"""How far ahead of the fastest peer each job must be, and how far it aims to be."""

import statistics

# By the start of a job's name: the ratio, the peer (or None for the fastest), the "must" and the "aim".
TARGETS = [
    ("logistic-map", "warm", None, 2, 4),
    ("logistic-text", "warm", None, 1, 2),
    ("logistic-posterior", "warm", None, 15, 50),
    ("logistic-posterior", "cold", None, 3, None),
    ("multilevel-mle-normal", "warm", None, 3, 8),
    ("multilevel-mle-binary", "warm", None, 1, 2),
    ("multilevel-posterior", "warm", None, 1, 2),
    ("multilevel-draws", "warm", None, 50, 150),
    ("declared", "cold", None, 1.5, 3),
    ("declared", "warm", "NumPyro", 5, None),
    ("declared", "warm", "nutpie", None, 2),
    ("naive-bayes-fixed", "warm", None, 2, 4),
    ("factorization-posterior", "warm", None, 2, 4),
    ("factorization-map", "warm", None, 3, 10),
    ("perceptron", "warm", None, 2, 4),
    ("kernel-perceptron", "warm", None, 10, 30),
    ("gaussian-process", "warm", None, 3, 10),
    ("boosting-fit", "warm", None, 1, 2),
    ("boosting-predict", "warm", None, 1, 2),
    ("boosting-distribution", "warm", None, 20, 100),
]


def _fastest_peers(rows, prefix, when, peer):
    """For each job, the least ratio and its peer."""
    found = {}
    for row in rows:
        ratio = row[f"{when} ratio"].strip("*")
        if row["job"].startswith(prefix) and ratio.endswith("x") and peer in (None, row["contender"]):
            found.setdefault(row["job"], []).append((float(ratio[:-1]), row["contender"]))
    found = {job: min(ratios) for job, ratios in found.items()}
    if prefix != "declared" or not found:
        return found
    mean = statistics.geometric_mean(ratio for ratio, _ in found.values())
    return {f"declared, geometric mean of {len(found)}": (mean, peer or "NumPyro or nutpie")}


def standing(rows):
    for prefix, when, peer, must, aim in TARGETS:
        for job, (ratio, name) in _fastest_peers(rows, prefix, when, peer).items():
            reached = "aim" if aim and ratio >= aim else "must" if must and ratio >= must else "**missed**"
            goals = {title: f"{goal}x" if goal else "" for title, goal in (("must", must), ("aim", aim))}
            yield {"job": f"{job}, {when}", "peer": name, **goals, "measured": f"{ratio:.2f}x", "reached": reached}
