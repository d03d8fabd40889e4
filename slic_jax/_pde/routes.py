"""From checked runs to a fit: by the weak form, or for a few frames by simulation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._runtime.modes import Mode, mode, on_host
from .._runtime.precision import Precision
from .._runtime.programs import program
from .._select.prior import Task
from .._select.result import Fit
from .._terms.basis import Basis
from .boundary import PERIODIC, Boundary, everywhere, is_known, overridden, require_known
from .colour import with_coloured_noise
from .edges import possible_boundaries
from .fitting import excess, fit_system
from .holes import fill, wide_holes
from .mending import mend, outliers_in, remark_on_outliers
from .reading import SPACE, Data
from .record import Run, Stack, highest_orders, noise_orders, require_room, stack
from .right_side import Equations
from .system import Projector, System
from .tables import least_length

LEAST_FRAMES = 3
# A residual this far below what a fitted spectrum predicts shows that it took signal for noise.
_LEAST_EXCESS = 1 / 3


class Found(NamedTuple):
    fit: Fit
    sides: Boundary | None
    remarks: tuple[str, ...]


@program(static=("fields", "order", "paper"))
def _project(stacks: Sequence[Stack], basis: Basis, fields: int, order: int, paper: bool) -> System:
    return System.of(Projector.of(stacks, basis, fields, order, paper))


def by_weak_form(
    data: Data, task: Task, boundary: Any, precision: Precision, order: int, method: str
) -> Found:
    basis, fields, shape = task.basis, len(data.names), data.runs[0].values.shape[2:]
    least = [least_length(needed) for needed in highest_orders(basis, order)[0]]
    require_room(data.runs, basis, order)
    runs, remarks = mend(data.runs, data.labels, least)

    def fitted(runs: Sequence[Run]) -> tuple[Fit, Callable[[], Any]]:
        stacks = precision.cast(stack(runs, basis, order))
        system = _project(stacks, basis, fields, order, method == "paper")
        fit, weights = fit_system(system, task, method)
        return fit.failing_unless(data.regular), lambda: on_host(excess(system, weights, fit))

    fit, sides = fitted(runs)[0], None
    if mode() is Mode.HOST and fit.ok:
        if method == "auto" and not fit.adequate.all() and (coloured := with_coloured_noise(runs)):
            second, ratios = fitted(coloured)
            if second.adequate.all() and (ratios() > _LEAST_EXCESS).all():
                remark = "The noise is correlated between neighbouring cells, and was allowed for."
                fit, runs, remarks = second, coloured, (*remarks, remark)
        chosen = np.flatnonzero(fit.support.any(axis=0))
        orders = np.reshape(
            [noise_orders(basis.terms[i], basis) for i in chosen], (-1, 1 + len(shape))
        )
        directed = np.any(orders[:, 1:] % 2, axis=0).tolist()
        sides = possible_boundaries(runs, shape, fields, directed)[0]
    if boundary is not None:
        sides = sides or everywhere(PERIODIC, fields, len(shape))
        sides = overridden(sides, boundary, data.names, SPACE[: len(shape)])
    return Found(fit, sides, remarks)


def by_simulation(data: Data, task: Task, boundary: Any, precision: Precision) -> Found:
    from .few_frames import fit_frames
    from .refitting import ShortRuns
    from .shooting import Frames
    from .simulation import distinct_cells

    _require_simulable(data, task.basis)
    space, fields = data.runs[0].axes[1:], len(data.names)
    shape, letters = tuple(len(axis.coordinates) for axis in space), SPACE[: len(space)]
    # Frames that are far apart say nothing of each other's outliers.
    spikes = [
        np.array([[*map(outliers_in, 1.0 * each)] for each in run.values]) for run in data.runs
    ]
    measured = [
        run._replace(values=np.where(s, np.nan, run.values)) for run, s in zip(data.runs, spikes)
    ]
    filled = lambda run: np.stack([fill(np.asarray(channel, float))[0] for channel in run.values])
    runs = [run._replace(values=filled(run)) for run in measured]
    readings = [
        overridden(each, boundary, data.names, letters)
        for each in possible_boundaries(runs, shape, fields, [False] * len(shape))
    ]
    first = require_known(readings[0], letters)
    cells = distinct_cells(first)
    grid = tuple(1.0 * axis.coordinates[part] for axis, part in zip(space, cells))
    steps: Any = np.array([axis.step for axis in space])
    library = precision.cast(Equations(np.zeros(0), np.zeros(0), grid, steps, task.basis))

    def record(sides: Boundary) -> ShortRuns:
        frames = [
            Frames.of(
                run.values[..., *cells],
                np.isfinite(given.values[..., *cells]),
                1.0 * run.axes[0].coordinates,
                sides,
            )
            for run, given in zip(runs, measured)
        ]
        return ShortRuns(precision.cast(frames), library, sides, np.ravel(task.prior.fixed))

    usable = (each for each in readings if is_known(each) and distinct_cells(each) == cells)
    fit, best = fit_frames(list(map(record, dict.fromkeys(usable))), task)
    remark = "With so few frames, the equations were fitted by simulation."
    return Found(
        fit, best.boundary, (remark, *remark_on_outliers(sum(each.sum() for each in spikes)))
    )


def _require_simulable(data: Data, basis: Basis) -> None:
    reason = f"With fewer than {least_length(1)} frames the fit is by simulation, which needs"
    first = data.runs[0].axes[1:]
    require_room(data.runs, basis, 1, timed=False)
    for run, label in zip(data.runs, data.labels):
        if (count := run.values.shape[1]) < LEAST_FRAMES:
            raise ValueError(f"{label} has {count} frames, and the least is {LEAST_FRAMES}.")
        same = lambda a, b: (
            a.positions == b.positions
            and np.allclose(a.coordinates, b.coordinates, 0, 1e-3 * a.step)
        )
        if not all(a.even and same(a, b) for a, b in zip(run.axes[1:], first)):
            raise ValueError(f"{reason} one evenly spaced grid for all runs.")
        if any(wide_holes(np.isnan(channel).all(axis=0)).any() for channel in run.values):
            raise ValueError(f"{reason} a grid with no masked region, and {label} has one.")
    if basis.parameters:
        raise ValueError(f"{reason} a library with no unknown constants.")
