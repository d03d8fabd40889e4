"""Recovery of aggregation kernels from simulated data: python bench/kernels.py [--help]."""

import argparse
import dataclasses
import time

import numpy as np

import slic_jax as slic
from slic_jax.systems import KERNELS, AggregationSystem

SYSTEMS = KERNELS | {"mixture": AggregationSystem({"brownian": 0.024, "shear": 0.008})}
PAIRS = np.indices((15, 15)) + 1
# Each study is a name for the data, changes to the systems, and the noise.
STUDIES = {
    "proportional": ({}, {"noise": 0.05}),
    "counting": ({}, {"noise": 0.0, "counts": 10_000}),
    "outgrown": ({"hidden": 100, "growth": 10.0}, {"noise": 0.05}),
    "missing": ({}, {"noise": 0.05}),
    "dropped": ({}, {"noise": 0.05}),
    "binned": ({}, {"noise": 0.0}),
}
# Twelve bins, evenly spaced in the logarithm as far as whole sizes allow.
EDGES = np.array([1, 2, 3, 4, 5, 7, 9, 12, 16, 21, 28, 38, 51])


def reported(data: str, n: np.ndarray, seed: int) -> tuple[np.ndarray, dict]:
    """A fifth of the values or of the frames may be lost, or the sizes binned with 5% noise."""
    random = np.random.default_rng([1, seed])
    if data == "binned":
        sums = np.add.reduceat(n, EDGES[:-1] - 1, axis=1)
        return sums * (1 + 0.05 * random.normal(size=sums.shape)), {"bins": EDGES}
    if data in ("missing", "dropped"):
        return np.where(
            random.random(n.shape if data == "missing" else (len(n), 1)) < 0.2, np.nan, n
        ), {}
    return n, {}


def study(data: str, system: AggregationSystem, noise: dict, method: str, draws: int) -> str:
    results, seconds = [], []
    for seed, df in enumerate(np.random.default_rng(0).uniform(1.6, 2.8, draws)):
        drawn = dataclasses.replace(system, df=df)
        n, options = reported(data, drawn.measure(seed, **noise), seed)
        began = time.process_time()
        model = slic.discover_kernel(n, drawn.t, method=method, **options)
        chosen = model.chosen
        seconds.append(time.process_time() - began)
        truth = drawn.kernel(*PAIRS)
        worst = np.max(np.abs(model.kernel(*PAIRS) - truth)[truth > 0] / truth[truth > 0])
        miss, error = abs(model.parameters["df"] - df), model.parameter_errors["df"]
        doubted = not model.adequate or any("rule out" in note for note in model.notes)
        right = set(chosen) == set(system.mechanisms)
        silent = not right and not doubted
        results.append((right, worst < 0.05, miss < 0.05, miss < 2 * error, silent, worst))
    *counts, worst = np.array(results, float).T
    cells = [f"{count.sum():.0f}" for count in counts]
    cells += [f"{np.median(worst):.1%}", f"{np.median(seconds[1:] or seconds):.2f} s"]
    return " | ".join(cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--kernels", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    print(
        f"| Data | Kernel | Right mechanism (of {options.draws}) | Within 5% | df within 0.05 "
        "| df within two errors | Wrong with no warning | Median error | Warm call |"
    )
    for data in options.studies:
        changes, noise = STUDIES[data]
        for name in options.kernels:
            system = SYSTEMS[name]
            row = study(
                data, dataclasses.replace(system, **changes), noise, options.method, options.draws
            )
            print(f"| {data} | {name} | {row} |", flush=True)
