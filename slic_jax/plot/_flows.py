"""Pictures of a flow beside its record."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from matplotlib.axes import Axes
from scipy.signal import welch

from .. import ODEModel
from .._contest.estimation import Estimate
from .._data.record import Run
from ._axes import axes_or_new, plain

if TYPE_CHECKING:
    pass


def forecast(
    model: ODEModel,
    x: Any,
    t: Any = None,
    *,
    x0: Any = None,
    inputs: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One run of data as dots, and the model's simulation as lines.

    The simulation starts at `x0`. The default is read off a cubic through the first samples, or
    with hidden states is the model's own estimate.
    """
    ax = axes_or_new(ax)
    run = _first_run(model, x, t, inputs)
    if x0 is None and model.hidden:
        x0 = _estimate(model, run).states[0]
    elif x0 is None:
        columns = run.values.T[: len(model.names)]
        x0 = np.transpose([_start(run.times, own)[: model.order] for own in columns]).ravel()
    simulated = model.simulate(x0, run.times, inputs).states
    for i, name in enumerate(model.names):
        _dots(ax, run, i)
        ax.plot(run.times, simulated[:, i], color=f"C{i}", label=plain(name))
    ax.set(xlabel="t", ylabel="data (dots) and model (lines)")
    ax.legend(loc="upper right")
    return ax


def _start(t: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """The value and slope at the first time, from the samples before the signal has moved far."""
    known = np.isfinite(x)
    moved = np.abs(x[known] - np.median(x[known][:3])) > np.std(x[known])
    count = max(int(np.argmax(moved)) if moved.any() else len(moved), 5)
    cubic = np.polynomial.Polynomial.fit(t[known][:count], x[known][:count], 3)
    return float(cubic(t[0])), float(cubic.deriv()(t[0]))


def _first_run(model: ODEModel, x: Any, t: Any, inputs: Mapping[str, Any] | None) -> Run:
    """With a column for each state, and then one for each input."""
    run = lambda inputs: model._record(model.hidden, x, t, inputs)[0].runs[0]
    times = run(dict.fromkeys(model.inputs, 0.0)).times

    def sampled(given: Any) -> Any:
        if callable(given):
            return np.asarray(jax.vmap(given)(times))
        return np.interp(times, *given) if isinstance(given, tuple) else given

    return run({name: sampled(given) for name, given in (inputs or {}).items()})


def _estimate(model: ODEModel, run: Run) -> Estimate:
    states, inputs = np.split(run.values, [len(model.names)], axis=1)
    return model.estimate(states, run.times, dict(zip(model.inputs, inputs.T)))


def _dots(ax: Axes, run: Run, state: int) -> None:
    size = np.clip(100 / np.sqrt(len(run.times)), 3, 11)
    style = {"color": f"C{state}", "alpha": 0.5, "markersize": size, "markeredgewidth": 0}
    ax.plot(run.times, run.values[:, state], ".", **style)


def states(
    model: ODEModel,
    x: Any,
    t: Any = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One run of data as dots, and the estimate of each state with its 95% band."""
    ax, run = axes_or_new(ax), _first_run(model, x, t, inputs)
    found, errors, _ = map(np.transpose, _estimate(model, run))
    for i, name in enumerate(model.names):
        _dots(ax, run, i)
        band = found[i] - 1.96 * errors[i], found[i] + 1.96 * errors[i]
        ax.fill_between(run.times, *band, color=f"C{i}", alpha=0.25, linewidth=0)
        ax.plot(run.times, found[i], color=f"C{i}", linewidth=1, label=plain(name))
    ax.set(xlabel="t", ylabel="data (dots) and estimate (lines)")
    ax.legend(loc="upper right")
    return ax


def spectrum(
    model: ODEModel,
    x: Any,
    t: Any = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The power in one run's forecast errors. If nothing is missing it is one throughout."""
    ax, run = axes_or_new(ax), _first_run(model, x, t, inputs)
    step = np.median(run.spans)
    for i, (name, white) in enumerate(
        zip(model.names, np.transpose(_estimate(model, run).residuals))
    ):
        if (share := np.isfinite(white).mean()) > 0:
            cycles, power = welch(np.nan_to_num(white), nperseg=max(len(white) // 16, 2))
            ax.loglog(cycles[1:-1] / step, power[1:-1] / (2 * share), f"C{i}", label=plain(name))
    ax.axhline(1, color="k", linewidth=0.8)
    ax.set(xlabel="frequency (cycles for each unit of t)", ylabel="power over that of the noise")
    ax.legend()
    return ax
