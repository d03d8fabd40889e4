"""A stack of models."""

import operator
import os
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._model import report, schema, storage
from .._model.model import Model
from .._runtime.precision import is_traced


class Batch(eqx.Module):
    """One model for each replicate. `batch[i]` is a model, and a slice or a mask is a batch.

    The summaries leave out replicates that failed.
    """

    stacked: Model
    """A model whose arrays all have the replicates on their first axis."""

    def __len__(self) -> int:
        return len(self.coefficients)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or np.ndim(index):
            index = index if isinstance(index, slice) else np.asarray(index)
            return jax.tree.map(lambda leaf: leaf[index], self)
        if not is_traced(index) and not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no replicate {index} in a batch of {len(self)}.")
        return jax.tree.map(lambda leaf: leaf[index], self.stacked)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    @property
    def terms(self) -> tuple[str, ...]:
        return self.stacked.terms

    @property
    def equations(self) -> tuple[str, ...]:
        return self.stacked.equations

    @property
    def coefficients(self) -> Float[Array, "replicates terms equations"]:
        return self.stacked.coefficients

    @property
    def standard_errors(self) -> Float[Array, "replicates terms equations"]:
        return self.stacked.standard_errors

    @property
    def parameters(self) -> dict[str, Float[Array, " replicates"]]:
        return self.stacked.parameters

    @property
    def ok(self) -> Bool[Array, " replicates"]:
        """False for a replicate whose data was unusable. Its coefficients are NaN."""
        return self.stacked.ok

    @property
    def adequate(self) -> Bool[Array, " replicates"]:
        return self.stacked.adequate

    @property
    def inclusion(self) -> Float[Array, "terms equations"]:
        """The share of replicates that chose each term."""
        return jnp.mean(self.coefficients != 0, axis=0, where=self.ok[:, None, None])

    @property
    def median(self) -> Float[Array, "terms equations"]:
        """Each coefficient's median over the replicates that chose it, and zero if none did."""
        return jnp.nan_to_num(jnp.nanmedian(self._chosen, axis=0))

    @property
    def spread(self) -> Float[Array, "terms equations"]:
        """Each coefficient's standard deviation over the replicates that chose it."""
        unit = jnp.abs(self.median)
        return jnp.nan_to_num(unit * jnp.nanstd(self._chosen / unit, axis=0))

    @property
    def _chosen(self) -> Float[Array, "replicates terms equations"]:
        return jnp.where(self.coefficients != 0, self.coefficients, jnp.nan)

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole batch as versioned JSON."""
        storage.write(schema.describe(self.stacked, batch=True), path)

    def __repr__(self) -> str:
        if is_traced(self.coefficients):
            return f"Batch of {len(self)} traced models"
        inclusion, median, spread = map(np.asarray, (self.inclusion, self.median, self.spread))
        lines = [
            f"{len(self)} replicates, {np.sum(~self.ok)} failed, {np.sum(self.adequate)} adequate"
        ]
        lines += [
            f"{self.equations[e]}: {self.terms[i]} in {inclusion[i, e]:.0%}, "
            f"{report.number(float(median[i, e]))} ± {spread[i, e]:.2g}"
            for e, i in np.argwhere(inclusion.T >= 0.01)
        ]
        return "\n".join(lines)
