"""A record's values at earlier times, as further inputs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from .._data.layouts import LEAST_SAMPLES
from .._data.reading import Measurements
from .._data.record import Run
from .._pointwise.signals import with_signals
from .signals import smoothed

Curve = Callable[[np.ndarray], np.ndarray]


def _curve(run: Run, elapsed: np.ndarray, values: np.ndarray, smooth: bool) -> Curve:
    """NaN within a hole or a gap. An input may jump, so its samples are joined by lines."""
    known = np.isfinite(values)
    broken = ~(known[1:] & known[:-1]) | (run.steps == 0)
    if known.sum() < 2:
        return lambda at: np.full_like(at, np.nan)
    line = lambda at: np.interp(at, elapsed[known], values[known])
    joined = CubicSpline(elapsed[known], values[known]) if smooth else line
    link = lambda at: np.clip(np.searchsorted(elapsed, at) - 1, 0, len(broken) - 1)
    return lambda at: np.where(broken[link(at)], np.nan, joined(at))


class Past(NamedTuple):
    data: Measurements
    elapsed: list[np.ndarray]
    curves: list[dict[str, Curve]]
    """For each run, its smoothed states and its inputs."""
    step: float
    frequency: float
    """Of the fastest state, in radians a sample."""

    @staticmethod
    def of(data: Measurements, order: int) -> "Past":
        states, frequency = smoothed(data, order)
        elapsed = [np.append(0, np.cumsum(run.spans)) for run in data.runs]
        curves = [
            {
                name: _curve(
                    run,
                    times,
                    (own if name in data.names else run.values)[:, i],
                    name in data.names,
                )
                for i, name in enumerate(data.names + data.inputs)
            }
            for run, times, own in zip(data.runs, elapsed, states)
        ]
        step = float(np.median(np.concatenate([run.spans for run in data.runs])))
        return Past(data, elapsed, curves, step, frequency)

    def earlier(self, variable: str, lag: float) -> list[np.ndarray]:
        return [own[variable](times - lag) for own, times in zip(self.curves, self.elapsed)]

    def record(self, signals: Mapping[str, list[np.ndarray]], longest: float) -> Measurements:
        """With these signals, from `longest` after the start of each run."""
        kept = [
            slice(int(np.searchsorted(t, longest - 1e-6 * self.step)), None) for t in self.elapsed
        ]
        data = with_signals(
            self.data, [dict(zip(signals, own)) for own in zip(*signals.values())], kept
        )
        if sum(len(run.values) for run in data.runs) < LEAST_SAMPLES:
            raise ValueError(
                f"library: a delay of up to {longest:g} leaves too few samples, since the "
                f"longest run lasts {max(times[-1] for times in self.elapsed):g}."
            )
        return data
