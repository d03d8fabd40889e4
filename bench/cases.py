"""The recovery benchmarks, as streams of noisy records with their true coefficients."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import dysts_suite
import jax
import numpy as np
from scipy.signal import lfilter

import slic_jax as slic
from slic_jax import systems

jax.config.update("jax_enable_x64", True)


class Case(NamedTuple):
    group: str  # the row of the table that this case counts towards
    name: str
    x: np.ndarray  # (runs, time, states)
    step: float
    options: dict
    truth: np.ndarray


def paper_odes(levels: tuple[int, ...], draws: int) -> Iterator[Case]:
    """The paper's six ODEs, with fresh starting points and noise in each draw."""
    for (index, (name, system)), level in itertools.product(
        enumerate(systems.ODES.items()), levels
    ):
        for draw in range(draws):
            starts, noise = jax.random.split(
                jax.random.key(1_000_000 * index + 1000 * level + draw)
            )
            x = systems.add_noise(noise, system.simulate(starts), level / 100)
            yield Case(
                f"{level}%", name, np.asarray(x), system.step, system.options, system.coefficients
            )


def dysts(levels: tuple[int, ...], draws: int) -> Iterator[Case]:
    for flow, level, draw in itertools.product(dysts_suite.load(), levels, range(draws)):
        half = "A–L" if flow.name[0] <= "L" else "M–Z"
        x = dysts_suite.with_noise(flow, level / 100, draw)
        yield Case(
            f"{half} {level}%",
            flow.name,
            x,
            flow.step,
            {"library": slic.Polynomial(3)},
            flow.coefficients,
        )


def short_lorenz(levels: tuple[int, ...], draws: int) -> Iterator[Case]:
    """One run of 1,000 samples, with noise as a share of the whole array's standard deviation."""
    system = dataclasses.replace(
        systems.lorenz, step=0.01, duration=9.99, library=slic.Polynomial(2)
    )
    clean = np.asarray(system.solve([[-8, 8, 27]]))
    for level, draw in itertools.product(levels, range(draws)):
        noise = np.random.default_rng([level, draw]).standard_normal(clean.shape)
        x = clean + level / 100 * clean.std() * noise
        yield Case(f"{level}%", "Lorenz", x, system.step, system.options, system.coefficients)


def _coloured(correlation: float) -> Callable:
    gain = [np.sqrt(1 - correlation**2)]
    return lambda rng, x: lfilter(gain, [1, -correlation], rng.standard_normal(x.shape), axis=1)


# Each has unit variance.
NOISES = {
    "uniform": lambda rng, x: rng.uniform(-np.sqrt(3), np.sqrt(3), x.shape),
    "heavy-tailed (t, 3)": lambda rng, x: rng.standard_t(3, x.shape) / np.sqrt(3),
    "coloured (AR 0.5)": _coloured(0.5),
    "coloured (AR 0.9)": _coloured(0.9),
    "multiplicative": lambda rng, x: (
        rng.standard_normal(x.shape) * x / np.sqrt(np.mean(x**2, axis=(0, 1)))
    ),
}


def other_noise(levels: tuple[int, ...], draws: int) -> Iterator[Case]:
    """The dysts suite under other kinds of noise, and thinned to 20, 10 and 5 samples a period."""
    options = {"library": slic.Polynomial(3)}
    for flow, level, draw in itertools.product(dysts_suite.load(), levels, range(draws)):
        rng = np.random.default_rng([draw, level, *flow.name.encode()])
        for kind, noise in NOISES.items():
            x = flow.runs + level / 100 * flow.runs.std(axis=(0, 1)) * noise(rng, flow.runs)
            yield Case(f"{kind} {level}%", flow.name, x, flow.step, options, flow.coefficients)
        for skip in (5, 10, 20):
            x = dysts_suite.with_noise(flow, level / 500, draw)[:, ::skip]
            group = f"{100 // skip} per period {level / 5:g}%"
            yield Case(group, flow.name, x, skip * flow.step, options, flow.coefficients)


# Each suite with its default noise levels, in percent, and number of draws.
SUITES = {
    "paper": (paper_odes, (0, 5, 10, 20, 30, 40), 25),
    "paper-heavy": (paper_odes, (60, 80, 100), 25),
    "dysts": (dysts, (1, 5, 10, 20), 1),
    "short-lorenz": (short_lorenz, (10, 20, 30, 40), 100),
    "other-noise": (other_noise, (5,), 1),
}
