"""The terms and their slopes along a record. Only these programs depend on what the terms are."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._runtime.programs import program
from .basis import Basis


class Path(NamedTuple):
    """The library's variables at each sample, in units of order one."""

    variables: Float[Array, "variables n"]
    units: Float[Array, " variables"]
    times: Float[Array, " n"]

    def terms(self, basis: Basis, parameters: Array) -> Float[Array, "terms n"]:
        """In the user's units."""
        named = dict(zip(basis.scope.variables, self.variables * self.units[:, None]))
        return basis.evaluate({"t": self.times} | named, parameters)


class RightSide(NamedTuple):
    terms: Float[Array, "terms n"]
    rates: Float[Array, "states n"]
    jacobian: Float[Array, "variables states n"]
    by_parameter: Float[Array, "parameters states n"]


@program
def right_side(
    path: Path,
    basis: Basis,
    coefficients: Float[Array, "states terms"],
    parameters: Float[Array, " parameters"],
) -> RightSide:
    """The terms, and the rates that these coefficients give with their derivatives."""
    # A fitted state may stray to where a term such as sqrt(x) has no value, or no slope.
    finite = lambda values: jnp.where(jnp.isfinite(values), values, 0)
    terms_at = lambda at, parameters: path._replace(variables=at).terms(basis, parameters)

    def along(direction: Array) -> Array:
        by_variable, by_parameter = jnp.split(direction, [len(path.variables)])
        change = jnp.broadcast_to(by_variable[:, None], path.variables.shape), by_parameter
        return coefficients @ finite(jax.jvp(terms_at, (path.variables, parameters), change)[1])

    count = len(path.variables) + len(parameters)
    slopes = jax.lax.map(along, jnp.eye(count, dtype=coefficients.dtype))
    terms = finite(path.terms(basis, parameters))
    return RightSide(terms, coefficients @ terms, *jnp.split(slopes, [len(path.variables)]))
