"""Fill scattered missing cells, and refuse holes too large to bridge."""

import math

import numpy as np
from jaxtyping import Float

from .._data.arguments import first_index

_LARGEST_SHARE = 0.3
_FURTHEST = 3
_ORDER = 3


def replica_gain(missing: float) -> float:
    """How much filling this share of the cells raises slow noise over fast noise.

    A filled cell takes (1, −6, 15, 15, −6, 1) / 20 of its neighbours. That sums to 1 at low
    frequencies and to −2.2 at the highest, so the ratio grows by 3.2 times the share.
    """
    return math.exp(3.2 * missing)


def fill(field: Float[np.ndarray, " *grid"], argument: str) -> Float[np.ndarray, " *grid"]:
    """Give NaN cells the values that make the field smoothest, by its third differences."""
    from scipy.ndimage import binary_erosion
    from scipy.sparse.linalg import LinearOperator, cg

    missing = np.isnan(field)
    if missing.mean() > _LARGEST_SHARE:
        raise ValueError(
            f"{argument}: {missing.mean():.0%} of the cells are missing, and at most "
            f"{_LARGEST_SHARE:.0%} can be filled."
        )
    if (deep := binary_erosion(missing, iterations=_FURTHEST, border_value=1)).any():
        raise ValueError(
            f"{argument}[{first_index(deep)}] lies in a hole, more than {_FURTHEST} cells from any "
            "value. Crop the field, or pass the parts on either side as separate runs."
        )
    offset, unit = np.nanmean(field), np.nanstd(field) or 1.0
    known = (field - offset) / unit
    # The axis along which the field is smoothest has the most say, up to 10⁴ times another's.
    steps = [np.diff(known, _ORDER, axis) for axis in range(field.ndim)]
    roughness = np.array([np.nansum(s**2) / max(np.isfinite(s).sum(), 1) or 1e-30 for s in steps])
    weights = 1 / np.maximum(roughness / roughness.max(), 1e-4)

    def pull(values: np.ndarray) -> np.ndarray:
        """The gradient of the total roughness at the missing cells."""
        total = np.zeros_like(values)
        for axis, weight in enumerate(weights):
            edges = [(_ORDER * (a == axis),) * 2 for a in range(field.ndim)]
            total += weight * np.diff(np.pad(np.diff(values, _ORDER, axis), edges), _ORDER, axis)
        return (-1) ** _ORDER * total[missing]

    def placed(values: np.ndarray) -> np.ndarray:
        full = np.zeros(field.shape)
        full[missing] = values
        return full

    operator = LinearOperator((missing.sum(),) * 2, lambda v: pull(placed(v)), dtype=float)  # pyright: ignore
    values = cg(operator, -pull(np.nan_to_num(known)), rtol=1e-9, maxiter=2000)[0]
    return np.where(missing, offset + unit * placed(values), field)
