"""Time and peak memory as records, libraries and batches grow. Each case gets its own process.

python bench/growth.py [CASE ...]
"""

import dataclasses
import functools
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
    # In place, so that making the input leaves no peak to hide behind.
    x, xs = lorenz(3000), RNG.normal(0, 0.1, (count, 3000, 3))
    xs += x
    return lambda: slic.discover_batch(xs, 0.01, method="weak", progress=False)


def gradient(method: str, samples: int):
    x, slope = (
        lorenz(samples),
        jax.jit(jax.grad(lambda x: slic.discover(x, 0.01, method=method).coefficients.sum())),
    )
    return lambda: slope(x)


def simulation(samples: int):
    model = slic.discover(lorenz(3000), 0.01, method="weak")
    return lambda: model.simulate([-8, 8, 27], 0.01 * np.arange(samples))


def ensemble():
    x = lorenz(3000)
    return lambda: slic.discover_ensemble(x, 0.01, key=jax.random.key(0))


def field(frames: int, points: int, simulated: bool = False):
    """Waves that drift and spread: u_t = −u_x + 0.05 u_xx."""
    t, x = np.linspace(0, 4, frames), np.linspace(0, 2 * np.pi, points, endpoint=False)
    u = sum(
        np.exp(-0.05 * k**2 * t[:, None]) * np.sin(k * (x - t[:, None]) + k**2) for k in (1, 2, 5)
    )
    find = functools.partial(slic.discover_pde, noisy(u), t, (x,))
    return functools.partial(find().simulate, u[0], t) if simulated else find


def aggregation(frames: int, sizes: int):
    system = dataclasses.replace(systems.KERNELS["shear"], frames=frames, sizes=sizes, growth=3.0)
    return functools.partial(slic.discover_kernel, system.measure(seed=0), system.t)


def driven(samples: int):
    """An unknown constant inside a term: x_t = −x + tanh(a·u), with a = 2."""
    t = 0.01 * np.arange(samples)
    drive = lambda t: np.sin(t) + np.sin(2.7 * t)
    rate = lambda t, x: np.tanh(2 * drive(t)) - x
    x = solve_ivp(rate, (0, t[-1]), [0.0], t_eval=t, rtol=1e-8, atol=1e-10).y.T
    library = slic.Polynomial(2) + slic.Terms("tanh(a*u)", parameters={"a": (0.2, 8)})
    return discovery(noisy(x), library=library, inputs={"u": drive(t)})


CASES = {
    f"{method}-1e{power}": lambda m=method, p=power: discovery(lorenz(10**p), method=m)
    for method in ("weak", "auto")
    for power in (4, 5, 6)
} | {
    "20-states-231-terms": lambda: discovery(lorenz_96(20, 4000), library=slic.Polynomial(2)),
    "7-states-330-terms": lambda: discovery(lorenz_96(7, 4000), library=slic.Polynomial(4)),
    "10000-replicates": lambda: batch(10_000),
    "gradient-weak-3e3": lambda: gradient("weak", 3000),
    "gradient-weak-1e5": lambda: gradient("weak", 100_000),
    "gradient-auto-3e3": lambda: gradient("auto", 3000),
    "gradient-auto-3e4": lambda: gradient("auto", 30_000),
    "simulate-1e3": lambda: simulation(1000),
    "simulate-1e5": lambda: simulation(100_000),
    "ensemble-of-50": ensemble,
    "pde-64x64": lambda: field(64, 64),
    "pde-2000x2048": lambda: field(2000, 2048),
    "pde-simulate-64x64": lambda: field(64, 64, simulated=True),
    "pde-simulate-2000x2048": lambda: field(2000, 2048, simulated=True),
    "kernel-12x15": lambda: aggregation(12, 15),
    "kernel-200x128": lambda: aggregation(200, 128),
    "constant-1e3": lambda: driven(1000),
    "constant-1e5": lambda: driven(100_000),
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
    if isinstance(result, slic.Model) and not result.adequate:
        terms = f"{terms}, not adequate"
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
