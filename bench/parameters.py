"""Recovery of unknown constants inside ODE terms: python bench/parameters.py [--method weak]."""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import slic_jax as slic


class Case(NamedTuple):
    rates: Callable
    start: list[float]
    t: np.ndarray
    library: slic.Library
    terms: list[set[str]]
    parameters: dict[str, float]


HOLLING = "x*y/(1 + a*x)"
CASES = {
    "Rosenzweig–MacArthur": Case(
        lambda t, x, y: [
            x * (1 - x / 4) - x * y / (1 + 0.8 * x),
            0.6 * x * y / (1 + 0.8 * x) - 0.3 * y,
        ],
        [1.0, 0.5],
        np.linspace(0, 100, 2000),
        slic.Polynomial(2) + slic.Terms(HOLLING, parameters={"a": (0.1, 5.0)}),
        [{"x", "x**2", HOLLING}, {"y", HOLLING}],
        {"a": 0.8},
    ),
    "Michaelis–Menten": Case(
        lambda t, x, y: [-1.5 * x / (0.7 + x), 1.5 * x / (0.7 + x) - 0.4 * y],
        [4.0, 0.0],
        np.linspace(0, 8, 1000),
        slic.Polynomial(2) + slic.Terms("x/(K + x)", parameters={"K": (0.05, 10.0)}),
        [{"x/(K + x)"}, {"y", "x/(K + x)"}],
        {"K": 0.7},
    ),
    "Driven oscillator": Case(
        lambda t, x, y: [y, -x - 0.1 * y + 0.5 * np.cos(1.7 * t)],
        [2.0, 0.0],
        np.linspace(0, 100, 2000),
        slic.Polynomial(2) + slic.Terms("cos(w*t)", "sin(w*t)", parameters={"w": (0.2, 8.0)}),
        [{"y"}, {"x", "y", "cos(w*t)"}],
        {"w": 1.7},
    ),
    "Lotka–Volterra, with needless constants": Case(
        lambda t, x, y: [x - 0.5 * x * y, 0.3 * x * y - 0.8 * y],
        [1.0, 1.0],
        np.linspace(0, 40, 2000),
        slic.Polynomial(2)
        + slic.Terms(HOLLING, "cos(w*t)", parameters={"a": (0.0, 5.0), "w": (0.2, 8.0)}),
        [{"x", "x*y"}, {"y", "x*y"}],
        {},
    ),
}


def study(name: str, case: Case, method: str, draws: int, noise: float) -> None:
    field = lambda t, state: case.rates(t, *state)
    clean = solve_ivp(field, case.t[[0, -1]], case.start, t_eval=case.t, rtol=1e-10, atol=1e-12).y.T
    right, misses, covered, seconds = 0, [], [], []
    for seed in range(draws):
        x = clean + noise * clean.std(axis=0) * np.random.default_rng(seed).normal(size=clean.shape)
        began = time.process_time()
        model = slic.discover(x, case.t, library=case.library, method=method)
        coefficients = np.asarray(model.coefficients)
        seconds.append(time.process_time() - began)
        right += case.terms == [{model.terms[i] for i in np.flatnonzero(c)} for c in coefficients.T]
        for key, truth in case.parameters.items():
            miss = abs(float(model.parameters[key]) - truth)
            misses.append(miss / truth)
            covered.append(miss <= 2 * float(model.parameter_errors[key]))
    line = f"{name}: right terms {right}/{draws}"
    if misses:
        line += f", constant within 5% {np.sum(np.array(misses) < 0.05)}/{draws}"
        line += f" (median {np.nanmedian(misses):.2%}), within two errors {sum(covered)}/{draws}"
    print(f"{line}, first call {seconds[0]:.1f} s, then {1e3 * np.median(seconds):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--noise", type=float, default=0.03)
    options = parser.parse_args()
    for name, case in CASES.items():
        study(name, case, options.method, options.draws, options.noise)
