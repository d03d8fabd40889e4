"""A small version of the SLIC paper's Figure 2, and a closer look at one noisy record."""

import jax
import matplotlib.pyplot as plt

import slic_jax as slic
from slic_jax import plot, systems

system, key = systems.lotka_volterra, jax.random.key(0)
levels = (0.05, 0.2, 0.4, 0.6)
figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
for method, criteria in ("auto", ["slic"]), ("paper", ["slic", "bic"]):
    study = systems.noise_study(system, levels, key=key, criteria=criteria, draws=10, method=method)
    print(method, dict(zip(study.criteria, study.exact.round(2).tolist())))
    plot.recovery(study, label=method + ", {}", ax=axes[2])

clean = system.simulate(key)
x = systems.add_noise(key, clean, 0.4)
model = slic.discover(x, system.t, **system.options)
print(model)
plot.forecast(model, x[0], system.t, x0=clean[0, 0], ax=axes[0])
plot.coefficients(model, ax=axes[1])
figure.savefig("noise_study.png", dpi=120)
