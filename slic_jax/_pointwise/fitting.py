"""Regression with one row for each sample."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._data.layouts import aligned, column_names, split_runs, table
from .._data.mending import Repairs
from .._data.reading import Measurements
from .._data.record import Run, padded_length
from .._numerics.arrays import divide, magnitude, root
from .._runtime.precision import namespace, program
from .._select.criteria import Criterion
from .._select.prior import Prior
from .._select.regression import NEGLIGIBLE, Fit, Rows
from .._select.search import AbstractSearch
from .._terms.basis import Basis


class Points(eqx.Module):
    """Samples and their targets, padded with rows of no weight."""

    variables: Float[Array, "variables n"]
    times: Float[Array, " n"]
    targets: Float[Array, "equations n"]
    weights: Float[Array, " n"]

    @staticmethod
    def of(runs: Sequence[Run], targets: Sequence[Any]) -> "Points":
        """The first samples of each run, as many as it has targets."""
        xp = namespace(runs, targets)
        # A row holds all of a sample's cells, so it is as good as the worst of them.
        weights = [
            xp.broadcast_to(
                run.weights,
                (len(run.values), np.shape(run.weights)[-1] if np.ndim(run.weights) else 1),
            ).min(axis=1)
            for run in runs
        ]
        count = sum(map(len, targets))

        def joined(parts: Sequence[Any]) -> Any:
            whole = xp.concatenate([part[: len(y)] for part, y in zip(parts, targets)]).T
            return xp.pad(whole, [(0, 0)] * (whole.ndim - 1) + [(0, padded_length(count) - count)])

        return Points(
            joined([r.values for r in runs]),
            joined([r.times for r in runs]),
            joined(targets),
            joined(weights),
        )


def paired(data: Measurements, y: Any, argument: str, columns: int | None = None) -> Points:
    """The runs with the targets in `y`, which must be laid out like them."""
    given, _ = column_names(split_runs(y)[0], argument)
    if len(given) != data.given:
        raise ValueError(f"{argument} has {len(given)} runs, but x has {data.given}.")
    targets = [table(aligned(given[i], data.indexes[i], argument), argument) for i in data.kept]
    for run, target in zip(data.runs, targets):
        expected = (len(run.values), columns or targets[0].shape[1])
        if target.shape != expected:
            raise ValueError(
                f"{argument} must have shape {expected} to match x; it has shape {target.shape}."
            )
    return Points.of(data.runs, targets)


def _patternless(
    residuals: Float[Array, "equations n"], keys: Float[Array, "keys n"], used: Bool[Array, " n"]
) -> Array:
    """Whether neighbours along every key have unrelated residuals, as they do for pure noise."""
    order = jnp.argsort(jnp.where(used, keys, jnp.inf), axis=1)
    neighbours = (residuals * used / magnitude(residuals * used)[:, None])[:, order]
    products = neighbours[..., 1:] * neighbours[..., :-1]
    # The sum of products, in its own standard deviations, stands unequal noise levels.
    significance = divide(jnp.sum(products, axis=-1), root(jnp.sum(products**2, axis=-1)))
    return jnp.all(significance < 3.5, axis=1)


@program
def fit_points(
    points: Points, basis: Basis, prior: Prior, criterion: Criterion, search: AbstractSearch
) -> tuple[Fit, Float[Array, " variables"], Repairs]:
    """The fit, the size of each variable, and a count of the samples dropped for missing cells."""
    complete = ~jnp.any(jnp.isnan(jnp.concatenate([points.variables, points.targets])), axis=0)
    used = complete & (points.weights > 0)
    # Unused rows repeat a used one, where the library is known to be finite.
    variables, times, targets = (
        jnp.where(used, values, values[..., jnp.argmax(used), None])
        for values in (points.variables, points.times, points.targets)
    )
    scale = root(points.weights) * used
    named = {"t": times} | dict(zip(basis.scope.variables, variables))
    count = jnp.sum(used, dtype=scale.dtype)
    rows_at = lambda parameters: Rows(
        scale * basis.evaluate(named, parameters), scale * targets, count
    )
    fit = prior.regress(rows_at, basis.bounds, criterion, search)
    rows = rows_at(fit.parameters)
    residuals = jax.lax.stop_gradient(rows.targets - fit.coefficients.T @ rows.columns)
    keys = jax.lax.stop_gradient(jnp.concatenate([variables, times[None]]))
    fit = fit.replace(adequate=_patternless(residuals, keys, used) | (fit.unexplained < NEGLIGIBLE))
    none = jnp.zeros((), jnp.int32)
    dropped = jnp.sum(~complete & (points.weights > 0), dtype=jnp.int32)
    return fit.failing_unless(count >= 3), magnitude(variables), Repairs(none, none, dropped)
