"""Say why a fit to concrete data failed."""

import numpy as np

from .._runtime.precision import is_traced
from .._select.result import Fit
from .._terms.basis import Basis
from .layouts import LEAST_SAMPLES
from .reading import Measurements


def require_success(fit: Fit, basis: Basis, data: Measurements) -> None:
    """Raise for a failed concrete fit, naming the terms at fault if there are any."""
    if is_traced(fit.ok) or fit.ok:
        return
    values = np.concatenate([np.column_stack([run.times, run.values]) for run in data.runs])
    values = values[np.isfinite(values).all(axis=1)]
    moving = {name: np.ones(len(values)) for name in basis.scope.variables}
    variables = moving | dict(zip(("t", *data.names, *data.inputs), values.T))
    columns = basis.evaluate(variables, [np.mean(bounds) for bounds in basis.bounds])
    broken = [name for name, column in zip(basis.names, columns) if not np.isfinite(column).all()]
    if broken:
        raise ValueError(
            f"library: {', '.join(broken[:5])} cannot be evaluated on x: the values are not finite."
        )
    raise ValueError(
        f"x has too few usable samples in a row (the least is about {LEAST_SAMPLES}), "
        "or a term of the library is not finite on the smoothed states or their velocities."
    )
