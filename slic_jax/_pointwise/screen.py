"""The rows on which terms are grown for measured targets: sums over neighbouring samples."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from .._data.record import padded_length
from .._fit.lineariser import Weighing
from .._growth.laws import Cloud, Law
from .._growth.screen import AbstractScreen, Mixed
from .._noise.adequacy import NEGLIGIBLE, dependence
from .._runtime.modes import on_host
from .._runtime.programs import program
from .lineariser import sample_weights
from .points import Points, usable_points

# Bounds on the work. A sum over close neighbours loses little that a smooth term could show.
_MOST_SAMPLES, _MOST_ROWS = 3000, 250


_dependence = program(dependence)


def _padded(x: Array | np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, padded_length(x.shape[-1]) - x.shape[-1])])


class PointScreen(AbstractScreen):
    def __init__(self, points: Points, laws: Sequence[Law], weights: Float[np.ndarray, " n"]):
        """`points` are in an order that keeps neighbours together."""
        self.points, self.weights, count = points, weights, len(weights)
        self.cloud = Cloud(np.asarray(points.variables))
        groups = np.arange(count) * min(count, _MOST_ROWS) // count
        shares = weights / np.sqrt(np.bincount(groups, weights))[groups]
        self.projection = csr_array((shares, (groups, np.arange(count))))
        targets = np.asarray(points.targets)
        misfit = (targets - [self.cloud.rates(law) for law in laws]).var(axis=1)
        ratio = targets.var(axis=1) / (misfit + NEGLIGIBLE**2 * targets.var(axis=1))
        self.weighing = Weighing(np.float64(groups[-1] + 1), count * np.nan_to_num(ratio).mean())  # pyright: ignore

    @staticmethod
    def of(points: Points, laws: Sequence[Law]) -> "PointScreen":
        points = on_host(usable_points(points)[0])
        variables, used = np.asarray(points.variables), np.flatnonzero(points.weights)
        spread = np.linspace(0, len(used) - 1, min(len(used), _MOST_SAMPLES)).astype(int)
        # The extremes decide where a term has a value.
        extremes = [pick(variables[:, used], axis=1) for pick in (np.argmin, np.argmax)]
        kept = used[np.unique(np.concatenate([spread, *extremes]))]
        sizes = variables[:, kept].std(axis=1)
        tree = KDTree(variables[:, kept].T / np.where(sizes > 0, sizes, 1), leafsize=2)
        points = Points(*(each[..., kept[tree.indices]] for each in points))
        return PointScreen(points, laws, np.asarray(points.weights))

    def rows(self, equation: int, laws: Sequence[Law], explained: Sequence[bool]) -> Mixed:
        return Mixed(
            np.eye(int(self.weighing.rows)), self.projection @ self.points.targets[equation]
        )

    def explains(self, equation: int, law: Law) -> bool:
        """Pure noise leaves neighbours unrelated."""
        white = np.sqrt(self.weights) * (self.points.targets[equation] - self.cloud.rates(law))
        white = _padded(white / np.abs(white).max())[None]
        return bool(on_host(_dependence([(white[:, 1:], white[:, :-1])]))[0] == 1)

    def after(self, laws: Sequence[Law], explained: Sequence[bool]) -> "PointScreen":
        means, count = np.array([self.cloud.rates(law) for law in laws]), len(self.weights)
        sizes = self.cloud.values.std(axis=1, keepdims=True)
        carried = np.array([((sizes * self.cloud.slopes(law)) ** 2).sum(axis=0) for law in laws])
        given = self.points.targets - means, means, carried, self.points.weights
        return PointScreen(self.points, laws, on_host(sample_weights(*map(_padded, given)))[:count])
