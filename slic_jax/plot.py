"""Pictures of models and studies. Each draws on the given axes, or new ones, and returns them.

This module needs the `plot` extra.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.ticker import MaxNLocator
from scipy.signal import welch

from . import KernelModel, Model, ODEModel, PDEModel
from ._contest.estimation import Estimate
from ._data.arguments import one_of
from ._data.labelled import Fields, as_fields, is_labelled
from ._data.record import Run
from ._data.times import stamps_and_steps
from ._pde.holes import fill
from ._pde.reading import channels_of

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

    The simulation starts at `x0`. The default is read off a cubic through the first samples, or
    with hidden states is the model's own estimate.
    """
    ax = _axes(ax)
    run = _first_run(model, x, t, inputs)
    if x0 is None and model.hidden:
        x0 = _estimate(model, run).states[0]
    elif x0 is None:
        columns = run.values.T[: len(model.names)]
        x0 = np.transpose([_start(run.times, own)[: model.order] for own in columns]).ravel()
    simulated = model.simulate(x0, run.times, inputs).states
    for i, name in enumerate(model.names):
        _dots(ax, run, i)
        ax.plot(run.times, simulated[:, i], color=f"C{i}", label=_plain(name))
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
    ax, run = _axes(ax), _first_run(model, x, t, inputs)
    found, errors, _ = map(np.transpose, _estimate(model, run))
    for i, name in enumerate(model.names):
        _dots(ax, run, i)
        band = found[i] - 1.96 * errors[i], found[i] + 1.96 * errors[i]
        ax.fill_between(run.times, *band, color=f"C{i}", alpha=0.25, linewidth=0)
        ax.plot(run.times, found[i], color=f"C{i}", linewidth=1, label=_plain(name))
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
    """The power in one run's forecast errors. It is one at all frequencies if nothing is missing."""
    ax, run = _axes(ax), _first_run(model, x, t, inputs)
    step = np.median(run.spans)
    for i, (name, white) in enumerate(
        zip(model.names, np.transpose(_estimate(model, run).residuals))
    ):
        if (share := np.isfinite(white).mean()) > 0:
            cycles, power = welch(
                np.nan_to_num(white), nperseg=max(len(white) // 16, 2), detrend=False
            )
            ax.loglog(cycles[1:-1] / step, power[1:-1] / (2 * share), f"C{i}", label=_plain(name))
    ax.axhline(1, color="k", linewidth=0.8)
    ax.set(xlabel="frequency (cycles for each unit of t)", ylabel="power over that of the noise")
    ax.legend()
    return ax


def front(model: ODEModel, *, ax: Axes | None = None) -> Axes:
    """The error on held-out stretches against the number of terms, with this model ringed."""
    ax = _axes(ax)
    place = lambda each: (np.count_nonzero(each.coefficients), each.held_out_error)
    ax.semilogy(*zip(*map(place, model.front)), ".-")
    ax.plot(*place(model), "o", color="C0", markersize=12, fillstyle="none")
    ax.set(xlabel="terms", ylabel="held-out error")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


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


class _Forecast(NamedTuple):
    """One field as planes for `pcolormesh`, with the coordinates across and up them."""

    data: np.ndarray
    simulated: np.ndarray
    across: np.ndarray
    up: np.ndarray
    label: str

    @staticmethod
    def of(
        model: PDEModel, u: Any, t: Any, start: Any, name: str, frame: int, options: dict[str, Any]
    ) -> "_Forecast":
        grid = [np.asarray(x) for x in model.grid]
        if is_labelled(u):
            given = as_fields(Fields(u, t, None, None, None))
            u, t, options = given.u, given.t, {"inputs": given.inputs} | options
        if t is None:
            raise TypeError("t is missing. Only xarray's objects can do without it.")
        u = np.asarray(u)
        t = stamps_and_steps(t, len(u))[0]
        if start is None:
            start = u[0] if np.isfinite(u[0]).all() else _without_holes(u, len(grid))[0]
        simulated = np.asarray(model.simulate(start, t, **options).states)
        index = model.names.index(one_of(name, model.names, "name"))

        def plane(values: np.ndarray) -> np.ndarray:
            own = channels_of(values, tuple(map(len, grid)), "u")[index]
            if len(grid) == 1:
                return own
            return (own[frame] if len(grid) == 2 else own[frame, ..., len(grid[2]) // 2]).T

        up, label = (t, "t") if len(grid) == 1 else (grid[1], "y")
        return _Forecast(plane(u), plane(simulated), grid[0], up, label)

    def draw(self, ax: Axes, values: np.ndarray, **style: Any) -> Any:
        ax.set(xlabel="x", ylabel=self.label)
        return ax.pcolormesh(self.across, self.up, values, rasterized=True, **style)


def _without_holes(u: np.ndarray, axes: int) -> np.ndarray:
    """The first frames, which are all that filling the very first needs."""
    first = u[:8].reshape(*u[:8].shape[: axes + 1], -1)
    filled = lambda parts: np.stack([fill(part)[0] for part in np.moveaxis(parts, -1, 0)], axis=-1)
    whole = (
        filled(np.real(first)) + 1j * filled(np.imag(first))
        if np.iscomplexobj(u)
        else filled(first)
    )
    return whole.reshape(u[:8].shape)


def field(
    model: PDEModel,
    u: Any,
    t: Any = None,
    *,
    start: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The first field's data in colour, under contour lines of the model's simulation.

    One space dimension is drawn against time; with more, the last frame is, through the middle of
    any third axis. The simulation takes `options`, and runs from `start` or the first frame.
    """
    ax, view = _axes(ax), _Forecast.of(model, u, t, start, model.names[0], -1, options)
    mesh = view.draw(ax, view.data, cmap="RdBu_r", norm=CenteredNorm(float(np.nanmean(view.data))))
    levels = np.linspace(np.nanmin(view.simulated), np.nanmax(view.simulated), 8)[1:-1]
    ax.contour(view.across, view.up, view.simulated, levels, colors="k", linewidths=0.6)
    ax.figure.colorbar(
        mesh, ax=ax, label=_plain(f"{model.names[0]}: data (colour) and model (lines)")
    )
    return ax


def comparison(
    model: PDEModel,
    u: Any,
    t: Any = None,
    *,
    start: Any = None,
    name: str | None = None,
    frame: int = -1,
    axes: Sequence[Axes] | None = None,
    **options: Any,
) -> Sequence[Axes]:
    """The data, the forecast on the same scale, and their difference, on three axes.

    It draws the field of this `name`, by default the first. With two or three dimensions of space
    it draws this `frame`. The rest is as for `field`.
    """
    name = name or model.names[0]
    view = _Forecast.of(model, u, t, start, name, frame, options)
    if axes is None:
        axes = list(plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")[1])
    shared = Normalize(np.nanmin(view.data), np.nanmax(view.data))
    panels = (
        ("data", view.data, "viridis", shared),
        ("forecast", view.simulated, "viridis", shared),
        ("data − forecast", view.data - view.simulated, "RdBu_r", CenteredNorm()),
    )
    for ax, (title, values, colours, norm) in zip(axes, panels, strict=True):
        ax.figure.colorbar(view.draw(ax, values, cmap=colours, norm=norm), ax=ax)
        ax.set_title(_plain(f"{name}: {title}"))
    return axes


def kernel(model: KernelModel, largest: int | None = None, *, ax: Axes | None = None) -> Axes:
    """The merging rate K(i, j) up to the `largest` size, by default the largest observed."""
    ax, sizes = _axes(ax), np.arange(1, (largest or model.sizes) + 1)
    mesh = ax.pcolormesh(sizes, sizes, model.kernel(sizes[:, None], sizes), vmin=0)
    ax.figure.colorbar(mesh, ax=ax, label="K(i, j)")
    ax.set(xlabel="size i", ylabel="size j", aspect="equal")
    return ax
