"""Pictures of a field beside its forecast."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize

from .. import PDEModel
from .._data.arguments import one_of
from .._data.labelled import Fields, as_fields, is_labelled
from .._data.times import stamps_and_steps
from .._pde.holes import fill
from .._pde.reading import channels_of
from ._axes import axes_or_new, plain

if TYPE_CHECKING:
    pass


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
    ax, view = axes_or_new(ax), _Forecast.of(model, u, t, start, model.names[0], -1, options)
    mesh = view.draw(ax, view.data, cmap="RdBu_r", norm=CenteredNorm(float(np.nanmean(view.data))))
    levels = np.linspace(np.nanmin(view.simulated), np.nanmax(view.simulated), 8)[1:-1]
    ax.contour(view.across, view.up, view.simulated, levels, colors="k", linewidths=0.6)
    ax.figure.colorbar(
        mesh, ax=ax, label=plain(f"{model.names[0]}: data (colour) and model (lines)")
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
        ax.set_title(plain(f"{name}: {title}"))
    return axes
