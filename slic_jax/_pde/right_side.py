"""The right side of a PDE as a function of its fields."""

import functools
from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._numerics.projection import along
from .._terms.basis import Basis
from .._terms.expression import interpret, symbols
from .._terms.scope import Term
from .reading import SPACE
from .tables import Positions, differences

Differentiate = Callable[[Mapping[str, Array]], Array]
"""Takes arrays that end in the space axes, keyed by a derivative; sums those derivatives."""


def spectral(shape: Sequence[int], steps: Sequence[Array]) -> Differentiate:
    """Derivatives on a periodic grid, by the Fourier transform."""
    axes = tuple(range(-len(shape), 0))
    cycles = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))

    def symbol(derivative: str) -> Array:
        factors = []
        for letter, frequency, step in zip(SPACE, cycles, steps):
            order = derivative.count(letter)
            # The wave at the Nyquist frequency has no odd derivatives on the grid.
            seen = (np.abs(frequency) < 0.5) | (order % 2 == 0)
            factors.append((2j * np.pi * jnp.asarray(seen * frequency, step.dtype) / step) ** order)
        return functools.reduce(jnp.multiply, factors)

    def differentiate(parts: Mapping[str, Array]) -> Array:
        spectra = [symbol(d) * jnp.fft.rfftn(part, axes=axes) for d, part in parts.items() if d]
        plain = parts.get("", jnp.zeros((), steps[0].dtype))
        return (
            plain + jnp.fft.irfftn(sum(spectra[1:], spectra[0]), shape, axes) if spectra else plain
        )

    return differentiate


def finite(positions: Sequence[Positions], steps: Sequence[Array]) -> Differentiate:
    """Derivatives by finite differences, which assume nothing of the boundaries."""

    def derive(derivative: str, values: Array) -> Array:
        for axis, (letter, samples, step) in enumerate(zip(SPACE, positions, steps), -len(steps)):
            if order := derivative.count(letter):
                matrix = jnp.asarray(differences(samples, order), values.dtype)
                values = along(values, matrix, axis) / step**order
        return values

    return lambda parts: functools.reduce(jnp.add, (derive(*part) for part in parts.items()))


class Equations(eqx.Module):
    """Terms with their coefficients, on a grid."""

    coefficients: Float[ArrayLike, "terms equations"]
    parameters: Float[ArrayLike, " parameters"]
    grid: tuple[Float[ArrayLike, " _n"], ...]
    steps: Float[Array, " axes"]
    basis: Basis = eqx.field(static=True)

    def _source(self, name: str, derivative: str = "") -> tuple[str, str]:
        """A derivative of a factor, as a variable or its rate and a derivative in space."""
        variable, inner = self.basis.scope.partials.get(name, (name, ""))
        derivative = "".join(sorted(inner + derivative))
        return variable + "_t" * ("t" in derivative), derivative.replace("t", "")

    @property
    def needs(self) -> set[str]:
        """The variables, rates such as u_t, and time, as far as the terms hold them."""
        scope = self.basis.scope
        sources = {self._source(name)[0] for name in self.basis.symbols if name in scope.names}
        for term in self.basis.terms:
            if "t" in term.derivative:
                held = symbols(term.product) & {*scope.variables, *scope.partials}
                sources |= {self._source(name, "t")[0] for name in held}
        return sources - set(SPACE[: len(self.grid)])

    def __call__(
        self, given: Mapping[str, Array], differentiate: Differentiate
    ) -> Float[Array, "equations ..."]:
        """The right sides, given what the terms `need`."""
        basis, scope = self.basis, self.basis.scope
        like = given[scope.variables[0]]

        def factor(name: str, derivative: str = "") -> Array:
            source, derivative = self._source(name, derivative)
            return differentiate({derivative: given[source]})

        values = {name: factor(name) for name in basis.symbols if name in scope.partials}
        values |= dict(given) | dict(zip(SPACE, jnp.ix_(*self.grid)))
        values |= {
            p.name: value for p, value in zip(basis.parameters, jnp.asarray(self.parameters))
        }

        def value_of(term: Term) -> Array:
            at = lambda moved: jnp.asarray(interpret(term.product, values | moved), like.dtype)
            if "t" not in term.derivative:
                return at({})
            moving = symbols(term.product) & {"t", *scope.variables, *scope.partials}
            now = {name: values[name] for name in moving}
            rates = {n: jnp.ones_like(now[n]) if n == "t" else factor(n, "t") for n in moving}
            return jax.jvp(at, (now,), (rates,))[1]

        # Terms under the same derivative are summed first, so that it is taken only once.
        parts: dict[str, Array] = {}
        for term, row in zip(basis.terms, jnp.asarray(self.coefficients)):
            row = row.reshape(-1, *[1] * like.ndim)
            value = jnp.broadcast_to(value_of(term), like.shape)
            # An absent term may be infinite on this field.
            value = row * jnp.where((row != 0) | jnp.isfinite(value), value, 0)
            key = term.derivative.replace("t", "")
            parts[key] = parts[key] + value if key in parts else value
        return differentiate(parts)
