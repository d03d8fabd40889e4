"""Find an aggregation kernel, and predict how dilution slows the growth of clusters.

This follows Figure 4 of the SLIC paper. Its measurements are not public, so the data is simulated
with the constant kernel that it reports, 0.032 per minute.
"""

import matplotlib
import numpy as np

import slic_jax as slic
from slic_jax.systems import KERNELS

matplotlib.use("Agg")
import matplotlib.pyplot as plt

system = KERNELS["constant"]
n, t = system.measure(seed=0, noise=0.05), system.t
model = slic.discover_kernel(n, t)
print(model)

size = np.arange(1, system.sizes + 1)
mean_size = lambda n: (n @ size) / n.sum(axis=1)
figure, (fit, growth) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")

fitted = model.simulate(system.n0, t).states
for k in (1, 2, 4, 8, 16):
    (line,) = fit.semilogy(t[1:], fitted[1:, k - 1], label=f"{k}-mers")
    fit.semilogy(t[1:], n[1:, k - 1], ".", color=line.get_color())
fit.set(xlabel="minutes", ylabel="concentration", ylim=(1e-5, 1.5))
fit.set_title("Simulated data (dots) and the discovered kernel")
fit.legend()

for seed, dilution in enumerate((1, 2, 4), start=1):
    predicted = mean_size(model.simulate(system.n0 / dilution, t).states)
    diluted = slic.smoluchowski(system.kernel, system.n0 / dilution, t).states
    measured = mean_size(diluted * np.random.default_rng(seed).normal(1, 0.05, diluted.shape))
    print(f"Diluted {dilution}x: final mean size {predicted[-1]:.2f}, measured {measured[-1]:.2f}")
    (line,) = growth.plot(t, predicted, label=f"diluted {dilution}×")
    growth.plot(t, measured, ".", color=line.get_color())
growth.set(xlabel="minutes", ylabel="mean cluster size")
growth.set_title("New simulated runs (dots) and the prediction")
growth.legend()
figure.savefig("aggregation.png", dpi=120)
