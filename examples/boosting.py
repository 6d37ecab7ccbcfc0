"""Boosted trees whose prediction band follows the noise, and the held-out loss that stopped them."""

import matplotlib.pyplot as plt
import numpy as np

import bayesml as bm

rng = np.random.default_rng(0)
x, x_new = rng.uniform(0, 10, 4000), rng.uniform(0, 10, 600)
y, y_new = (rng.normal(np.sin(values) + (values > 6), 0.1 + 0.07 * values) for values in (x, x_new))

fitted = bm.GradientBoostingRegressor(max_depth=3).fit(x[:, None], y)
print(bm.checks.coverage(fitted, x_new[:, None], y_new))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained", width_ratios=[2, 1])
fitted.predictive(x_new[:, None]).plot(x_new, y=y_new, ax=left)
right.plot(fitted.validation_loss_)
right.axvline(fitted.n_estimators_, color="0.6", linestyle="--", label="rounds kept")
right.set(xlabel="rounds", ylabel="held-out loss")
right.legend(frameon=False, loc="upper center")
figure.savefig("boosting.png", dpi=110)
