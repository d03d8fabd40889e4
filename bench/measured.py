"""Measured records on their official splits, through `discover`, `estimate` and `simulate` alone.

python bench/measured.py [NAME ...]

The last three read their tables from the folder that SLIC_JAX_DATA names.
"""

import os
import sys
import time
from collections.abc import Iterator

import jax
import numpy as np
from scipy.stats import ks_2samp

import slic_jax as slic
from slic_jax import datasets

jax.config.update("jax_enable_x64", True)


def free_run_error(model: slic.ODEModel, record: datasets.Driven, known: int) -> float:
    """The root mean square error after the first `known` samples, which set the state."""
    x, t, inputs = record
    part = lambda span: {name: u[span] for name, u in inputs.items()}
    state = model.estimate(x[:known], t[:known], part(slice(known))).states[known // 2]
    rest = slice(known // 2, None)
    simulated = model.simulate(state, t[rest], part(rest)).states[known - known // 2 :, 0]
    return float(np.sqrt(np.mean((simulated - x[known:]) ** 2)))


def silverbox() -> Iterator:
    x, t, inputs = datasets.silverbox()
    yield (model := slic.discover(x, t, inputs=inputs, order=2))
    for split in ("multisine", "arrow"):
        yield f"{split}: {1e3 * free_run_error(model, datasets.silverbox(split), 50):.3f} mV"


def emps() -> Iterator:
    x, t, inputs = datasets.emps()
    library = slic.Polynomial(1) + slic.Terms("sign(x_t)")
    yield (model := slic.discover(x, t, inputs=inputs, order=2, library=library))
    c = dict(zip(model.terms, np.ravel(model.coefficients)))
    mass, viscous, dry = np.array([1, -c["x_t"], -c["sign(x_t)"]]) / c["u"]
    yield f"mass {mass:.2f}, frictions {viscous:.1f} and {dry:.2f}"
    yield f"test: {1e3 * free_run_error(model, datasets.emps('test'), 20):.2f} mm"


def tanks() -> Iterator:
    x, t, inputs = datasets.tanks()
    yield (model := slic.discover(x, t, inputs=inputs, hidden=1))
    for split in ("train", "test"):
        yield f"{split}: {free_run_error(model, datasets.tanks(split), 50):.3f} V"


def fish() -> Iterator:
    x, t, _ = datasets.fish_school()
    yield (model := slic.discover(x, t))
    paths = np.asarray(model.simulate(np.tile(x[0], (4, 1)), t, key=jax.random.key(0)).states)
    for name, runs in [("measured", x[None]), ("simulated", paths)]:
        size = np.linalg.norm(runs, axis=-1)
        memory = [
            np.nanmean(runs[:, k:] * runs[:, :-k]) / np.nanmean(runs**2) for k in (8, 25, 50, 100)
        ]
        yield (
            f"{name}: polarisation's quartiles {np.nanpercentile(size, [25, 50, 75]).round(2)}, "
            f"autocorrelation at 1, 3, 6 and 12 s {np.round(memory, 2)}"
        )
    sizes = (np.linalg.norm(each, axis=-1).ravel() for each in (x, paths))
    yield f"Kolmogorov distance {ks_2samp(*sizes, nan_policy='omit').statistic:.2f}"


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    values = np.loadtxt(f"{os.environ['SLIC_JAX_DATA']}/{name}.csv", delimiter=",", skiprows=1)
    return values[:, 1:], values[:, 0]


def with_squares(x: np.ndarray, t: np.ndarray, **options) -> Iterator:
    yield (model := slic.discover(x, t, **options))
    start = model.estimate(x, t).states[0] if model.hidden else x[0]
    squares = (model.simulate(start, t).states[:, : x.shape[1]] - x) ** 2
    yield f"sum of squares {squares.sum():.4g}, RMSE {squares.mean() ** 0.5:.4g}"


def pinene() -> Iterator:
    (x, t), names = table("pinene"), list("ABCDE")
    yield from with_squares(x, t, names=names, library=slic.Polynomial(1), nonnegative=True)
    sides = ["-(k1 + k2)*A", "k1*A", "k2*A - (k3 + k4)*C + k5*E", "k3*C", "k4*C - k5*E"]
    network = {
        "known": dict(zip(names, sides)),
        "parameters": {f"k{i}": (0, 1) for i in range(1, 6)},
    }
    for initial in (None, dict(zip(names, x[0]))):
        yield from with_squares(x, t, names=names, initial=initial, **network)


def gas_oil() -> Iterator:
    yield from with_squares(*table("gas_oil"), nonnegative=True)


def influenza() -> Iterator:
    x, t = table("influenza_1978")
    yield from with_squares(x, t, names=["I"], hidden=1)
    sir = {"S": "-b*S*I/763", "I": "b*S*I/763 - g*I"}
    options = {"hidden": ["S"], "known": sir, "parameters": {"b": (0, 10), "g": (0, 10)}}
    for initial in ({"S": 762}, {"S": 760, "I": 3}):
        yield from with_squares(x, t, names=["I"], initial=initial, **options)


if __name__ == "__main__":
    records = {f.__name__: f for f in (silverbox, emps, tanks, fish, pinene, gas_oil, influenza)}
    for name in sys.argv[1:] or records:
        began = time.perf_counter()
        print(f"## {name}")
        for line in records[name]():
            print(line, f"[{time.perf_counter() - began:.0f} s]", flush=True)
