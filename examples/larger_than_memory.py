"""Stream a Parquet file through `partial_fit`, one batch in memory at a time. It needs PyArrow.

It writes a simulated file first, and saves larger_than_memory.png.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bayesml as bm

rng, BATCH, TRUTH = np.random.default_rng(0), 20_000, 0.5


def simulated():
    dose, site = rng.normal(size=BATCH), rng.choice(["Lima", "Oslo", "Pune"], BATCH)
    return pa.table({"dose": dose, "site": site, "cured": TRUTH * dose + (site == "Oslo") > rng.logistic(size=BATCH)})


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "rows.parquet")
    with pq.ParquetWriter(path, simulated().schema) as writer:
        for _ in range(25):
            writer.write_table(simulated())

    clf, intervals = bm.LogisticRegression(), []
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches(BATCH):
        clf.partial_fit(batch.drop_columns("cured"), batch["cured"])
        intervals.append(clf.posterior_.summary().loc["coef[dose]", ["mean", "5%", "95%"]])
print(clf)

seen, (mean, lower, upper) = BATCH * np.arange(1, len(intervals) + 1), np.transpose(intervals)
figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
ax.plot(seen, mean, label="posterior mean")
ax.fill_between(seen, lower, upper, alpha=0.25, label="90% interval")
ax.axhline(TRUTH, color="0.4", linestyle="--", label="truth")
ax.set(xlabel="rows seen", ylabel="effect of the dose")
ax.legend(frameon=False)
figure.savefig("larger_than_memory.png", dpi=110)
