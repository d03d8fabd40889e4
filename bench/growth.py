"""Time and peak memory as records, libraries and batches grow. Each case gets its own process.

python bench/growth.py [CASE ...]
"""

import dataclasses
import resource
import subprocess
import sys
import time

import jax
import numpy as np
from scipy.integrate import solve_ivp

import slic_jax as slic
from slic_jax import systems

RNG = np.random.default_rng(0)


def noisy(x: np.ndarray) -> np.ndarray:
    return x + 0.05 * x.std() * RNG.standard_normal(x.shape)


def lorenz(samples: int) -> np.ndarray:
    """One long run, solved in pieces to stay within the solver's limit on steps."""
    system = dataclasses.replace(systems.lorenz, step=0.01, duration=100)
    pieces = [np.array([[-8.0, 8, 27]])]
    for _ in range(-(-samples // 10_000)):
        pieces.append(np.asarray(system.solve(pieces[-1][-1]), float)[1:])
    return noisy(np.concatenate(pieces)[:samples])


def lorenz_96(states: int, samples: int) -> np.ndarray:
    t = 0.01 * np.arange(samples)
    field = lambda _, x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8
    return noisy(solve_ivp(field, (0, t[-1]), RNG.normal(2, 3, states), t_eval=t, rtol=1e-8).y.T)


def discovery(x: np.ndarray, **options):
    return lambda: slic.discover(x, 0.01, **options)


def batch(count: int):
    xs = lorenz(3000) + 0.1 * RNG.standard_normal((count, 3000, 3))
    return lambda: slic.discover_batch(xs, 0.01, method="weak", progress=False)


def gradient(method: str):
    x, slope = (
        lorenz(3000),
        jax.jit(jax.grad(lambda x: slic.discover(x, 0.01, method=method).coefficients.sum())),
    )
    return lambda: slope(x)


def simulation(samples: int):
    model = slic.discover(lorenz(3000), 0.01, method="weak")
    return lambda: model.simulate([-8, 8, 27], 0.01 * np.arange(samples))


def ensemble():
    x = lorenz(3000)
    return lambda: slic.discover_ensemble(x, 0.01, key=jax.random.key(0))


CASES = {
    f"{method}-1e{power}": lambda m=method, p=power: discovery(lorenz(10**p), method=m)
    for method in ("weak", "auto")
    for power in (4, 5, 6)
} | {
    "20-states-231-terms": lambda: discovery(lorenz_96(20, 4000), library=slic.Polynomial(2)),
    "7-states-330-terms": lambda: discovery(lorenz_96(7, 4000), library=slic.Polynomial(4)),
    "10000-replicates": lambda: batch(10_000),
    "gradient-weak": lambda: gradient("weak"),
    "gradient-auto": lambda: gradient("auto"),
    "simulate-1e3": lambda: simulation(1000),
    "simulate-1e5": lambda: simulation(100_000),
    "ensemble-of-50": ensemble,
}


def run(name: str) -> None:
    call, times = CASES[name](), []
    peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    before = peak()
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    terms = np.count_nonzero(result.coefficients) if isinstance(result, slic.Model) else ""
    print(
        f"| {name} | {times[0]:.1f} s | {times[1]:.3g} s | {peak() - before:.2f} GB | {terms} |",
        flush=True,
    )


if __name__ == "__main__":
    if len(sys.argv) == 2:
        run(sys.argv[1])
    else:
        print(
            "| Case | First call | Warm call | Added memory | Terms found |\n|---|---|---|---|---|",
            flush=True,
        )
        for name in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, name], check=True)
