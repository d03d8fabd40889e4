"""Rows for measured targets, whose noise may grow with them or come from the variables."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._noise.adequacy import SIGNIFICANCE, dependence, judged
from .._noise.variance import fit_levels, white_variance
from .._numerics.arrays import divide, epsilon, magnitude, root, total
from .._numerics.smoothing import smooth_channels
from .._runtime.modes import on_host, xp
from .._runtime.programs import program
from .._select.prior import Task
from .._select.regression import Rows, Selection
from .._select.result import Fit
from .._terms.basis import Basis
from .._terms.right_side import Path, right_side
from .points import Points

# The χ² that a varying noise must save over a uniform one: what three more levels would be charged.
_VARYING = 30.0
_OUTLYING = 5.0


def rows_at(points: Points, basis: Basis, cells_per_row: Array, parameters: Array) -> Rows:
    named = {"t": points.times} | dict(zip(basis.scope.variables, points.variables))
    scale = root(points.weights)
    columns = scale * basis.evaluate(named, parameters)
    return Rows(columns, scale * points.targets, jnp.sum(scale > 0) / cells_per_row)


@program
def denoised(points: Points) -> Float[Array, "variables n"]:
    """Each variable as its neighbours in the record predict it, if it is a smooth series."""
    x, used = points.variables / magnitude(points.variables)[:, None], points.weights > 0
    mean = lambda values: jnp.mean(values, axis=1, keepdims=True, where=used)
    variance = white_variance(jnp.diff(x, 6) ** 2 / 924, used[6:])[:, None]
    rough = jnp.clip(x - smooth_channels(x, order=3), -4 * root(variance), 4 * root(variance))
    # The smoother keeps some of each sample's own noise. Stretching what it removed takes that out.
    rough *= jnp.minimum(divide(variance, mean(rough**2)), 2)
    smooth = 4 * variance < mean((x - mean(x)) ** 2)
    return points.variables - smooth * used * rough * magnitude(points.variables)[:, None]


class PointState(NamedTuple):
    points: Points
    """With the variables, targets and weights of the next regression."""
    cells_per_row: Float[Array, " equations"]
    noise: Float[Array, " equations"]
    coefficients: Float[Array, "terms equations"]


@program
def sample_weights(
    residuals: Array, means: Array, carried: Array, given: Array
) -> Float[Array, " n"]:
    """One over each sample's variance, shared by the equations, and less for an outlier."""
    used, squares = given > 0, given * residuals**2
    squares /= magnitude(squares)[:, None]
    uniform = white_variance(squares, used, _OUTLYING)[:, None] + epsilon(squares) ** 2

    def varying(squares: Array, size: Array, carried: Array) -> Array:
        shapes = jnp.stack([jnp.ones_like(size), size, size**2, carried / magnitude(carried)])
        variance = fit_levels(squares, used, shapes, outlying=_OUTLYING) @ shapes
        return variance + 1e-4 * jnp.mean(variance, where=used) + epsilon(size) ** 2

    own = jax.vmap(varying)(squares, jnp.abs(means) / magnitude(means)[:, None], carried)
    deviance = lambda v: used @ (jnp.log(v) + jnp.minimum(squares / v, _OUTLYING**2)).T
    variance = jnp.where((deviance(uniform) - deviance(own) > _VARYING)[:, None], own, uniform)
    excess = jnp.max(squares / variance, axis=0) / _OUTLYING**2
    return given / jnp.mean(variance / uniform, axis=0) / jnp.maximum(excess, 1) ** 2


@program
def _following(points: Points, smooth: Array, basis: Basis, fit: Fit) -> PointState:
    law, ones = (fit.coefficients.T, fit.parameters), jnp.ones_like(smooth[:, 0])
    raw = points.targets - right_side(Path(points.variables, ones, points.times), basis, *law).rates
    side = right_side(Path(smooth, ones, points.times), basis, *law)
    rough, used = points.variables - smooth, points.weights > 0
    passed_on = total(side.jacobian * rough[:, None])
    # Targets follow a variable's own roughness, but not its noise, which shows in the residual.
    products = -points.weights * divide(raw, magnitude(raw)[:, None]) * passed_on
    products /= magnitude(products)[:, None]
    noisy = jnp.any(products.sum(axis=1) > SIGNIFICANCE * root(jnp.sum(products**2, axis=1)))
    # Columns of smoothed variables, with the noise carried to first order, leave it white.
    variables = jnp.where(noisy, smooth, points.variables)
    targets = points.targets - noisy * passed_on
    residuals = jnp.where(noisy, targets - side.rates, raw)
    carried = noisy * total(
        side.jacobian**2 * jnp.mean(rough**2, axis=1, where=used)[:, None, None]
    )
    weights = sample_weights(residuals, targets - residuals, carried, points.weights)

    # Pure noise leaves neighbours unrelated, both in time and along each variable.
    keys = jnp.concatenate([variables, points.times[None]])
    order = jnp.argsort(jnp.where(used, jax.lax.stop_gradient(keys), jnp.inf), axis=1)
    white = jax.lax.stop_gradient(root(weights) * residuals)
    lines = (white / magnitude(white)[:, None])[:, order].swapaxes(0, 1)
    cells = jnp.max(jax.vmap(lambda r: dependence([(r[:, 1:], r[:, :-1])]))(lines), axis=0)
    unit = jax.lax.stop_gradient(magnitude(residuals))
    noise = unit * root(white_variance((residuals / unit[:, None]) ** 2, used, _OUTLYING))
    return PointState(
        Points(variables, points.times, targets, weights), cells, noise, fit.coefficients
    )


@dataclasses.dataclass(frozen=True)
class PointLineariser(AbstractLineariser):
    points: Points
    smooth: Float[Array, "variables n"]
    task: Task

    def after(self, fit: Fit) -> PointState:
        return _following(self.points, self.smooth, self.task.basis, fit)

    def linearise(self, state: PointState, levels: None) -> tuple[Array, Weighing]:
        weights, cells = on_host((state.points.weights, state.cells_per_row))
        count = (weights > 0).sum().astype(cells.dtype)
        # Even a residual that is all misfit has about thirty separate features.
        cells = xp.minimum(cells.max(), xp.maximum(count / 30, 1))
        return cells, Weighing(count / cells, count)

    def solve(
        self, state: PointState, levels: None, rows: Array, selection: Selection
    ) -> tuple[PointState, Report]:
        regression = jax.tree_util.Partial(rows_at, state.points, self.task.basis, rows)
        fit = self.task.regress(regression, selection)
        after = self.after(fit)
        movement = divide(
            xp.abs(fit.coefficients - on_host(state.coefficients)), fit.standard_errors
        )
        return after, Report.of(
            judged(fit, on_host(after.cells_per_row) == 1), movement.max() < 0.1
        )
