"""Pictures of models and studies. Each draws on the given axes, or new ones, and returns them.

This module needs the `plot` extra.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from . import KernelModel, Model, ODEModel, PDEModel
from ._data.arguments import one_of
from ._data.reading import read

if TYPE_CHECKING:
    from .systems import NoiseStudy

_METRICS = {
    "exact": "share with every term right",
    "accuracy": "accuracy",
    "false_positive_rate": "false-positive rate",
    "smae": "scaled mean absolute error",
}


def _axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(layout="constrained")[1]


def _plain(name: str) -> str:
    """A user's name as a label that matplotlib will not read as mathematics."""
    return name.replace("$", r"\$")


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

    The simulation starts at `x0`. The default is read off a cubic through the first samples.
    """
    ax = _axes(ax)
    run = read(model._own_columns(x, t), t, model.names, None, None).runs[0]
    if x0 is None:
        x0 = np.transpose(
            [_start(run.times, column)[: model.order] for column in run.values.T]
        ).ravel()
    states = model.simulate(x0, run.times, inputs).states
    for i, name in enumerate(model.names):
        ax.plot(
            run.times,
            run.values[:, i],
            ".",
            color=f"C{i}",
            alpha=0.5,
            markersize=np.clip(100 / np.sqrt(len(run.times)), 3, 11),
            markeredgewidth=0,
        )
        ax.plot(run.times, states[:, i], color=f"C{i}", label=_plain(name))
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


def coefficients(model: Model, *, ax: Axes | None = None) -> Axes:
    """Each chosen coefficient with its 95% interval, as a share of its value."""
    ax, fit = _axes(ax), model._concrete_fit()
    chosen = np.argwhere(fit.coefficients.T != 0)
    for row, (e, i) in enumerate(chosen):
        percent = 196 * fit.standard_errors[i, e] / abs(fit.coefficients[i, e])
        ax.errorbar(0, row, xerr=percent, fmt="o", color=f"C{e}", capsize=3)
    labels = [
        _plain(f"{model.equations[e]}: {fit.coefficients[i, e]:.4g} {model.terms[i]}")
        for e, i in chosen
    ]
    ax.set_yticks(range(len(chosen)), labels)
    ax.set(ylim=(max(len(chosen), 1) - 0.5, -0.5), xlabel="95% interval (% of the coefficient)")
    return ax


def scores(model: Model, *, ax: Axes | None = None) -> Axes:
    """The criterion's best score at each number of terms, with the size of the final model ringed.

    The scores are those of the weak form, which `method="auto"` may overrule.
    """
    ax, fit = _axes(ax), model._concrete_fit()
    for e, (name, path) in enumerate(zip(model.equations, np.asarray(fit.path).T)):
        seen, size = np.flatnonzero(np.isfinite(path)), np.count_nonzero(fit.coefficients[:, e])
        rise = path - np.min(path[seen], initial=np.inf)
        ax.plot(seen, rise[seen], ".-", color=f"C{e}", label=_plain(name))
        ax.plot(size, rise[size], "o", color=f"C{e}", markersize=12, fillstyle="none")
    ax.set(xlabel="terms", ylabel="score above the best")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def recovery(
    study: "NoiseStudy", metric: str = "exact", *, label: str = "{}", ax: Axes | None = None
) -> Axes:
    """One line for each criterion of a noise study. `label` formats the criterion's name.

    `metric` is `"exact"`, `"accuracy"`, `"false_positive_rate"` or `"smae"`.
    """
    ax, metric = _axes(ax), one_of(metric, _METRICS, "metric")
    for name, values in zip(study.criteria, getattr(study, metric)):
        ax.plot(100 * study.levels, values, "o-", markersize=4, label=label.format(name))
    ax.set(xlabel="noise (%)", ylabel=_METRICS[metric])
    ax.legend()
    return ax


def field(
    model: PDEModel, u: Any, t: Any, *, start: Any = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """The first field's data in colour, under contour lines of the model's simulation.

    One space dimension is drawn against time; with more, the last frame is, through the middle of
    any third axis. The simulation takes `options`, and runs from `start` or the first frame.
    """
    ax, u, grid = _axes(ax), np.asarray(u), [np.asarray(x) for x in model.grid]
    t = np.asarray(t) if np.ndim(t) else t * np.arange(len(u))
    simulated = np.asarray(model.simulate(u[0] if start is None else start, t, **options).states)

    def plane(values: np.ndarray) -> np.ndarray:
        first = np.real(values).reshape(len(t), *map(len, grid), -1)[..., 0]
        return (
            first
            if len(grid) == 1
            else np.atleast_3d(first[-1])[..., len(grid[-1]) // 2 * (len(grid) == 3)].T
        )

    across, up = grid[0], t if len(grid) == 1 else grid[1]
    mesh = ax.pcolormesh(
        across,
        up,
        plane(u),
        cmap="RdBu_r",
        norm=CenteredNorm(float(np.nanmean(plane(u)))),
        rasterized=True,
    )
    levels = np.linspace(np.nanmin(plane(simulated)), np.nanmax(plane(simulated)), 8)[1:-1]
    ax.contour(across, up, plane(simulated), levels, colors="k", linewidths=0.6)
    ax.figure.colorbar(
        mesh, ax=ax, label=_plain(f"{model.names[0]}: data (colour) and model (lines)")
    )
    ax.set(xlabel="x", ylabel="t" if len(grid) == 1 else "y")
    return ax


def kernel(model: KernelModel, largest: int | None = None, *, ax: Axes | None = None) -> Axes:
    """The merging rate K(i, j) up to the `largest` size, by default the largest observed."""
    ax, sizes = _axes(ax), np.arange(1, (largest or model.sizes) + 1)
    mesh = ax.pcolormesh(sizes, sizes, model.kernel(sizes[:, None], sizes), vmin=0)
    ax.figure.colorbar(mesh, ax=ax, label="K(i, j)")
    ax.set(xlabel="size i", ylabel="size j", aspect="equal")
    return ax
