"""Learn a sensor's unknown nonlinearity by differentiating through the discovery.

The sensor saturates, so its readings obey no polynomial law. The right calibration is the one
under which the discovered equations explain the readings best.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import slic_jax as slic
from slic_jax import systems

jax.config.update("jax_enable_x64", True)
system = systems.ODESystem(
    ("x", "y"), ({"x": 1, "x*y": -0.5}, {"y": -0.75, "x*y": 0.25}), slic.Polynomial(2), 0.05, 20
)
true = np.asarray(system.solve([[5.0, 1.0], [3.5, 2.0], [2.0, 1.5]]))
SATURATION = 0.15
readings = true.copy()
readings[..., 0] /= 1 + SATURATION * true[..., 0]
readings += 0.003 * np.random.default_rng(0).standard_normal(true.shape)


def calibrated(saturation):
    return jnp.asarray(readings).at[..., 0].divide(1 - saturation * readings[..., 0])


def discovered(saturation):
    return slic.discover(calibrated(saturation), system.t, method="weak", **system.options)


def loss(saturation):
    return jnp.log1p(-discovered(saturation).score(calibrated(saturation), system.t))


optimiser = optax.adam(optax.cosine_decay_schedule(0.01, 120))


@jax.jit
def step(saturation, state):
    updates, state = optimiser.update(jax.grad(loss)(saturation), state)
    return saturation + updates, state


history = [jnp.zeros(())]
state = optimiser.init(history[0])
for _ in range(120):
    saturation, state = step(history[-1], state)
    history.append(saturation)
print("From the raw readings:", discovered(0.0), sep="\n")
print(
    f"\nLearnt saturation {saturation:.4f} (truly {SATURATION}):", discovered(saturation), sep="\n"
)

figure, ax = plt.subplots(layout="constrained")
ax.plot(history)
ax.axhline(SATURATION, color="k", linestyle=":")
ax.set(xlabel="step", ylabel="saturation")
figure.savefig("calibrate_sensor.png", dpi=120)
