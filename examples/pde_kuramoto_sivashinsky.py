"""Find the Kuramoto–Sivashinsky equation among 43 terms, under as much noise as signal."""

import dataclasses

import matplotlib
import numpy as np

matplotlib.use("Agg")
import matplotlib.pyplot as plt

import slic_jax as slic
from slic_jax.systems.pdes import kuramoto_sivashinsky

system = dataclasses.replace(kuramoto_sivashinsky, resolution=(192,))
clean, t, (x,) = system.simulate(), system.t, system.grid
measured = clean + clean.std() * np.random.default_rng(0).normal(size=clean.shape)

library = slic.Derivatives(slic.Polynomial(6), order=6)
model = slic.discover_pde(measured, t, (x,), library=library)
print(model)

# The equation is chaotic, so the forecast keeps the pattern long after it has lost the details.
forecast = model.simulate(clean[0], t).states

figure, axes = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
for axis, (title, field) in zip(
    axes, {"Measured": measured, "Simulated from the model": forecast, "Truth": clean}.items()
):
    image = axis.pcolormesh(x, t, field, cmap="RdBu_r", vmin=-4, vmax=4)
    axis.set(title=title, xlabel="x")
axes[0].set_ylabel("t")
figure.colorbar(image, label="u")
figure.suptitle(str(model).splitlines()[0])
figure.savefig("pde_kuramoto_sivashinsky.png", dpi=120)
