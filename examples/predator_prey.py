"""Lotka–Volterra against noise and time step (Figures 3 and 5 of Donovan and Su, 2022).

The plain method is finite differences and STLSQ at one threshold. Pass a number of draws for a
smoother map.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import slic_jax as slic
from slic_jax import metrics, systems

DRAWS = int(sys.argv[1]) if len(sys.argv) > 1 else 5
NOISE, SKIPS = (0, 0.01, 0.03, 0.1, 0.3), (1, 4, 10)
system = systems.ODESystem(
    names=("x", "y"),
    equations=({"x": 2 / 3, "x*y": -4 / 3}, {"y": -1, "x*y": 1}),
    library=slic.Polynomial(2),
    step=0.09,
    duration=90,
)
clean = np.asarray(system.solve([1.0, 1.0]))


def plain(states, step):
    x, y = states.T
    theta = np.column_stack([x**0, x, y, x**2, x * y, y**2])
    return slic.sparse_regression(theta, np.gradient(states, step, axis=0), search=slic.STLSQ(0.1))


def default(states, step):
    return slic.discover(states, step, **system.options)


print("Without noise:", default(clean, system.step), sep="\n")
rng = np.random.default_rng(0)
noisy = clean + np.reshape(NOISE, (-1, 1, 1, 1)) * rng.standard_normal(
    (len(NOISE), DRAWS, *clean.shape)
)
figure, axes = plt.subplots(1, 2, figsize=(8, 3.5), layout="constrained")
for method, ax in zip((plain, default), axes):
    shares = []
    for skip in SKIPS:
        batch = slic.discover_batch(
            np.concatenate(noisy)[:, ::skip], skip * system.step, using=method, progress=False
        )
        shares.append(
            metrics.exact_recovery(batch.coefficients, system.coefficients)
            .reshape(-1, DRAWS)
            .mean(1)
        )
    print(f"{method.__name__}: right terms in {np.mean(shares):.0%} of the map")
    image = ax.imshow(np.transpose(shares), origin="lower", vmin=0, vmax=1, aspect="auto")
    ax.set_xticks(range(len(SKIPS)), [f"{skip * system.step:.2f}" for skip in SKIPS])
    ax.set_yticks(range(len(NOISE)), map(str, NOISE))
    ax.set(xlabel="time step", ylabel="noise (standard deviation)", title=method.__name__)
figure.colorbar(image, label="share with every term right")
figure.savefig("predator_prey.png", dpi=120)
