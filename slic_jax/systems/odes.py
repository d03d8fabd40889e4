"""The six ODEs of the SLIC paper, with its sampling, starting points and noise convention."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._numerics.integration import integrate
from .._runtime.precision import is_traced, precision_for
from .._runtime.programs import program
from .._terms.basis import Basis, bind
from .._terms.library import Fourier, Library, Polynomial, Terms
from .._terms.scope import Scope
from ..metrics import coefficient_matrix


@dataclasses.dataclass(frozen=True)
class ODESystem:
    """Known equations and a way to sample them. Vary any field with `dataclasses.replace`."""

    names: tuple[str, ...]
    equations: tuple[Mapping[str, float], ...]
    """The right side of each equation, as {term: coefficient}."""
    library: Library
    """The candidate terms to search."""
    step: float
    duration: float
    starts: Callable[[PRNGKeyArray, int], ArrayLike] | None = None
    """Draws a number of initial states. For order 2 these are positions and then velocities."""
    order: int = 1

    @property
    def t(self) -> np.ndarray:
        return self.step * np.arange(round(self.duration / self.step) + 1)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that tell `discover` what to search. They hold nothing of the answer."""
        return {"library": self.library, "names": self.names, "order": self.order}

    @property
    def coefficients(self) -> np.ndarray:
        """The truth, laid out like the coefficients of a model found with `options`."""
        return coefficient_matrix(self.equations, bind(self.library, self._scope).names)

    @property
    def _scope(self) -> Scope:
        return Scope(
            self.names + tuple(f"{name}_t" for name in self.names) * (self.order - 1), ("t",)
        )

    def solve(self, starts: ArrayLike) -> Float[Array, "*runs time states"]:
        """Noise-free runs from the given initial states. For order 2 they hold positions."""
        texts = list(dict.fromkeys(term for equation in self.equations for term in equation))
        basis = bind(Terms(*texts), self._scope)
        given = 1.0 * starts if is_traced(starts) else np.asarray(starts, float)
        with precision_for(given) as precision:
            operands = precision.cast((given, self.t, coefficient_matrix(self.equations, texts)))
            return precision.hand_back(_solve(*operands, basis))

    def simulate(self, key: PRNGKeyArray, runs: int = 3) -> Float[Array, "runs time states"]:
        """Noise-free runs from random initial states."""
        if self.starts is None:
            raise ValueError("This system has no starts to draw from. Give it some, or call solve.")
        return self.solve(self.starts(key, runs))


@program
def _solve(starts: Array, t: Array, coefficients: Array, basis: Basis) -> Array:
    observed = coefficients.shape[1]

    def field(t: Array, y: Array) -> Array:
        rates = basis.evaluate({"t": t, **dict(zip(basis.scope.variables, y))}) @ coefficients
        return jnp.concatenate([y[observed:], rates])

    @functools.partial(jnp.vectorize, signature="(y)->(t,x)")
    def run(start: Array) -> Array:
        return integrate(field, start, t, jnp.where(start != 0, jnp.abs(start), 1)).states[
            :, :observed
        ]

    return run(starts)


def add_noise(
    key: PRNGKeyArray, x: Float[ArrayLike, "*runs time states"], level: ArrayLike
) -> Array:
    """Add the paper's noise: one σ a run, `level` times its states' mean standard deviation."""
    x = jnp.asarray(x)
    if x.ndim == 1:
        return add_noise(key, x[:, None], level)[:, 0]
    sigma = level * jnp.mean(jnp.std(x, axis=-2, keepdims=True), axis=-1, keepdims=True)
    return x + sigma * jax.random.normal(key, x.shape, x.dtype)


def _integers(low: ArrayLike | tuple, high: ArrayLike | tuple, states: int) -> Callable:
    return lambda key, runs: jax.random.randint(
        key, (runs, states), jnp.array(low), jnp.array(high) + 1
    )


def _half_integers_off_origin(key: PRNGKeyArray, runs: int) -> Array:
    return jnp.stack(jnp.divmod(jax.random.randint(key, (runs,), 1, 49), 7), axis=1) / 2


def _raised_at_rest(key: PRNGKeyArray, runs: int) -> Array:
    angles = jax.random.uniform(key, (runs, 1), minval=jnp.pi / 2, maxval=3 * jnp.pi / 4)
    return jnp.pad(angles, ((0, 0), (0, 1)))


lorenz = ODESystem(
    names=("x", "y", "z"),
    equations=({"x": -10, "y": 10}, {"x": 28, "y": -1, "x*z": -1}, {"z": -8 / 3, "x*y": 1}),
    library=Polynomial(3, constant=False),
    step=0.001,
    duration=10,
    starts=_integers(-50, 50, 3),
)
rossler = ODESystem(
    names=("x", "y", "z"),
    equations=({"y": -1, "z": -1}, {"x": 1, "y": 0.2}, {"1": 0.5, "z": -5.7, "x*z": 1}),
    library=Polynomial(3),
    step=0.001,
    duration=10,
    starts=_integers(0, 5, 3),
)
lotka_volterra = ODESystem(
    names=("x", "y"),
    equations=({"x": 1, "x*y": -0.05}, {"y": -1, "x*y": 0.05}),
    library=Polynomial(3, constant=False),
    step=0.01,
    duration=20,
    starts=_integers(1, 50, 2),
)
brusselator = ODESystem(
    names=("x", "y"),
    equations=({"1": 1, "x": -4, "x**2*y": 1}, {"x": 3, "x**2*y": -1}),
    library=Polynomial(3),
    step=0.001,
    duration=10,
    starts=_integers(0, (0, 10), 2),
)
van_der_pol = ODESystem(
    names=("x",),
    equations=({"x": -1, "x_t": 0.8, "x**2*x_t": -0.8},),
    library=Polynomial(3),
    step=0.01,
    duration=30,
    starts=_half_integers_off_origin,
    order=2,
)
pendulum = ODESystem(
    names=("x",),
    equations=({"sin(x)": -4},),
    library=Polynomial(0) + Fourier(5, of=["x"]),
    step=0.01,
    duration=20,
    starts=_raised_at_rest,
    order=2,
)

ODES = {
    "Lorenz": lorenz,
    "Rössler": rossler,
    "Lotka–Volterra": lotka_volterra,
    "Brusselator": brusselator,
    "Van der Pol": van_der_pol,
    "Pendulum": pendulum,
}
