"""A discovered ODE, and what can be done with it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._model.model import Model
from .mending import Repairs

if TYPE_CHECKING:
    from .._numerics.integration import Trajectory


class ODEModel(Model):
    names: tuple[str, ...] = eqx.field(static=True)
    order: int = eqx.field(static=True)
    scales: Float[Array, " states"]
    repairs: Repairs

    def data_notes(self) -> tuple[str, ...]:
        return self.remarks + self.repairs.notes()
