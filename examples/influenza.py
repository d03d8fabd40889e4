"""Only the sick were counted: influenza in a boarding school of 763 boys.

British Medical Journal 1 (1978) 587.
"""

import numpy as np

import slic_jax as slic

day = np.arange(1, 15)
in_bed = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4])

# With the textbook law, the susceptible boys are a hidden state and the fit finds two rates.
model = slic.discover(
    in_bed, day, names=["I"], hidden=["S"], initial={"S": 760, "I": 3},
    known={"S": "-b*S*I/763", "I": "b*S*I/763 - g*I"}, parameters={"b": (0, 10), "g": (0, 10)},
)  # fmt: skip
print(model)

# With no law, one hidden state is enough to follow the outbreak.
free = slic.discover(in_bed, day, names=["I"], hidden=1)
print(free)
start = free.estimate(in_bed, day).states[0]
print(f"RMSE: {np.sqrt(np.mean((free.simulate(start, day).states[:, 0] - in_bed) ** 2)):.1f}")
