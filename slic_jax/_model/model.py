"""The model that every verb returns."""

import os
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._runtime.precision import is_traced
from .._select.result import Fit
from .._terms.basis import Basis
from .._terms.library import Library
from . import report, schema, storage

if TYPE_CHECKING:
    import sympy


class Model(eqx.Module):
    """Sparse equations, with what the data says about how far to trust them.

    A model is an immutable pytree, so it can be returned from `jit`, `vmap` and `grad`. Its arrays
    work there; its text (`notes`, `alternatives`, printing, export) needs concrete values.
    """

    kind: ClassVar[str] = "regression"
    """What a saved file calls this class."""

    fit: Fit
    basis: Basis = eqx.field(static=True)
    equations: tuple[str, ...] = eqx.field(static=True)
    """The left side of each equation, such as `x_t`."""
    remarks: tuple[str, ...] = eqx.field(static=True)

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each row of `coefficients`."""
        return self.basis.names

    @property
    def library(self) -> Library:
        """The terms that were on offer in the end. Pass it to a batch or a traced call, neither of
        which can grow its own.
        """
        return self.basis.library

    @property
    def coefficients(self) -> Float[Array, "terms equations"]:
        """Exactly zero where a term is absent, and NaN throughout if the data was unusable."""
        return self.fit.coefficients

    @property
    def standard_errors(self) -> Float[Array, "terms equations"]:
        """One standard deviation of each coefficient, given that the chosen terms are right."""
        return self.fit.standard_errors

    @property
    def parameters(self) -> dict[str, Float[Array, ""]]:
        """The constants inside terms; NaN for one that the chosen terms do not determine."""
        return self._by_parameter(
            jnp.where(jnp.isfinite(self.fit.parameter_errors), self.fit.parameters, jnp.nan)
        )

    @property
    def parameter_errors(self) -> dict[str, Float[Array, ""]]:
        """One standard deviation of each constant inside terms; infinite if it is undetermined."""
        return self._by_parameter(self.fit.parameter_errors)

    def _by_parameter(self, values: Array) -> dict[str, Array]:
        return {p.name: values[..., i] for i, p in enumerate(self.basis.parameters)}

    @property
    def ok(self) -> Bool[Array, ""]:
        """False if traced data was unusable. Concrete data raises an error instead."""
        return self.fit.ok

    @property
    def adequate(self) -> Bool[Array, ""]:
        """Whether every equation explains the data down to the noise."""
        return self.fit.adequate.all(axis=-1)

    @property
    def adequate_equations(self) -> dict[str, Bool[Array, ""]]:
        """Whether each equation explains the data down to the noise."""
        return {name: self.fit.adequate[..., i] for i, name in enumerate(self.equations)}

    @property
    def alternatives(self) -> tuple[report.Alternative, ...]:
        """Close runners-up, the closest first."""
        return report.alternatives(self._concrete_fit(), self.terms, self.equations)

    @property
    def notes(self) -> tuple[str, ...]:
        """Plain sentences on what was dropped, what is undecided and what does not fit."""
        return self._data_notes() + report.notes(self._concrete_fit(), self.basis, self.equations)

    def _data_notes(self) -> tuple[str, ...]:
        """The notes on what was done to the data."""
        return self.remarks

    def _concrete_fit(self) -> Fit:
        """The fit as NumPy arrays. Raises for a traced model or a batch of models."""
        if is_traced(self.coefficients):
            raise TypeError(
                "This needs a concrete model. Return the model from jit, vmap or grad first."
            )
        if self.coefficients.ndim > 2:
            raise TypeError(
                "This model is a batch. Pick one with jax.tree.map(lambda a: a[i], model)."
            )
        return jax.tree.map(np.asarray, self.fit)

    def to_sympy(self) -> "list[sympy.Eq]":
        """One SymPy equation for each column of `coefficients`, at full precision."""
        from .export import to_sympy

        return to_sympy(self._concrete_fit(), self.basis, self.equations)

    def to_latex(self, digits: int = 4) -> str:
        """The equations as a LaTeX `aligned` block, with names escaped."""
        from .export import to_latex

        return to_latex(self._concrete_fit(), self.basis, self.equations, digits)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model as versioned JSON. An existing file is replaced whole or not at all."""
        storage.write(schema.describe(self, batch=False), path)

    # `jax.jit` hashes and compares what it is given, even while tracing, and arrays allow neither.
    # So a model hashes by identity, and its methods are Python's and not Equinox's pytrees.
    __hash__ = object.__hash__
    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__

    def __eq__(self, other: object) -> Any:
        return self is other or super().__eq__(other)

    def __str__(self) -> str:
        if is_traced(self.coefficients) or self.coefficients.ndim > 2:
            return f"{type(self).__name__} with coefficients of shape {self.coefficients.shape}"
        lines = report.equation_lines(self._concrete_fit(), self.basis, self.equations)
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def __repr__(self) -> str:
        return str(self)

    def _repr_markdown_(self) -> Any:
        from .export import to_markdown

        return to_markdown(self.to_latex(), self.notes) if self.coefficients.ndim == 2 else None

    def _repr_latex_(self) -> Any:
        return f"$${self.to_latex()}$$" if self.coefficients.ndim == 2 else None
