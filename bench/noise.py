"""Systems that noise drives, and the coverage of intervals under each kind of noise.

python bench/noise.py stochastic|peer|diffusion|coverage|lacking|maps [--draws N] [--first SEED]

Seeds under 100 were used while the method was designed.
"""

import argparse
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import slic_jax as slic
from slic_jax import metrics
from slic_jax._terms.basis import bind
from slic_jax._terms.scope import Scope

jax.config.update("jax_enable_x64", True)
Row = tuple[str, list[dict], Callable, float]
"""A name, the true equations, a fit as a function of a generator, and the process noise."""

# The drift, its terms, the noise's amplitude, the step, the samples and the library's degree.
DRIVEN = {
    "Double well": (lambda x: [x - x**3], [{"x": 1, "x**3": -1}], 0.7, 0.05, 10_000, 5),
    "Spiral": (
        lambda x, y: [2 * y - x, -2 * x - y / 2],
        [{"x": -1, "y": 2}, {"x": -2, "y": -0.5}], 1, 0.03, 10_000, 3,
    ),
    "Oscillator": (
        lambda x, y: [y, y - x - x**2 * y],
        [{"y": 1}, {"x": -1, "y": 1, "x**2*y": -1}], 0.4, 0.04, 10_000, 3,
    ),
    "Lorenz": (
        lambda x, y, z: [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z],
        [{"x": -10, "y": 10}, {"x": 28, "y": -1, "x*z": -1}, {"z": -8 / 3, "x*y": 1}],
        8, 0.01, 30_000, 2,
    ),
}  # fmt: skip
WAYS = {"as it is": (0, 1), "10% noise": (0.1, 1), "30% noise": (0.3, 1), "every eighth": (0, 8)}
PREDATION = [{"x": 1, "x*y": -0.5}, {"y": -0.75, "x*y": 0.25}]


def noisy(rng: np.random.Generator, x: np.ndarray, level: float) -> np.ndarray:
    return x + level * x.std(axis=0) * rng.standard_normal(x.shape)


@functools.partial(jax.jit, static_argnums=0)
def heun(drift: Callable, h: float, kicks: jax.Array) -> jax.Array:
    def step(x, kick):
        rates = lambda x: jnp.array(drift(*x))
        return x + h / 2 * (rates(x) + rates(x + h * rates(x) + kick)) + kick, x

    return jax.lax.scan(step, jnp.ones_like(kicks[0]), kicks)[1]


def stochastic(discover: Callable = slic.discover) -> Iterator[Row]:
    def fit(system, level, skip, rng):
        drift, truth, amplitude, step, samples, degree = system
        kicks = amplitude * np.sqrt(step / 10) * rng.standard_normal((10 * samples, len(truth)))
        x = noisy(rng, np.asarray(heun(drift, step / 10, kicks))[:: 10 * skip], level)
        return discover(x, step * skip, library=slic.Polynomial(degree))

    for name, system in DRIVEN.items():
        for way, (level, skip) in WAYS.items():
            yield (
                f"{name}, {way}",
                system[1],
                functools.partial(fit, system, level, skip),
                system[2],
            )


def peer() -> Iterator[Row]:
    """The same under SFI's estimator for noisy records. It needs StochasticForceInference 2.0."""
    from SFI import OverdampedLangevinInference, TrajectoryCollection
    from SFI.bases import monomials_up_to

    def discover(x, step, library):
        inference = OverdampedLangevinInference(TrajectoryCollection.from_arrays(X=x, dt=step))
        inference.infer_force(monomials_up_to(order=library.degree, dim=x.shape[1], rank="vector"))
        inference.sparsify_force(criterion="PASTIS")
        found = np.reshape(inference.force_coefficients_full, (-1, x.shape[1]))
        terms = bind(library, Scope(tuple("xyz"[: x.shape[1]]))).names
        unknown = SimpleNamespace(process=np.nan)
        return SimpleNamespace(
            terms=terms, coefficients=found, standard_errors=np.nan, adequate=np.nan, noise=unknown
        )

    return stochastic(discover)


def diffusion() -> Iterator[Row]:
    """Here a fit is exact only if its diffusion has the right terms too."""

    def checked(model, products):
        if np.flatnonzero(model.noise.squared).tolist() != products:
            return dataclasses.replace(model, fit=model.fit.in_units(0))
        return model

    def growth(level, rng):
        # With x = exp(z) the noise is additive, and Itô's rule takes g²/2 off the drift.
        kicks = 0.3 * np.sqrt(0.02) * rng.standard_normal((200_000, 1))
        x = np.exp(np.asarray(heun(_log_growth, 0.02, kicks))[::10])
        return checked(slic.discover(noisy(rng, x, level), 0.2), [2])

    def langevin(level, rng):
        kicks = [0, 0.5] * (np.sqrt(0.01) * rng.standard_normal((100_000, 2)))
        x = np.asarray(heun(_well, 0.01, kicks))[::10, 0]
        return checked(slic.discover(noisy(rng, x, level), 0.1, order=2), [])

    for level in (0, 0.05):
        name, truth = f"{level:.0%} noise", [{"x": 1, "x**3": -1, "x_t": -0.5}]
        yield f"Growth, {name}", [{"x": 1, "x**2": -1}], functools.partial(growth, level), 0.3
        yield f"Langevin, {name}", truth, functools.partial(langevin, level), 0.5


