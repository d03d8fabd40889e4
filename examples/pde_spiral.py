"""Find the fourteen terms of a two-field reaction–diffusion system from a noisy spiral wave."""

import dataclasses

import matplotlib
import numpy as np

matplotlib.use("Agg")
import matplotlib.pyplot as plt

import slic_jax as slic
from slic_jax.systems.pdes import reaction_diffusion

system = dataclasses.replace(reaction_diffusion, shape=(101, 96, 96))
clean, t, (x, y) = system.simulate(), system.t, system.grid
measured = clean + 0.2 * clean.std() * np.random.default_rng(0).normal(size=clean.shape)

library = slic.Derivatives(slic.Polynomial(3), order=2)
model = slic.discover_pde(measured, t, (x, y), library=library)
print(model)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
figure.colorbar(left.pcolormesh(x, y, measured[50, ..., 0].T, cmap="RdBu_r"), label="u")
left.set(title="Measured at t = 5", xlabel="x", ylabel="y", aspect="equal")

found, truth = np.asarray(model.coefficients), system.coefficients
terms, equations = np.nonzero((found != 0) | (truth != 0))
labels = [f"{model.equations[e]}: {model.terms[i]}" for i, e in zip(terms, equations)]
errors = 2 * np.asarray(model.standard_errors)[terms, equations]
right.errorbar((found - truth)[terms, equations], labels, xerr=errors, fmt="o")
right.axvline(0, color="grey")
right.set(title=f"Chosen from {found.size} candidates", xlabel="Found − true, ± 2 standard errors")
figure.savefig("pde_spiral.png", dpi=120)
