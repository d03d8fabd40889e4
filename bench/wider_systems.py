"""Systems that no cubic holds: those of ODEBench, and sixteen that were held out from tuning.

ODEBench is from d'Ascoli et al., ODEFormer, ICLR 2024. Its file is read from `SLIC_JAX_DATA`.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sympy
from scipy.integrate import solve_ivp

from slic_jax._model.export import _SYMBOLIC
from slic_jax._terms.expression import interpret
from slic_jax._terms.parsing import parse


class System(NamedTuple):
    name: str
    symbols: tuple[sympy.Symbol, ...]
    formulas: tuple[sympy.Expr, ...]
    rates: Callable[[np.ndarray], np.ndarray]  # (..., states) -> (..., states)
    starts: np.ndarray  # ODEBench's two, or the low and high corners of a box
    duration: float

    def run(self, start: np.ndarray, samples: int) -> np.ndarray:
        """NaN throughout if the solver fails."""
        t = np.linspace(0, self.duration, samples)
        with np.errstate(all="ignore"):
            path = solve_ivp(
                lambda _, x: self.rates(x), t[[0, -1]], start, "DOP853", t, rtol=1e-9, atol=1e-11
            )
        return path.y.T if path.success else np.full((samples, len(start)), np.nan)

    @property
    def is_cubic(self) -> bool:
        return all(
            f.is_polynomial(*self.symbols) and sympy.total_degree(f, *self.symbols) <= 3
            for f in self.formulas
        )


def _system(name: str, names: list[str], texts: list[str], starts: list, duration: float) -> System:
    symbols = sympy.symbols(names)
    values = dict(zip(names, symbols))
    formulas = tuple(interpret(parse(text, names), values, _SYMBOLIC) for text in texts)
    function = sympy.lambdify(symbols, formulas)
    rates = lambda x: np.stack(np.broadcast_arrays(*function(*np.moveaxis(x, -1, 0))), axis=-1)
    return System(name, tuple(symbols), formulas, rates, np.array(starts, float), duration)


def odebench() -> list[System]:
    plain = lambda text: re.sub(r"cot\((\w+)\)", r"(1/tan(\1))", text.replace("Abs", "abs"))
    entries = json.loads((Path(os.environ["SLIC_JAX_DATA"]) / "odebench.json").read_text())
    return [
        _system(
            str(entry["id"]),
            [f"x_{i}" for i in range(entry["dim"])],
            list(map(plain, entry["substituted"][0])),
            entry["init"],
            10.0,
        )
        for entry in entries
    ]


# The right sides in x, y and z, the corners of the box of starts, and the duration.
_HELD_OUT = {
    "Monod chemostat": (
        ["0.3*(4 - x) - 2*x*y/(0.8 + x)", "x*y/(0.8 + x) - 0.3*y"], [[1, 0.3], [4, 1.2]], 15),
    "toggle switch": (["3/(1 + y**2.5) - x", "3/(1 + x**2) - y"], [[0.7, 0.7], [3, 3]], 8),
    "Goodwin oscillator": (
        ["2/(1 + z**4) - 0.4*x", "x - 0.5*y", "0.5*y - 0.6*z"], [[0.4] * 3, [1.8] * 3], 20),
    "Holling III predation": (
        ["x*(1 - x/5) - 1.2*x**2*y/(2 + x**2)", "0.7*x**2*y/(2 + x**2) - 0.4*y"],
        [[1, 0.6], [4, 2.4]], 25),
    "von Bertalanffy growth": (["1.5*x**0.667 - 0.6*x"], [[6], [28]], 15),
    "firing rate with adaptation": (
        ["2*tanh(1.5*x) - x - y", "0.4*x - 0.2*y"], [[-2, -1], [2, 1]], 20),
    "substrate inhibition": (["0.2 - 0.05*x - 2*x/(0.5 + x + 0.5*x**2)"], [[1.5], [7]], 15),
    "exothermic reactor": (
        ["0.1*(1 - x)*exp(y) - x", "0.8*(1 - x)*exp(y) - 1.5*y"], [[0.2, 0.5], [0.7, 2]], 6),
    "Langmuir-Hinshelwood": (["0.1 - 0.1*x - 3*x/(1 + 1.5*x)**2"], [[1], [4.5]], 10),
    "half-order kinetics": (
        ["0.5 - 0.8*x*sqrt(y)", "0.9 - 0.8*x*sqrt(y) - 0.3*y"], [[0.8, 0.8], [3, 3]], 10),
    "two draining tanks": (
        ["0.4 - 0.6*sqrt(x)", "0.6*sqrt(x) - 0.5*sqrt(y)"], [[1, 1], [4.5, 4.5]], 15),
    "dry friction": (["y", "-2*x - 0.15*sign(y)"], [[2, -2], [4, 2]], 12),
    "Morse oscillator": (
        ["y", "2*exp(-2*x) - 2*exp(-x) - 0.1*y"], [[-0.3, -0.6], [1, 0.6]], 15),
    "radial orbit": (["y", "1/x**3 - 1/x**2"], [[0.8, -0.3], [1.6, 0.3]], 20),
    "projectile with drag": (
        ["-0.05*x*sqrt(x**2 + y**2)", "-9.81 - 0.05*y*sqrt(x**2 + y**2)"],
        [[8, 0], [30, 25]], 4),
    "pendulum on a cart that speeds up": (
        ["y", "-4*sin(x) - 1.5*cos(x) - 0.2*y"], [[-1.5, -1.5], [1.5, 1.5]], 10),
}  # fmt: skip


def held_out() -> list[System]:
    return [
        _system(name, list("xyz"[: len(texts)]), texts, box, duration)
        for name, (texts, box, duration) in _HELD_OUT.items()
    ]


def spread_starts(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Four starts, one in each quarter of each side of the box."""
    quarters = rng.permuted(np.tile(np.arange(4), (box.shape[1], 1)), axis=1).T
    return box[0] + (box[1] - box[0]) * (quarters + rng.uniform(size=quarters.shape)) / 4


def four_runs(system: System, box: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Four runs of 500 samples, clean and with noise of 1% of each state's standard deviation."""
    rng = np.random.default_rng([seed, *system.name.encode()])
    clean = np.full(1, np.nan)
    while not np.isfinite(clean).all():
        clean = np.stack([system.run(start, 500) for start in spread_starts(box, rng)])
    return clean, clean + 0.01 * clean.std(axis=(0, 1)) * rng.standard_normal(clean.shape)


def visited_box(system: System) -> np.ndarray:
    """The box around ODEBench's two published runs."""
    states = np.concatenate([system.run(start, 150) for start in system.starts])
    return np.stack([states.min(axis=0), states.max(axis=0)])


def one_run(system: System, level: float, seed: int) -> np.ndarray:
    """ODEBench's own protocol: 150 samples from the first start, with proportional noise."""
    clean = system.run(system.starts[0], 150)
    rng = np.random.default_rng([seed, round(100 * level), *system.name.encode()])
    return clean * (1 + level * rng.standard_normal(clean.shape))
