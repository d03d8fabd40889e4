"""A real pendulum's equation from its angle alone. Data: Kaheman et al. (2022)."""

import matplotlib.pyplot as plt

import slic_jax as slic
from slic_jax import datasets, plot

x, t, _ = datasets.pendulum()
library = slic.Polynomial(1) + slic.Fourier(2, of=["x"])
model = slic.discover(x, t, order=2, library=library)
print(model)
print("The experimenters' own parameters give x_tt = -0.067 x_t + 64.22 sin(x).")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
plot.forecast(model, x[:5000], t[:5000], ax=left)
plot.scores(model, ax=right)
figure.savefig("pendulum.png", dpi=120)
