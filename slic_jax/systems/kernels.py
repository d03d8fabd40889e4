"""Simulated aggregation experiments of the SLIC paper's size, one for each physical kernel."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._aggregation.solver import smoluchowski
from .._aggregation.terms import MECHANISMS, named_values
from .._data.arguments import one_of


@dataclasses.dataclass(frozen=True)
class AggregationSystem:
    """A known kernel and a way to sample it. Vary any field with `dataclasses.replace`."""

    mechanisms: Mapping[str, float]
    """Each mechanism's rate between a monomer and a dimer."""
    df: float = 2.0
    start: tuple[float, ...] = (1.0,)
    """The first concentrations of 1-mers, 2-mers and so on."""
    growth: float = 5.0
    """The record ends when the mean cluster size has grown by about this factor."""
    frames: int = 28
    sizes: int = 50
    hidden: int = 0
    """How many larger sizes exist unobserved. With none, the observed mass is conserved."""

    def kernel(self, i: Any, j: Any) -> np.ndarray:
        i, j = np.broadcast_arrays(i, j)
        values, units = named_values(i, j, self.df), named_values(1, 2, self.df)
        rates = {one_of(name, MECHANISMS, "mechanisms"): r for name, r in self.mechanisms.items()}
        parts = (rate * values[name] / units[name] for name, rate in rates.items())
        return sum(parts, np.zeros(values["i"].shape))

    @property
    def n0(self) -> np.ndarray:
        return np.pad(self.start, (0, self.sizes + self.hidden - len(self.start)))

    @functools.cached_property
    def t(self) -> np.ndarray:
        # The time that a constant kernel would take brackets that of the others.
        guess = 2 * (self.growth - 1) / (self.kernel(1, 2) * sum(self.start))
        times = guess * np.append(0, np.geomspace(1 / 64, 2, self.frames - 1))
        numbers = np.asarray(smoluchowski(self.kernel, self.n0, times).states).sum(axis=1)
        return np.linspace(0, np.interp(self.growth, numbers[0] / numbers, times), self.frames)

    def solve(self) -> np.ndarray:
        """Noise-free concentrations of shape (frames, sizes)."""
        states = smoluchowski(self.kernel, self.n0, self.t).states
        return np.maximum(np.asarray(states, float)[:, : self.sizes], 0)

    def measure(self, seed: int, noise: float = 0.05, counts: float | None = None) -> np.ndarray:
        """Concentrations with proportional `noise`.

        With `counts`, the number of clusters seen in the first frame, each bin is counted as well.
        """
        random, n = np.random.default_rng(seed), self.solve()
        if counts is not None:
            volume = counts / sum(self.start)
            n = random.poisson(volume * n) / volume
        return n * (1 + noise * random.normal(size=n.shape))


KERNELS = {
    "constant": AggregationSystem({"constant": 0.032}),
    "brownian": AggregationSystem({"brownian": 0.032}),
    "shear": AggregationSystem({"shear": 0.032}),
    # Equal spheres settle at equal speeds and never meet, so monomers alone would stay as they are.
    "sedimentation": AggregationSystem({"sedimentation": 0.032}, start=(1.0, 0.3, 0.1)),
}
