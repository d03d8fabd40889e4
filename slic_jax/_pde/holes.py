"""Fill scattered missing cells, and find the boxes that lie clear of wide holes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

Box = tuple[slice, ...]

# Third differences reach three cells, so a cell further than that from any value is a guess.
_ORDER = 3
# Each shape of box compiles anew, and one this much smaller than the first adds little.
_MOST_BOXES, _SMALLEST_SHARE = 4, 0.1
_SEEDS = 12


def fill(
    field: Float[np.ndarray, " *grid"], *others: Float[np.ndarray, " *grid"]
) -> list[Float[np.ndarray, " *grid"]]:
    """Give NaN cells the values that make the field smoothest, by its third differences.

    The same cells of the `others` are filled by the same linear rule.
    """
    from scipy import sparse
    from scipy.sparse.linalg import cg

    missing = np.isnan(field)
    if not missing.any():
        return [field, *others]
    # The axis along which the field is smoothest has the most say, up to 10⁴ times another's.
    steps = [np.diff(field / (np.nanstd(field) or 1), _ORDER, a) for a in range(field.ndim)]
    roughness = np.array([np.nansum(s**2) / max(np.isfinite(s).sum(), 1) or 1e30 for s in steps])
    weights = np.maximum(roughness.min() / roughness, 1e-4)

    def penalty(axis: int) -> Any:
        n = field.shape[axis]
        steps = sparse.csr_array(np.diff(np.eye(n), min(_ORDER, n - 1), axis=0))
        factors = [
            steps.T @ steps if a == axis else sparse.eye_array(m) for a, m in enumerate(field.shape)
        ]
        return functools.reduce(functools.partial(sparse.kron, format="csr"), factors)[
            missing.ravel()
        ]

    pull = functools.reduce(lambda a, b: a + b, (w * penalty(a) for a, w in enumerate(weights)))
    own = pull[:, missing.ravel()]

    def filled(values: np.ndarray) -> np.ndarray:
        offset = np.mean(values[~missing])
        known = np.where(missing, 0, values - offset)
        known[missing] = cg(own, -(pull @ known.ravel()), rtol=1e-9, maxiter=2000)[0]
        return np.where(missing, offset + known, values)

    return [filled(values) for values in (field, *others)]


def wide_holes(missing: Bool[np.ndarray, " *grid"]) -> Bool[np.ndarray, " *grid"]:
    """The missing cells in and around those that are too far from any value to be filled."""
    from scipy.ndimage import binary_dilation, binary_erosion

    deep = binary_erosion(missing, iterations=_ORDER, border_value=1)
    return binary_dilation(deep, iterations=_ORDER * missing.ndim, mask=missing)


def boxes(blocked: Bool[np.ndarray, " *grid"], least: Sequence[int]) -> list[Box]:
    """Large boxes, the largest first, that overlap neither the `blocked` cells nor each other."""
    from scipy.ndimage import distance_transform_cdt

    # An axis along which nothing changes, such as time for an obstacle, is never cut.
    cut = [a for a in range(blocked.ndim) if np.any(blocked.any(a) != blocked.all(a))]
    free = ~blocked[tuple(slice(None) if a in cut else 0 for a in range(blocked.ndim))]
    volume = lambda box: math.prod(part.stop - part.start for part in box)
    found: list[Box] = []
    while len(found) < _MOST_BOXES and free.any():
        depth = np.asarray(distance_transform_cdt(np.pad(free, 1)))[(slice(1, -1),) * free.ndim]
        inner = np.argwhere(depth >= 0.7 * depth.max())
        seeds = [np.argwhere(depth == depth.max())[0], *inner[:: -(-len(inner) // _SEEDS)]]
        roomy = lambda box: all(p.stop - p.start >= least[a] for a, p in zip(cut, box))
        best = max(filter(roomy, (_grown(free, seed) for seed in seeds)), key=volume, default=None)
        if best is None or (found and volume(best) < _SMALLEST_SHARE * volume(found[0])):
            break
        found.append(best)
        free[best] = False
    whole = lambda parts: tuple(parts.get(a, slice(None)) for a in range(blocked.ndim))
    return [whole(dict(zip(cut, box))) for box in found]


def _grown(free: Bool[np.ndarray, " *grid"], seed: np.ndarray) -> Box:
    """Push the faces of a box outwards in turn, until each meets an edge or a blocked cell."""
    ends = np.stack([seed, seed + 1], axis=1)
    faces = [(axis, side) for axis in range(free.ndim) for side in (0, 1)]
    while faces:
        axis, side = faces.pop(0)
        layer, face = ends[axis, side] + side - 1, [slice(*pair) for pair in ends]
        if 0 <= layer < free.shape[axis] and free[*face[:axis], layer, *face[axis + 1 :]].all():
            ends[axis, side] += 2 * side - 1
            faces.append((axis, side))
    return tuple(slice(*pair) for pair in ends.tolist())
