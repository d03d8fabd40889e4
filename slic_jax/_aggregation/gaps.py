"""A first guess at every size in every frame, from readings that are missing or binned."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from .._data import arguments


def membership(edges: Any, columns: int) -> Bool[np.ndarray, "bins sizes"]:
    """Bin b holds the sizes from `edges[b]` up to, but not including, `edges[b + 1]`."""
    edges = np.asarray(arguments.numbers(edges, "bins"))
    if edges.shape != (columns + 1,):
        raise ValueError(
            f"bins must hold {columns + 1} edges for the {columns} columns of n; it has shape "
            f"{edges.shape}."
        )
    arguments.require_finite(edges, "bins")
    if (np.diff(edges) <= 0).any() or edges[0] > 1:
        raise ValueError("bins must increase, from an edge of at most 1, the size of a monomer.")
    # An edge that is meant to be whole may be a rounding error above it.
    edges = np.ceil(edges * (1 - 1e-6))
    sizes = np.arange(1, min(edges[-1], 1e5))
    return (edges[:-1, None] <= sizes) & (sizes < edges[1:, None]) & (edges[1:, None] <= 1e5)


def _between(places: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate, in the logarithm where both neighbours are positive."""
    logs = np.interp(places, known, np.log(np.where(values > 0, values, np.nan)))
    return np.where(np.isnan(logs), np.interp(places, known, values), np.exp(logs))


def _filled(rows: Float[np.ndarray, "rows n"], places: Float[np.ndarray, " n"]) -> np.ndarray:
    found = rows.copy()
    for row, known in zip(found, np.isfinite(rows)):
        if known.any():
            row[~known] = _between(places[~known], places[known], row[known])
    return found


def estimated(
    readings: Float[np.ndarray, "frames bins"],
    steps: Float[np.ndarray, " frames-1"],
    members: Bool[np.ndarray, "bins sizes"],
) -> Float[np.ndarray, "frames sizes"]:
    """Gaps are bridged in time or else in size, and each bin is shared smoothly among its sizes."""
    sizes, widths = np.arange(1, members.shape[1] + 1), members.sum(axis=1)
    centres = members @ sizes / widths
    densities = _filled(_filled((readings / widths).T, np.append(0, np.cumsum(steps))).T, centres)
    shapes = np.stack([_between(sizes, centres, np.abs(row)) for row in densities]) + 1e-300
    return shapes * ((densities * widths / (shapes @ members.T)) @ members)
