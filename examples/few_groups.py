"""How much do five clinics differ? By maximum likelihood, not at all. It saves few_groups.png in the current folder."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesml as bm

CLINICS, PATIENTS, TRUE_SD, NOISE = 5, 6, 4.0, 8.0
SEED = 8  # the first at which the MLE collapses, as it does in a quarter of such samples

rng = np.random.default_rng(SEED)
clinic = np.repeat(list("ABCDE"), PATIENTS)
effects = np.repeat(rng.normal(0, TRUE_SD, CLINICS), PATIENTS)
patients = pd.DataFrame({"clinic": clinic, "pressure": rng.normal(130 + effects, NOISE)})

model = bm.formula("pressure ~ 1 + (1 | clinic)")
print(model)
fits = {method: bm.fit(model, patients, method=method) for method in ("mle", "map", "auto")}

print(f"\nThe clinics were drawn with an sd of {TRUE_SD}. The estimates:")
print(pd.DataFrame({method: fit.summary().iloc[:, 0] for method, fit in fits.items()}).round(1))
print(f"\nOf the MLE: {fits['mle'].diagnostics['boundary']}")

print("\nPatients at a clinic that the fit has not seen:")
comparison = bm.compare(model, patients, methods=list(fits), cv=CLINICS, groups=patients["clinic"])
print(comparison)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.hist(
    fits["auto"].draws["sd_clinic"].ravel(), np.linspace(0, 16, 49), density=True, color="C2", alpha=0.5, label="auto"
)
for color, method in enumerate(["mle", "map"]):
    left.axvline(fits[method].estimate["sd_clinic"], color=f"C{color}", linewidth=2, label=method)
left.axvline(TRUE_SD, color="black", linestyle=":", label="truth")
left.set(xlabel="sd between clinics", ylabel="posterior density")
left.legend(frameon=False)
bm.plots.coefficients(fits, "effect_clinic", ax=right).get_legend().remove()  # the colours are those on the left
figure.savefig("few_groups.png", dpi=110)
print("\nSaved few_groups.png")