def _log_growth(z):
    return [1 - jnp.exp(z) - 0.045]


def _well(x, v):
    return [v, x - x**3 - v / 2]


def lacking() -> Iterator[Row]:
    """The libraries lack a term, so no fit should be adequate."""

    def fit(drift, truth, amplitude, step, samples, library, rng):
        kicks = amplitude * np.sqrt(step / 10) * rng.standard_normal((10 * samples, len(truth)))
        x = np.asarray(heun(drift, step / 10, kicks))[::10]
        return slic.discover(noisy(rng, x, 0.05), step, library=slic.Polynomial(library))

    for name, degree in [("Double well", 2), ("Oscillator", 2), ("Lorenz", 1)]:
        drift, truth, amplitude, step, samples, _ = DRIVEN[name]
        for way, size in [("driven", amplitude), ("not driven", 0)][: 1 + (len(truth) > 1)]:
            own = functools.partial(fit, drift, truth, size, step, min(samples, 5000), degree)
            yield f"{name}, {way}", [{}] * len(truth), own, 0


def coverage() -> Iterator[Row]:
    t = np.linspace(0, 40, 2000)
    rates = lambda _, s: [s[0] - 0.5 * s[0] * s[1], 0.25 * s[0] * s[1] - 0.75 * s[1]]
    x = solve_ivp(rates, (0, 40), [5, 1], t_eval=t, rtol=1e-10, atol=1e-12).y.T
    filtered = lambda *taps: lambda rng: x + lfilter(*taps, noisy(rng, x, 0.05) - x, axis=0)
    readings = {
        "White": lambda rng: noisy(rng, x, 0.05),
        "Correlated by 0.9": filtered([0.436], [1, -0.9]),
        "Averaged over 5": filtered(np.ones(5) / 5**0.5, [1]),
        "Proportional": lambda rng: x * (1 + 0.1 * rng.standard_normal(x.shape)),
        "Poisson": lambda rng: rng.poisson(10 * x) / 10,
        "Quantised": lambda rng: np.round(5 * noisy(rng, x, 0.02)) / 5,
    }
    for name, read in readings.items():
        yield name, PREDATION, lambda rng, read=read: slic.discover(read(rng), t), 0


def maps() -> Iterator[Row]:
    def fit(following, states, rng):
        orbit = [rng.uniform(0.1, 0.3, states)]
        for _ in range(1019):
            orbit.append(following(*orbit[-1]))
        return slic.discover_map(noisy(rng, np.array(orbit[20:]), 0.05))

    logistic, henon = lambda x: [3.9 * x * (1 - x)], lambda x, y: [1 - 1.4 * x**2 + y, 0.3 * x]
    yield "Logistic", [{"x": 3.9, "x**2": -3.9}], functools.partial(fit, logistic, 1), 0
    yield "Hénon", [{"1": 1, "y": 1, "x**2": -1.4}, {"x": 0.3}], functools.partial(fit, henon, 2), 0


def main() -> None:
    suites = {
        suite.__name__: suite for suite in (stochastic, peer, diffusion, coverage, lacking, maps)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--first", type=int, default=100)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Mean of empty slice")  # A column that does not apply.
    print("| Case | Exact | Adequate | Covered | Process noise | Seconds |\n" + "|---" * 6 + "|")
    for name, equations, fit, amplitude in suites[args.suite]():
        rows = []
        for seed in range(args.first, args.first + args.draws):
            began, model = time.perf_counter(), fit(np.random.default_rng(seed))
            truth = metrics.coefficient_matrix(equations, model.terms)
            found, process = np.asarray(model.coefficients), np.asarray(model.noise.process)
            exact = np.array_equal(found != 0, truth != 0)
            covered = np.mean((abs(found - truth) < 1.96 * model.standard_errors)[truth != 0])
            off = np.abs(process / amplitude - 1).max() if amplitude else process.any()
            seconds = time.perf_counter() - began
            rows.append((exact, model.adequate, covered if exact else np.nan, off, seconds))
        exact, adequate, covered, off, _ = np.nanmean(np.array(rows, float), axis=0)
        print(
            f"| {name} | {exact:.0%} | {adequate:.0%} | {covered:.0%} | "
            f"{'off by' if amplitude else 'reported in'} {off:.0%} | "
            f"{np.median([row[-1] for row in rows]):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
