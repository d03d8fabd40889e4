"""The scan for an unknown delay."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from .._data.reading import Measurements
from .._data.record import pack
from .._runtime.modes import on_host
from .._runtime.precision import precision_for
from .._terms.right_side import right_side
from .model import ODEModel
from .pipeline import prepare

# The scan's spacing in radians of the fastest state, its bounds in points, and the dips refined.
_SPACING, _FEWEST_POINTS, _MOST_POINTS, _DIPS = 0.2, 16, 400, 3
# The band that the weak form's windows pass, in units of the signal's frequency.
_BAND = np.array([0.5, 1.0, 1.5, 2.0])
# Residuals within this factor are alike, as for any other constant with two values.
_TIED = 1.25


def noise_needed(model: ODEModel, data: Measurements, delays: Sequence[tuple[str, float]]) -> float:
    """SLIC for each row, with each residual over the share of the noise that the law lets through.

    The residual alone would favour (x − x(t − s))/s with a short s, which is nearly the derivative
    of any signal, noise and all. `delays` describes each of the last inputs.
    """
    states, order = len(model.names), model.order
    with precision_for() as precision:
        form = prepare(precision.cast(pack(data.runs, states)), order, False).form
        fit, clock = precision.cast(model._concrete_fit()), form.frame.clock
        law = fit.coefficients.T / on_host(form.rate_units)[:, None], fit.parameters
        slopes = right_side(form.path, model.basis.anonymous, *law).jacobian
        slopes, noise, valid, step = on_host((slopes, form.noise, clock.steps, clock.unit))
    slopes, turn = slopes[..., valid > 0], 1j * float(form.frequency) * _BAND[:, None, None, None]
    # Axes: frequency, the state whose noise it is, equation, sample.
    passed = turn**order * np.eye(states)[..., None] - slopes[:states]
    passed -= turn * slopes[states : 2 * states] if order == 2 else 0
    for (variable, lag), slope in zip(delays, slopes[-len(delays) :]):
        if variable in model.names:
            passed[:, model.names.index(variable)] -= slope * np.exp(-turn[:, 0] * lag / step)
    gains = (noise + 1e-30) @ np.mean(np.abs(passed) ** 2, axis=(0, 3))
    sizes = 1 + np.count_nonzero(fit.coefficients, axis=0)
    return np.log(sizes * (fit.unexplained**2 + 1e-16) / gains).sum()


class Dips(NamedTuple):
    best: float
    twin: float
    """Another delay that fits as well, or NaN."""


def scan(
    score: Callable[[float], float], low: float, high: float, step: float, frequency: float
) -> Dips:
    """Where `score` is least. `frequency` is in radians for each `step`."""
    points = np.clip((high - low) / step * frequency / _SPACING, _FEWEST_POINTS, _MOST_POINTS)
    grid = np.linspace(low, high, int(points))
    scores = np.array([score(lag) for lag in grid])
    edged = np.pad(scores, 1, constant_values=np.inf)
    dips = np.flatnonzero((scores < edged[:-2]) & (scores <= edged[2:]))

    def refined(i: int) -> tuple[float, float]:
        bounds = grid[max(i - 1, 0)], grid[min(i + 1, len(grid) - 1)]
        found = minimize_scalar(score, bounds=bounds, options={"xatol": step / 50})
        return min((found.fun, found.x), (scores[i], grid[i]))  # pyright: ignore

    (least, best), *others = sorted(map(refined, dips[np.argsort(scores[dips])[:_DIPS]]))
    return Dips(float(best), next((lag for s, lag in others if s < least + np.log(_TIED)), np.nan))
