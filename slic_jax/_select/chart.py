"""Which terms each parameter enters, and how fast it changes them across its bounds."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, root
from .least_squares import norms, tolerance
from .regression import RowsAt

# Probes crowd towards the bounds, where a rate or a half-saturation constant acts fastest.
_PROBES = np.sin(np.linspace(0, np.pi / 2, 13)) ** 2
_NUDGE = 1e-4
_FEWEST_POINTS, _MOST_POINTS = 32, 8192


class Chart(eqx.Module):
    """Distances along each parameter's range, in radians through which the columns turn.

    One radian is about the width of a basin: an exponent spans a few, and the frequency of a drive
    that was watched for many periods spans thousands.
    """

    distances: Float[Array, "parameters probes"]
    in_terms: Bool[Array, "parameters terms"]
    in_targets: Bool[Array, "parameters equations"]
    """A parameter enters a target through a term whose coefficient is fixed."""

    @staticmethod
    def of(rows_at: RowsAt, count: int, dtype: jnp.dtype) -> "Chart":
        """`rows_at` takes each of `count` parameters as a share of its range."""
        middle = jnp.full(count, 0.5, dtype)
        terms = len(jax.eval_shape(rows_at, middle).columns)

        def directions(point: Array) -> Array:
            rows = rows_at(point)
            vectors = jnp.concatenate([rows.columns, rows.targets])
            return vectors / norms(vectors)[:, None]

        def probe(place: tuple[Array, Array]) -> Array:
            axis, share = place
            shares = jnp.stack([share, share + _NUDGE, middle[0]])
            here, *others = jax.vmap(directions)(jnp.where(axis, shares[:, None], middle))
            return jnp.nan_to_num(jnp.linalg.norm(jnp.stack(others) - here, axis=-1))

        axes = np.repeat(np.eye(count, dtype=bool), len(_PROBES), axis=0)
        shares = jnp.asarray(np.tile(_PROBES * (1 - _NUDGE), count), dtype)
        gaps = jax.lax.map(probe, (axes, shares)).reshape(count, len(_PROBES), 2, -1)
        # A vector that changes only in part still has basins as narrow as that part's.
        spread = jnp.max(gaps[:, :, 1], axis=1, keepdims=True)
        moved = spread > tolerance(spread)
        speeds = 2**0.5 / _NUDGE * jnp.max(divide(gaps[:, :, 0], spread * moved), axis=-1)
        lengths = (1 + root(speeds[:, 1:] * speeds[:, :-1])) * np.diff(_PROBES).astype(dtype)
        distances = jnp.pad(jnp.cumsum(lengths, axis=1), ((0, 0), (1, 0)))
        return Chart(distances, moved[:, 0, :terms], moved[:, 0, terms:])

    @property
    def lengths(self) -> Float[Array, " parameters"]:
        return self.distances[:, -1]

    @property
    def resolution(self) -> Int[Array, " parameters"]:
        """How many points along each parameter leave no basin unvisited."""
        return jnp.clip(self.lengths, _FEWEST_POINTS, _MOST_POINTS).astype(jnp.int32)

    def shares(self, point: Float[Array, " parameters"]) -> Float[Array, " parameters"]:
        """Turn shares of the distance into shares of the range."""
        along = lambda x, distances: jnp.interp(x, distances, _PROBES.astype(point.dtype))
        return jax.vmap(along)(point * self.lengths, self.distances)

    def entered(
        self, support: Bool[Array, "equations terms"]
    ) -> Bool[Array, "parameters equations"]:
        """Which equations each parameter enters, given their terms."""
        return self.in_targets | jnp.any(self.in_terms[:, None] & support, axis=-1)
