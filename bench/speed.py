"""Time slic_jax beside PySINDy in one run, on three Lorenz runs of 1,000 samples with 5% noise.

python bench/speed.py [--replicates 1000]
"""

import argparse
import dataclasses
import itertools
import time
from collections.abc import Callable

import jax
import numpy as np
import peer

import slic_jax as slic
from slic_jax import systems

STEP = 0.01
ROUNDS = 5


def lorenz_replicates(count: int) -> np.ndarray:
    system = dataclasses.replace(systems.lorenz, step=STEP, duration=9.99)
    clean = np.asarray(system.solve([[-8, 8, 27], [5, -3, 20], [1, 9, 35]]), float)
    noise = np.random.default_rng(0).standard_normal((count, *clean.shape))
    return clean + 0.05 * clean.std(axis=(0, 1)) * noise


def seconds(*calls: tuple[Callable, int]) -> np.ndarray:
    """The median warm time of each (call, repeats). They take turns, as the machine drifts."""

    def once(call: Callable) -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    rounds = [
        [np.median([once(call) for _ in range(repeats)]) for call, repeats in calls]
        for _ in range(1 + ROUNDS)
    ]
    return np.median(rounds[1:], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    xs = lorenz_replicates(parser.parse_args().replicates)
    records = itertools.cycle(xs)
    rows = [slic.weak_form(x, STEP) for x in xs]
    thetas, ys = (np.array([row[i] for row in rows], float) for i in range(2))
    regress = lambda pair: slic.sparse_regression(*pair).coefficients
    regress_all = jax.jit(lambda *each: jax.lax.map(regress, each, batch_size=20))

    def compare(name: str, peers: Callable, single: Callable, batch: Callable) -> None:
        theirs, one, whole = seconds((peers, 5), (single, 30), (batch, 1))
        each = whole / len(xs)
        print(
            f"| {name} | {1e3 * theirs:.1f} ms | {1e3 * one:.2f} ms, {theirs / one:.1f}× | "
            f"{1e3 * each:.2f} ms, {theirs / each:.1f}× |"
        )

    print(
        f"| {jax.devices()[0].device_kind} | PySINDy | One warm call | Per replicate of {len(xs)} "
        "|\n|---|---|---|---|"
    )
    for name, theirs, method in [
        ("weak, against its weak form", peer.weak, "weak"),
        ("auto, against its weak form", peer.weak, "auto"),
        ("weak, against its smoothed differences", peer.smoothed_differences, "weak"),
    ]:
        compare(
            name,
            lambda f=theirs: f(next(records), STEP).coefficients(),
            lambda m=method: slic.discover(next(records), STEP, method=m),
            lambda m=method: slic.discover_batch(xs, STEP, method=m, progress=False),
        )
    compare(
        "sparse_regression, against its STLSQ",
        lambda: peer.stlsq(thetas[0], ys[0]).coef_,
        lambda: slic.sparse_regression(thetas[0], ys[0]),
        lambda: regress_all(thetas, ys),
    )


if __name__ == "__main__":
    main()
