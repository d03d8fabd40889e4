"""Information criteria. Each scores a candidate model, and the lowest score wins."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import digamma
from jaxtyping import Array, Float, Int

from .._runtime.programs import program


class Candidate(NamedTuple):
    """What a criterion sees of a model. Fields are arrays, so write criteria with `jax.numpy`."""

    mse: Float[Array, "..."]
    """The mean squared error, with the target scaled to a mean square of one."""
    k: Float[Array, "..."]
    """The number of nonzero coefficients, plus one for the noise."""
    n: Float[Array, "..."]
    """The number of independent rows."""
    log_det: Float[Array, "..."]
    """log det ΘᵀΘ over the model's terms, with columns scaled to a mean square of one."""


Criterion = Callable[[Candidate], Array]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Fixed:
    """A criterion that passes through `jit`."""

    function: Criterion

    def __call__(self, c: Candidate) -> Array:
        return self.function(c)


class OneOf(eqx.Module):
    """The criterion at `index`. Under `vmap` over it, all share the rows and their factor."""

    functions: tuple[Criterion, ...] = eqx.field(static=True)
    index: Int[Array, ""]

    def __call__(self, c: Candidate) -> Array:
        return jax.lax.select_n(self.index, *jnp.broadcast_arrays(*(f(c) for f in self.functions)))


@program
def charge_for_term(criterion: Criterion, k: Array, rows: Array) -> Array:
    """What `criterion` asks, as a χ², for going from `k` parameters to one more."""
    at = lambda k: criterion(Candidate(jnp.ones_like(k), k, rows, (k - 1) * jnp.log(rows)))
    return at(k + 1) - at(k)


def slic(c: Candidate) -> Array:
    return c.n * jnp.log(c.mse * c.k)


def aic(c: Candidate) -> Array:
    return c.n * jnp.log(c.mse) + 2 * c.k


def aicc(c: Candidate) -> Array:
    spare = c.n - c.k - 1
    return c.n * jnp.log(c.mse) + jnp.where(spare > 0, 2 * c.n * c.k / spare, jnp.inf)


def hqic(c: Candidate) -> Array:
    return c.n * jnp.log(c.mse) + c.k * jnp.log(jnp.log(c.n))


def bic(c: Candidate) -> Array:
    return c.n * jnp.log(c.mse) + c.k * jnp.log(c.n)


def kic(c: Candidate) -> Array:
    return (c.n - c.k + 1) * jnp.log(c.mse) - c.k * jnp.log(2 * jnp.pi) + c.log_det


def bc(c: Candidate) -> Array:
    harmonic_number = digamma(c.k + 1) + jnp.euler_gamma
    return c.n * jnp.log(c.mse) + jnp.cbrt(c.n) * harmonic_number


CRITERIA: dict[str, Criterion] = {f.__name__: f for f in (slic, aic, aicc, hqic, bic, kic, bc)}
