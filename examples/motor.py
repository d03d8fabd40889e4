"""The mass and the frictions of a motor's slide, from its position and the force on it."""

import slic_jax as slic
from slic_jax import datasets

x, t, inputs = datasets.emps()
library = slic.Polynomial(1) + slic.Terms("sign(x_t)")
model = slic.discover(x, t, inputs=inputs, order=2, library=library)
print(model)

found = dict(zip(model.terms, model.coefficients[:, 0]))
mass = 1 / found["u"]
print(f"Mass {mass:.1f} kg, dry friction {-mass * found['sign(x_t)']:.1f} N")
