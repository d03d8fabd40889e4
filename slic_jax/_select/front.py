"""Laws from sparse to rich, each judged on stretches of the record that it was not fitted to."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import pad_to
from .._numerics.lapack import triangularise
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program
from .least_squares import norms

_STRETCHES = 4
# These bound what a model carries, to 22 kB.
_COLUMNS_EACH, _MOST_COLUMNS = 9, 36


@program
def _factors(vectors: Float[Array, "columns+1 rows"]) -> tuple[Array, Array]:
    """Stretches hold equal numbers of the rows that are in use."""
    lengths, used = norms(vectors[:-1]), vectors[-1] != 0
    vectors /= jnp.append(lengths, 1)[:, None]
    vectors = pad_to(vectors, max(vectors.shape))
    start, size = jnp.argmax(used), -(-vectors.shape[1] // _STRETCHES)
    stride = -(-(len(used) - start - jnp.argmax(used[::-1])) // _STRETCHES)
    padded = pad_to(vectors, vectors.shape[1] + size)

    def factor(index: Array) -> Array:
        part = jax.lax.dynamic_slice_in_dim(padded, start + index * stride, size, axis=1)
        return triangularise(pad_to(part * (jnp.arange(size) < stride), max(size, len(vectors))))

    return jax.lax.map(factor, jnp.arange(_STRETCHES)), lengths


class Stretches(NamedTuple):
    """The white rows of the most promising terms, reduced one stretch at a time."""

    factors: Float[Array, "stretches columns+1 columns+1"]
    """Short vectors with the inner products of the unit columns, and last of the target."""
    places: Int[Array, " columns"]
    """Each column's place among the coefficients, taken equation by equation; −1 for padding."""
    units: Float[Array, " columns"]
    """What turns a unit column's coefficient into the user's."""

    @staticmethod
    def blank(equations: int, dtype: np.dtype) -> "Stretches":
        width = min(_COLUMNS_EACH * equations, _MOST_COLUMNS)
        factors = xp.zeros((_STRETCHES, width + 1, width + 1) if width else (0, 0, 0), dtype)
        return Stretches(factors, xp.full(width, -1, np.int32), xp.zeros(width, dtype))

    def refilled(
        self,
        white: Float[Array, "candidates rows"],
        residual: Float[Array, " rows"],
        current: Float[Array, " candidates"],
        ranks: Float[Array, " candidates"],
        places: Int[Array, " candidates"],
        units: Float[Array, " candidates"],
    ) -> "Stretches":
        """From the candidates of lowest rank. Any others keep their `current` coefficients."""
        white, residual, current, ranks, units = stop_gradient(
            (white, residual, current, ranks, units)
        )
        slots = np.arange(len(self.places))
        taken = xp.argsort(ranks, stable=True)[np.minimum(slots, len(ranks) - 1)]
        real = (slots < len(ranks)) & (ranks[taken] < np.inf)
        columns = white[taken] * real[:, None]
        target = residual + current[taken] @ columns
        factors, lengths = on_host(_factors(xp.concatenate([columns, target[None]])))
        places = xp.where(real, places[taken], -1).astype(np.int32)
        return Stretches(factors, places, real * units[taken] / lengths)

    def _fitted(self, chosen: np.ndarray, left_out: int | None = None) -> tuple[np.ndarray, ...]:
        """The chosen columns' coefficients, and the inverse of those columns."""
        kept = [each for i, each in enumerate(self.factors) if i != left_out]
        vectors = np.concatenate(kept, axis=1, dtype=float)
        inverse = np.linalg.pinv(vectors[:-1][chosen])
        return vectors[-1] @ inverse, inverse

    def _squares(self, chosen: np.ndarray, left_out: int | None = None) -> float:
        """The squared residual of the stretch that the fit leaves out, or of all."""
        vectors = (
            np.concatenate(self.factors, axis=1) if left_out is None else self.factors[left_out]
        )
        return float(
            np.sum((vectors[-1] - self._fitted(chosen, left_out)[0] @ vectors[:-1][chosen]) ** 2)
        )

    def held_out_error(self, support: Bool[np.ndarray, "equations terms"]) -> float:
        """The residual's norm on stretches left out, over the norm when no term is used."""
        chosen = support.ravel()[self.places] & (self.places >= 0)
        if not (whole := np.sum(self.factors[:, -1:] ** 2)):
            return np.nan
        return float(np.sqrt(sum(self._squares(chosen, i) for i in range(_STRETCHES)) / whole))

    def neighbours(
        self, support: Bool[np.ndarray, "equations terms"], most: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The laws reached by dropping the weakest term again and again, or adding the best one up
        to `most` times. Each comes as the coefficients and the errors at `places`.
        """
        real = self.places >= 0
        for adding, steps in ((False, len(real)), (True, most)):
            chosen = support.ravel()[self.places] & real
            for _ in range(steps):
                moves = np.eye(len(real), dtype=bool)[real & (chosen != adding)]
                if not len(moves):
                    break
                chosen = min(chosen ^ moves, key=self._squares)
                found = np.zeros((2, len(real)))
                coefficients, inverse = self._fitted(chosen)
                found[:, chosen] = coefficients, np.linalg.norm(inverse, axis=0)
                yield tuple(found * self.units)
