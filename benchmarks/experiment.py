"""`compare` on German credit, cold and then warm: python -m benchmarks.experiment"""

import time

import bayesml as bm
from benchmarks.held_out import german_credit

if __name__ == "__main__":
    X, y, _ = german_credit()
    for when, columns in (("cold", X), ("warm", X), ("numbers alone", X.select_dtypes("number"))):
        began = time.perf_counter()
        result = bm.compare(bm.LogisticRegression(), columns, y, ["mle", "map", "laplace"], [50, 100, 200, 400, 800])
        print(f"{when}: {time.perf_counter() - began:.2f} s", *([] if when == "cold" else [result]), sep="\n")
