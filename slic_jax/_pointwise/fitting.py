"""Maps, static functions and measured derivatives: least squares, and then the full fit."""

import jax
import numpy as np
from jaxtyping import Array, Float

from .._data.mending import mend
from .._data.record import Record
from .._filter.fitting import Finding, can_filter, refit
from .._filter.readings import Dynamics, Readings
from .._fit.loop import Start, run_loop
from .._noise.adequacy import judged
from .._noise.levels import Noise
from .._numerics.arrays import magnitude
from .._runtime.loops import only_if, pick
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program, staged
from .._select.prior import Task
from .._terms.right_side import Path
from .lineariser import PointLineariser, denoised, rows_at
from .points import Points, usable_points


@staged(static=("inputs",))
def _by_criterion(
    points: Points, task: Task, inputs: int
) -> tuple[Points, Finding, Float[Array, " variables"]]:
    """The fit is adequate only if it is exact."""
    points, scales, repairs = usable_points(points)
    one = xp.ones((), points.weights.dtype)
    fit = task.regress(jax.tree_util.Partial(rows_at, points, task.basis, one))
    fit = judged(fit, xp.zeros_like(fit.adequate)).failing_unless(fit.rows >= 3)
    none, joins = xp.zeros_like(fit.residual), xp.zeros(inputs, np.int32)
    noise = Noise.in_readings(none, len(scales) - inputs)
    return points, Finding(fit, on_host(repairs), noise, joins), scales


@staged
def _reweighted(points: Points, task: Task, start: Finding) -> Finding:
    fit, task = start.fit, task.only_dropping(start.fit.adequate, start.fit)
    lineariser = PointLineariser(points, denoised(points), task)
    end = run_loop(lineariser, task, Start(lineariser.after(fit), fit))
    noise = start.noise._replace(measurement=stop_gradient(on_host(end.state.noise)))
    return pick(
        end.fit.ok, start._replace(fit=end.fit.replace(stretches=fit.stretches), noise=noise), start
    )


@staged(static=("inputs",), rehearsed=False)
def fit_points(
    points: Points, task: Task, inputs: int = 0
) -> tuple[Finding, Float[Array, " variables"]]:
    """The law of targets that were measured, and the size of each variable."""
    points, start, scales = _by_criterion(points, task, inputs)
    refine = lambda start: _reweighted(points, task, start)
    return only_if(start.fit.ok & ~start.fit.adequate.all(), refine, start), scales


@program
def _path(record: Record) -> Path:
    units = magnitude(record.values)
    return Path(record.values / units[:, None], units, record.times)


@staged(rehearsed=False)
def fit_map(points: Points, record: Record, task: Task) -> Finding:
    """`points` pairs each sample of `record` with the next."""
    points, start, _ = _by_criterion(points, task, len(record.values) - len(record.weights))
    start = start._replace(fit=start.fit.with_room_for_stretches())

    def refine(start: Finding) -> Finding:
        if not can_filter(*record.weights.shape):
            return _reweighted(points, task, start)
        mended, repairs = mend(record, False)
        one = np.ones((), record.steps.dtype)
        readings = Readings.of(Dynamics(1, discrete=True), record, mended, _path(mended), one)
        return refit(
            *readings, task, start.fit, start._replace(repairs=on_host(repairs)), xp.asarray(False)
        )

    return only_if(start.fit.ok & ~start.fit.adequate.all(), refine, start)
