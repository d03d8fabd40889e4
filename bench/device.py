"""Check the default device against the CPU, then time a large batch on it.

python bench/device.py [--replicates 10000]
"""

import argparse
import dataclasses
import time

import jax
import numpy as np

import slic_jax as slic
from slic_jax import metrics, systems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=10_000)
    count = parser.parse_args().replicates
    system = dataclasses.replace(
        systems.lorenz, step=0.01, duration=9.99, library=slic.Polynomial(3)
    )
    clean = system.solve([[-8, 8, 27], [5, -3, 20], [1, 9, 35]])
    xs = jax.vmap(lambda key: systems.add_noise(key, clean, 0.05))(
        jax.random.split(jax.random.key(0), count)
    )
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}")
    for method in "weak", "auto":
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.array(
                [slic.discover(x, 0.01, method=method).coefficients for x in np.asarray(xs[:16])]
            )
        times = []
        for _ in range(2):
            start = time.perf_counter()
            found = np.asarray(
                slic.discover_batch(xs, 0.01, method=method, progress=False).coefficients
            )
            times.append(time.perf_counter() - start)
        np.testing.assert_allclose(found[:16], expected, rtol=1e-3)
        exact = metrics.exact_recovery(found, system.coefficients).mean()
        print(
            f"{method}: agrees with the CPU; {count} replicates in {times[1]:.2f} s "
            f"({times[0]:.1f} s at first), {exact:.1%} exact"
        )


if __name__ == "__main__":
    main()
