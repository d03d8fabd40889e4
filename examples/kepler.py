"""One planet in polar coordinates (Figures 8 and 9 of Donovan and Su, 2022)."""

import matplotlib.pyplot as plt
import numpy as np

import slic_jax as slic
from slic_jax import systems

INVERSE_POWERS = slic.Terms("1/r", "1/r**2", "1/r**3")
POLYNOMIAL = slic.Polynomial(2, of=["r", "rho"])
kepler = systems.ODESystem(
    names=("r", "rho", "theta"),
    equations=({"rho": 1}, {"1/r**2": -1, "1/r**3": 1}, {"1/r**2": 1}),
    library=POLYNOMIAL + INVERSE_POWERS,
    step=0.02,
    duration=30,
)
orbits = np.asarray(kepler.solve([[2.0, 0, 0], [1.4, 0, 0], [3.0, 0, 0]]))
find = lambda x, **options: slic.discover(x, kepler.step, **kepler.options | options)

models = {
    "Polynomials, STLSQ": find(
        orbits[0], library=POLYNOMIAL, method="weak", search=slic.STLSQ(0.1)
    ),
    "Polynomials": find(orbits[0], library=POLYNOMIAL),
    # On one orbit the energy, rho²/2 + 1/2r² − 1/r, is constant, so these terms are dependent.
    "With powers of 1/r": find(orbits[0]),
    "The same, from three orbits": find(orbits[:, :520]),
}
figure, axes = plt.subplots(
    1, 4, subplot_kw={"polar": True}, figsize=(12, 3.4), layout="constrained"
)
for (title, model), ax in zip(models.items(), axes):
    print(f"{title}:\n{model}\n")
    r, _, theta = model.simulate(orbits[0, 0], 4 * kepler.t).states.T
    ax.plot(orbits[0, ::10, 2], orbits[0, ::10, 0], ".", theta, r, "-", linewidth=1)
    ax.set(title=title, ylim=(0, 2.3), xticks=[], yticks=[])
figure.savefig("kepler.png", dpi=120)
