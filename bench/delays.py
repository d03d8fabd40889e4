"""Delays, lags and mass matrices.

python bench/delays.py delays | lags | double-pendulum [--draws N] [--seed N]
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from scipy.integrate import solve_ivp

import slic_jax as slic

jax.config.update("jax_enable_x64", True)


def chosen_terms(model: slic.Model) -> list[set[str]]:
    return [
        set(np.array(model.terms)[own != 0].tolist()) for own in np.asarray(model.coefficients).T
    ]


def noisy(x: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    return x + level * x.std(axis=0) * rng.standard_normal(x.shape)


def delayed_run(
    rate: Callable, delay: float, start: float, step: float, samples: int
) -> np.ndarray:
    """From a constant history, by Heun's method on a grid that holds the delay 2,000 times."""
    h, x = delay / 2000, [start] * 2001
    while (len(x) - 2001) * h < step * samples:
        slope = rate(x[-1], x[-2001])
        x.append(x[-1] + h / 2 * (slope + rate(x[-1] + h * slope, x[-2000])))
    return np.interp(step * np.arange(samples), h * np.arange(len(x) - 2000), x[2000:])


def hutchinson(rng: np.random.Generator) -> tuple:
    x = delayed_run(lambda x, past: 1.8 * x * (1 - past), 1.0, rng.uniform(0.2, 0.8), 0.03, 1500)
    library = slic.Polynomial(2) + slic.Polynomial(1) * slic.Terms(
        "x(t - s)", parameters={"s": (0, 3)}
    )
    return x, 0.03, {"library": library}, {"x", "x*x(t - s)"}, 1.0


def mackey_glass(rng: np.random.Generator, exponent: str = "10") -> tuple:
    x = delayed_run(
        lambda x, past: 0.2 * past / (1 + past**10) - 0.1 * x, 17, rng.uniform(0.5, 1.3), 0.5, 1500
    )
    form = f"x(t - s)/(1 + x(t - s)**{exponent})"
    bounds = {"s": (5, 30)} | ({"n": (2, 20)} if exponent == "n" else {})
    library = slic.Polynomial(2) + slic.Terms("x(t - s)", form, parameters=bounds)
    return x, 0.5, {"library": library}, {"x", form}, 17.0


def dead_time(rng: np.random.Generator) -> tuple:
    """2 x' = 1.5 u(t − 1.37) − x, for an input that is held at random levels. This is exact."""
    t, levels = 0.05 * np.arange(1500), rng.standard_normal(30)
    since = np.maximum(t[:, None] - 1.37 - 2.5 * np.arange(30), 0)
    x = 1.5 * (1 - np.exp(-since / 2)) @ np.diff(levels, prepend=0)
    library = slic.Polynomial(2) + slic.Terms("u(t - s)", parameters={"s": (0.1, 4)})
    return (
        x,
        0.05,
        {"library": library, "inputs": {"u": np.repeat(levels, 50)}},
        {"x", "u(t - s)"},
        1.37,
    )


def delays(options: argparse.Namespace) -> None:
    cases = {
        "Delayed logistic growth": hutchinson,
        "Mackey–Glass": mackey_glass,
        "Mackey–Glass, exponent unknown": lambda rng: mackey_glass(rng, "n"),
        "Dead time": dead_time,
    }
    for name, case in cases.items():
        results = []
        for draw in range(options.draws):
            rng = np.random.default_rng([options.seed, draw])
            (x, step, given, terms, delay), began = case(rng), time.process_time()
            model = slic.discover(noisy(x, 0.02, rng), step, **given)
            miss = np.nan_to_num(abs(float(model.parameters["s"]) - delay), nan=np.inf)
            right = chosen_terms(model) == [terms] and miss < 0.02 * delay
            covered = miss < 2 * model.parameter_errors["s"]
            results.append(
                (right, miss / delay, covered, model.adequate, time.process_time() - began)
            )
            if options.verbose and not (draw and right):
                print(model)
        right, error, covered, adequate, seconds = np.array(results, float).T
        print(
            f"{name}: {right.sum():.0f} of {len(right)} right; median error of the delay "
            f"{np.median(error):.2%}, within two standard errors in {covered.sum():.0f}; "
            f"{adequate.sum():.0f} adequate; {np.median(seconds):.1f} s"
        )


