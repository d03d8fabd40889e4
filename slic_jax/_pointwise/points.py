"""Samples paired with their targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data.layouts import aligned, column_names, split_runs, table
from .._data.mending import Repairs
from .._data.reading import Measurements
from .._data.record import Run, padded_length
from .._numerics.arrays import magnitude
from .._runtime.precision import namespace
from .._runtime.programs import program


class Points(NamedTuple):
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


@program
def usable_points(points: Points) -> tuple[Points, Float[Array, " variables"], Repairs]:
    """The points without missing cells, each variable's size, and a count of those dropped."""
    complete = ~jnp.any(jnp.isnan(jnp.concatenate([points.variables, points.targets])), axis=0)
    used = complete & (points.weights > 0)
    # Unused rows repeat a used one, where the library is known to be finite.
    filled = jax.tree.map(lambda x: jnp.where(used, x, x[..., jnp.argmax(used), None]), points)
    usable = filled._replace(weights=points.weights * used)
    return usable, magnitude(usable.variables), Repairs.of(dropped=~complete & (points.weights > 0))
