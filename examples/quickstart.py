"""Noisy measurements of the Lorenz system in, its equations out."""

import jax

import slic_jax as slic
from slic_jax import systems

starts, noise = jax.random.split(jax.random.key(0))
x = systems.add_noise(noise, systems.lorenz.simulate(starts), 0.3)  # three runs with 30% noise

model = slic.discover(x, systems.lorenz.t)
print(model)
