"""The dysts suite: every flow of dysts 0.96 that is an autonomous cubic in at most four states.

Each is sampled 100 times per dominant period. The first 1,000 samples are dropped, and the next
3,000 are cut into three runs. The flows are from William Gilpin's dysts package.
"""

import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

CACHE = Path(__file__).parent.parent / "results" / "dysts.npz"


class Flow(NamedTuple):
    name: str
    runs: np.ndarray  # (3, 1000, states)
    step: float
    coefficients: np.ndarray  # (terms, states), in the order of Polynomial(3)


def _cubic_terms(points: np.ndarray) -> np.ndarray:
    states = range(points.shape[1])
    powers = (itertools.combinations_with_replacement(states, degree) for degree in range(4))
    return np.stack([points[:, list(p)].prod(axis=1) for p in itertools.chain(*powers)], axis=1)


def _cubic_coefficients(system) -> np.ndarray | None:
    """The right side's coefficients, or None if it is not an autonomous cubic."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((300, len(system.ic))) * rng.choice([1, 30], (300, 1))
    rates = np.array([system.rhs(point, rng.uniform(0, 10)) for point in points], dtype=float)
    if not np.isfinite(rates).all():
        return None
    terms = _cubic_terms(points)
    coefficients = np.linalg.lstsq(terms, rates)[0]
    size = np.abs(rates).max(axis=0)
    if (np.abs(terms @ coefficients - rates) > 1e-11 * size).any():
        return None
    return np.where(np.abs(coefficients) > 1e-8, coefficients, 0.0)


def _simulate() -> list[Flow]:
    import dysts.flows
    from dysts.systems import get_attractor_list

    flows = []
    for name in get_attractor_list("continuous_no_delay"):
        system = getattr(dysts.flows, name)()
        coefficients = _cubic_coefficients(system) if len(system.ic) <= 4 else None
        if coefficients is None:
            continue
        step = system.period / 100
        times = step * np.arange(4000)
        path = solve_ivp(
            lambda t, x, system=system: system.rhs(x, t),
            (0, times[-1]),
            system.ic,
            t_eval=times,
            method="LSODA",
            rtol=1e-11,
            atol=1e-12,
        )
        flows.append(Flow(name, path.y.T[1000:].reshape(3, 1000, -1), step, coefficients))
    return flows


def load() -> list[Flow]:
    """The suite, simulated on first use and then read from `results/`."""
    if not CACHE.exists():
        with warnings.catch_warnings(action="ignore"):
            flows = _simulate()
        CACHE.parent.mkdir(exist_ok=True)
        np.savez(CACHE, **{f"{f.name}.{k}": getattr(f, k) for f in flows for k in Flow._fields[1:]})
    with np.load(CACHE) as saved:
        names = sorted({key.split(".")[0] for key in saved})
        return [
            Flow(n, saved[f"{n}.runs"], float(saved[f"{n}.step"]), saved[f"{n}.coefficients"])
            for n in names
        ]


def with_noise(flow: Flow, level: float, seed: int = 0) -> np.ndarray:
    """The runs plus Gaussian noise of `level` times each state's standard deviation."""
    rng = np.random.default_rng([seed, round(100 * level), *flow.name.encode()])
    return flow.runs + level * flow.runs.std(axis=(0, 1)) * rng.standard_normal(flow.runs.shape)
