"""Nine samples of five species: the thermal isomerisation of α-pinene.

Measured by Fuguitt and Hawkins (1947), as tabulated by Box et al. (1973).
"""

import numpy as np

import slic_jax as slic

names = ["pinene", "dipentene", "ocimene", "pyronene", "dimer"]
minutes = np.array([0, 1230, 3060, 4920, 7800, 10680, 15030, 22620, 36420])
percent = np.array([
    [100, 88.35, 76.4, 65.1, 50.4, 37.5, 25.9, 14, 4.5],
    [0, 7.3, 15.6, 23.1, 32.9, 42.7, 49.1, 57.4, 63.1],
    [0, 2.3, 4.5, 5.3, 6, 6, 5.9, 5.1, 3.8],
    [0, 0.4, 0.7, 1.1, 1.5, 1.9, 2.2, 2.6, 2.9],
    [0, 1.75, 2.8, 5.8, 9.3, 12, 17, 21, 25.7],
]).T  # fmt: skip

model = slic.discover(
    percent, minutes, names=names, library=slic.Polynomial(1), nonnegative=True,
    conserved=[" + ".join(names)], initial=dict(zip(names, percent[0])),
)  # fmt: skip
print(model)
squares = np.sum((model.simulate(percent[0], minutes).states - percent) ** 2)
print(f"Sum of squares: {squares:.1f}")
