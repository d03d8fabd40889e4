"""A discovered aggregation kernel, and what can be done with it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data import arguments
from .._model import report
from .._model.model import Model
from .._numerics.trajectory import Trajectory
from .._runtime.precision import is_traced, precision_for
from .._runtime.programs import program
from .._terms.basis import Basis
from .._terms.expression import Algebra, symbols
from .solver import smoluchowski
from .terms import MECHANISMS, RADII, named_values, term_values

if TYPE_CHECKING:
    import sympy

# A rise of 6 in −2 log likelihood is odds of 20 to 1.
_CLOSE = 6.0
_NOTABLE_ESCAPE = 0.02


@program(static=("basis",))
def _evaluate(basis: Basis, coefficients: Array, df: Array, i: Array, j: Array) -> Array:
    # Ordering the sizes makes the symmetry exact to the last bit.
    terms = term_values(basis, jnp.minimum(i, j), jnp.maximum(i, j), df)
    return jnp.maximum(jnp.tensordot(coefficients, terms, 1), 0)


class KernelModel(Model):
    """The rate K(i, j) at which i-mers and j-mers merge, as a sparse sum of named terms."""

    kind = "kernel"

    contrasts: Float[Array, " terms"]
    """The rise in −2 log likelihood if a term alone, at its best df, replaces the kernel."""
    escaped: Float[Array, ""]
    """The largest share of a run's mass that grew out of the sizes observed."""
    sizes: int = eqx.field(static=True)
    """The number of sizes observed."""

    def kernel(self, i: Any, j: Any) -> Float[Array, "..."]:
        """K at sizes `i` and `j`, which broadcast against each other. Monomers have size 1.

        Beyond the sizes observed the formula could turn negative, and zero is returned there.
        """
        i, j = arguments.numbers(i, "i"), arguments.numbers(j, "j")
        for name, size in (("i", i), ("j", j)):
            if not is_traced(size) and not np.all(size >= 1):
                raise ValueError(
                    f"{name} must hold sizes, which start at 1; it holds {size.min()}."
                )
        if self.coefficients.ndim > 2:
            raise TypeError("This model is a batch. Pick one member, or call this under jax.vmap.")
        operands = self.coefficients[:, 0], self.fit.parameters[0], i * 1.0, j * 1.0
        with precision_for(operands) as precision:
            operands = precision.cast([x if is_traced(x) else np.asarray(x) for x in operands])
            return precision.hand_back(_evaluate(self.basis, *operands))

    def simulate(self, n0: Any, t: Any, *, closed: bool = True) -> Trajectory:
        """The concentrations at times `t`, from `n0` at `t[0]`; see `smoluchowski`.

        `n0` may have any number of sizes. Pad it with zeros to leave room for growth.
        """
        return smoluchowski(self.kernel, n0, t, closed=closed)

    def to_sympy(self) -> "list[sympy.Eq]":
        """The kernel as one SymPy equation in the sizes i and j alone."""
        import sympy

        i, j = sympy.symbols("i j")
        algebra = Algebra(sympy.nsimplify, lambda _, x: abs(x), sympy.Function)
        values = named_values(i, j, sympy.Float(float(self.fit.parameters[0]), 17), algebra)
        (equation,) = super().to_sympy()
        formula: Any = equation.rhs.xreplace({sympy.Symbol(k): v for k, v in values.items()})
        mirrored = formula.xreplace({i: j, j: i})
        symmetric = formula if mirrored == formula else (formula + mirrored) / 2
        return [sympy.Eq(equation.lhs, symmetric, evaluate=False)]  # pyright: ignore

    @property
    def chosen(self) -> tuple[str, ...]:
        """The names of the terms in the kernel, such as `("brownian", "shear")`."""
        fit = self._concrete_fit()
        return tuple(self.terms[i] for i in np.flatnonzero(fit.coefficients) if fit.ok)

    def _lone_rivals(self) -> list[report.Alternative]:
        """Mechanisms that fit about as well on their own, at their own fractal dimension."""
        chosen = self.chosen
        dropped = report.listed(chosen) if chosen else None
        return [
            report.Alternative(self.equations[0], (name,), dropped, name, float(rise))
            for name, rise in zip(self.terms, np.asarray(self.contrasts))
            if self.ok and name in MECHANISMS and name not in chosen and rise < _CLOSE
        ]

    @property
    def alternatives(self) -> tuple[report.Alternative, ...]:
        """Close runners-up, the closest first."""
        found = {each.terms: each for each in (*super().alternatives, *self._lone_rivals())}
        return tuple(sorted(found.values(), key=lambda alternative: alternative.score))

    def _data_notes(self) -> tuple[str, ...]:
        return self.remarks + tuple(self._findings() if self._concrete_fit().ok else ())

    def _mechanism_note(self) -> str:
        fit, chosen = self._concrete_fit(), self.chosen
        if np.all(np.abs(fit.coefficients) <= 2 * fit.standard_errors):
            return "The data shows no clear aggregation: no coefficient stands above its error."
        named = [name for name in chosen if name in MECHANISMS]
        meanings = [f"{name} = {MECHANISMS[name]}" for name in named if name != "constant"]
        products = (self.basis.terms[self.terms.index(name)].product for name in chosen)
        if meanings or any(RADII.keys() & symbols(product) for product in products):
            meanings += [f"{name} = {text}" for name, text in RADII.items()]
        where = f" Here {report.listed(meanings)}." if meanings else ""
        if len(named) < len(chosen):
            return f"The kernel is not written in named mechanisms alone.{where}"
        subject = "mechanism is" if len(named) == 1 else "mechanisms are"
        return f"The {subject} {report.listed(named)}.{where}"

    def _findings(self) -> Iterator[str]:
        yield self._mechanism_note()
        for rival in self._lone_rivals():
            yield f"The data does not rule out a {rival.added} kernel instead ({rival.score:+.1f})."
        if self.escaped > _NOTABLE_ESCAPE:
            yield (
                f"{float(self.escaped):.0%} of the mass left the {self.sizes} sizes observed. "
                "To simulate that, pad n0 with zeros for the larger sizes."
            )
