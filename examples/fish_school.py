"""A school of fish is aligned by its own noise, which is weakest when it is most polarised."""

import jax
import numpy as np

import slic_jax as slic
from slic_jax import datasets

x, t, _ = datasets.fish_school()
model = slic.discover(x, t, library=slic.Polynomial(1))
print(model)
print("g at rest and when polarised:", model.diffusion([[0, 0], [0.9, 0]]).mean(axis=1).round(2))

path = model.simulate(x[0], t, key=jax.random.key(0)).states
measured, simulated = (np.nanmedian(np.linalg.norm(each, axis=1)) for each in (x, path))
print(f"Median polarisation: {measured:.2f} measured, {simulated:.2f} simulated")
