"""The weak form of a PDE: each term's rows, and the rows that noise alone gives it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.arrays import epsilon
from .._numerics.projection import along
from .._numerics.smoothing import smooth_channels
from .._terms.basis import Basis
from .._terms.expression import Product, interpret, symbols
from .._terms.scope import Term
from .denoising import denoise, replica
from .record import Piece, Stack, axis_names
from .windows import Windows, fitted_windows, paper_windows

_ROWS = 2048
_PAPER_ROWS = 2**16
_LEAST_ROWS_PER_PIECE = 64


class Columns(NamedTuple):
    real: Float[Array, "terms rows"]
    replica: Float[Array, "terms rows"]
    """An independent draw of the noise in `real`."""


def derivative_counts(terms: Sequence[Term], letters: str) -> Int[np.ndarray, "terms axes"]:
    return np.array([[term.derivative.count(letter) for letter in letters] for term in terms])


class PieceForm(eqx.Module):
    """One piece, split into a smooth part and noise, with its test functions."""

    piece: Piece
    noise: Float[Array, "channels *grid"]
    stretch: Float[Array, " channels"]
    windows: Windows
    paper: bool = eqx.field(static=True)

    @staticmethod
    def of(piece: Piece, stack: Stack, fields: int, pieces: int, paper: bool) -> "PieceForm":
        """The form of one piece of `stack`, when so many `pieces` share the rows."""
        rows = max((_PAPER_ROWS if paper else _ROWS) // pieces, _LEAST_ROWS_PER_PIECE)
        if paper:
            smooth = smooth_channels(piece.values, order=2)
            windows = paper_windows(smooth[:fields], stack.tables, rows)
            return PieceForm(
                piece,
                piece.values - smooth,
                jnp.ones_like(smooth, shape=len(smooth)),
                windows,
                paper,
            )
        cosines = [jnp.asarray(table.cosines) for table in stack.tables]
        noise, stretch, ratios = jax.lax.map(
            lambda channel: denoise(channel, cosines), piece.values
        )
        return PieceForm(
            piece, noise, stretch, fitted_windows(ratios[:fields], stack.tables, rows), paper
        )

    def columns(
        self, terms: Sequence[Term], basis: Basis, stack: Stack, parameters: Mapping[str, Array]
    ) -> Columns:
        """The rows of `terms`, with derivatives per step.

        One product is on the grid at a time, so memory does not grow with the library.
        """
        products = list(dict.fromkeys(term.product for term in terms))
        derivatives, which = np.unique(
            derivative_counts(terms, axis_names(basis)), axis=0, return_inverse=True
        )
        places = np.full((len(products), len(derivatives)), len(terms))
        places[[products.index(term.product) for term in terms], which] = range(len(terms))
        branches = [lambda p=p: self._expanded(p, basis, stack, parameters) for p in products]
        gains = jnp.sqrt(self.windows.gains(derivatives))

        def add(found: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            values = jax.lax.switch(step[0], branches)
            rows = self.windows(values, derivatives)
            # What rounding leaves of a constant's derivative must not pass for a column.
            rounding = (
                2 * epsilon(rows) * values[0].size ** 0.5 * jnp.max(jnp.abs(values[0])) * gains
            )
            vanishes = jnp.all(jnp.abs(rows[:, 0]) < rounding, axis=1)
            return found.at[step[1]].set(
                jnp.where(vanishes[:, None, None], 0, rows), mode="drop"
            ), None

        empty = jnp.zeros((len(terms), 2, len(self.windows.worth)), self.noise.dtype)
        found = jax.lax.scan(jax.checkpoint(add), empty, (jnp.arange(len(products)), places))[0]  # pyright: ignore
        return Columns(found[:, 0], found[:, 1])

    def _expanded(
        self, product: Product, basis: Basis, stack: Stack, parameters: Mapping[str, Array]
    ) -> Float[Array, "2 *grid"]:
        """A product f, as f(z) + f′(z) · noise about the smooth fields z, and its replica.

        Noise enters f(u) with a bias, σ² f″ / 2. The expansion's bias is (σ² − ⟨noise²⟩) f″ / 2,
        which stretching the noise to its full variance removes. It also puts back, to first order,
        what smoothing took from the signal.
        """
        scope, letters, shape = basis.scope, axis_names(basis), self.noise.shape[1:]
        known = dict(zip(letters, jnp.ix_(*self.piece.coordinates))) | dict(parameters)
        sources = {
            name: scope.partials.get(name, (name, ""))
            for name in sorted(symbols(product) - known.keys())
        }
        used = {variable: scope.variables.index(variable) for variable, _ in sources.values()}

        def differentiated(field: Array, derivative: str) -> Array:
            for axis, (letter, table) in enumerate(zip(letters, stack.tables)):
                if order := derivative.count(letter):
                    matrix = jnp.asarray(table.differences)[order - 1]
                    field = along(field, matrix, axis) / self.piece.steps[axis] ** order
            return field

        def evaluate(fields: Mapping[str, Array]) -> Array:
            factors = {name: differentiated(fields[v], d) for name, (v, d) in sources.items()}
            value = jnp.asarray(interpret(product, known | factors), self.noise.dtype)
            return jnp.broadcast_to(value, shape)

        noise = {name: self.stretch[i] * self.noise[i] for name, i in used.items()}
        smooth = {name: self.piece.values[i] - noise[name] for name, i in used.items()}
        value, slope = jax.linearize(evaluate, smooth)
        # A term such as sqrt(u) has no slope at zero.
        change = lambda noise: jnp.nan_to_num(slope(noise), posinf=0, neginf=0)
        real = value if self.paper else value + change(noise)
        return jnp.stack([real, change({name: replica(self.noise[i]) for name, i in used.items()})])