def lags(options: argparse.Namespace) -> None:
    for count in (1, 2, 3):
        right = 0
        for draw in range(options.draws):
            rng = np.random.default_rng([options.seed, draw])
            x = list(rng.uniform(0, 0.2, 2))
            for _ in range(1098):
                x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
            model = slic.discover_map(noisy(np.array(x[100:]), 0.02, rng), lags=count)
            exact = chosen_terms(model) == [{"1", "x**2", "x(t - 1)"}]
            right += exact
            if options.verbose and not (draw and exact):
                print(model)
        print(f"Hénon from x alone, lags={count}: {right} of {options.draws} exact")


PENDULUM_LIBRARY = (
    slic.Polynomial(1)
    + slic.Fourier(1, of=["x", "y"])
    + slic.Terms("1", "x_tt", "y_tt", "x_t**2", "y_t**2", "x_t*y_t")
    * slic.Terms("1", "sin(x - y)", "cos(x - y)")
)


def _swing(_: float, state: np.ndarray) -> list:
    """Two equal masses on rods of one metre."""
    x, y, x_t, y_t = state
    mass = [[2, np.cos(x - y)], [np.cos(x - y), 1]]
    forces = [
        -(y_t**2) * np.sin(x - y) - 19.62 * np.sin(x),
        x_t**2 * np.sin(x - y) - 9.81 * np.sin(y),
    ]
    return [x_t, y_t, *np.linalg.solve(mass, forces)]


def forecast_error(model: slic.ODEModel, t: np.ndarray, angles: np.ndarray) -> float:
    """The median, over every fifth start, of the RMS error of both angles in the next 50 samples.

    A start's velocity is that of a quartic through the nine samples around it.
    """
    errors = []
    for i in range(4, len(t) - 50, 5):
        rates = np.polyfit(t[i - 4 : i + 5] - t[i], angles[i - 4 : i + 5], 4)[-2]
        run = model.simulate(np.append(angles[i], rates), t[i : i + 51])
        errors.append(np.sqrt(np.mean((run.states[1:, :2] - angles[i + 1 : i + 51]) ** 2)))
    return float(np.median(np.nan_to_num(errors, nan=np.inf)))


def double_pendulum(options: argparse.Namespace) -> None:
    truth = [
        {"sin(x)", "y_tt*cos(x - y)", "y_t**2*sin(x - y)"},
        {"sin(y)", "x_tt*cos(x - y)", "x_t**2*sin(x - y)"},
    ]
    right, t = 0, 0.01 * np.arange(2000)
    for draw in range(options.draws):
        rng = np.random.default_rng([options.seed, draw])
        start = [*rng.uniform(0.8, 1.6, 2) * rng.choice([-1, 1], 2), 0, 0]
        x = solve_ivp(_swing, t[[0, -1]], start, "DOP853", t, rtol=1e-10, atol=1e-10).y[:2].T
        model = slic.discover(noisy(x, 0.01, rng), 0.01, order=2, library=PENDULUM_LIBRARY)
        right += chosen_terms(model) == truth
        if options.verbose and not (draw and chosen_terms(model) == truth):
            print(x.std(axis=0), model)
    print(f"Simulated, 1% noise: {right} of {options.draws} exact")

    table = np.loadtxt(Path(os.environ["SLIC_JAX_DATA"]) / "double_pendulum.txt", skiprows=1)
    first, second = (table[table[:, 0] == run][:, 1:4] for run in (0, 1))
    for name, library in {"Mass matrix": PENDULUM_LIBRARY, "Cubic": slic.Polynomial(3)}.items():
        model = slic.discover(first[:600, 1:], first[:600, 0], order=2, library=library)
        print(model if options.verbose else "", end="\n" * options.verbose)
        runs = {"the rest of run 0": first[600:], "run 1": second}
        # The cubic blows up on the second run, where each forecast then takes seconds.
        for label, run in list(runs.items())[: 1 + (name != "Cubic")]:
            error = forecast_error(model, run[:, 0], run[:, 1:])
            print(f"Measured, {name}: {error:.3f} rad on {label}", flush=True)


def main() -> None:
    tasks = {"delays": delays, "lags": lags, "double-pendulum": double_pendulum}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="the method was tuned on seed 0")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    tasks[options.task](options)


if __name__ == "__main__":
    main()
