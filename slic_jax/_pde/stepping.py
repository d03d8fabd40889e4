"""A diffrax solver for stiff equations on an even grid."""

from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from .._numerics.arrays import divide
from .walls import Waves

# The estimate is the error of the third-order formula, and the step takes the fourth-order one.
_LENIENCE = 0.1
_EXPLICIT, _IMPLICIT = diffrax.KenCarp4.tableau.tableaus  # pyright: ignore
_DIAGONAL = float(np.max(np.asarray(_IMPLICIT.a_diagonal)))


def _lower(tableau: diffrax.ButcherTableau) -> np.ndarray:
    stages = len(tableau.b_sol)
    return np.array([np.pad(row, (0, stages - len(row))) for row in ([], *tableau.a_lower)])


class WaveIMEX(diffrax.AbstractAdaptiveSolver):
    """Kennedy and Carpenter's fourth-order implicit–explicit pair, for states (fields, *space).

    The right side, linearised about the fields' means, is taken implicitly, and the rest
    explicitly. The linear part holds the highest derivatives, which are what is stiff, and it
    couples no two wavenumbers, so each implicit stage is one small solve for each of them.
    """

    waves: Waves
    about_peak: bool = eqx.field(static=True, default=False)
    """Linearise about the largest values, so that long steps bear a diffusion that grows."""

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 4

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> Array:
        """The linear part at each wavenumber: the transform of its response to an impulse."""
        axes = tuple(range(1, y0.ndim))
        level = jnp.broadcast_to(
            (jnp.max if self.about_peak else jnp.mean)(y0, axes, keepdims=True), y0.shape
        )
        impulses = jnp.zeros((len(y0), *y0.shape), y0.dtype)
        impulses = impulses.at[:, :, *self.waves.middle].set(jnp.eye(len(y0), dtype=y0.dtype))
        respond = lambda impulse: jax.jvp(lambda y: terms.vf(t0, y, args), (level,), (impulse,))[1]
        # Any split gives the same solution, so this one needs no gradient and may skip a pole.
        responses = jax.lax.stop_gradient(jax.vmap(respond, out_axes=1)(impulses))
        responses = jnp.nan_to_num(responses, posinf=0, neginf=0)
        return self.waves.symbol(responses)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        linear, h = solver_state, jnp.asarray(t1 - t0, y0.dtype)
        axes = tuple(range(-y0.ndim + 1, 0))
        forward, back = self.waves.forward, self.waves.back
        constant = lambda values: jnp.asarray(values, y0.dtype)
        combine = lambda weights, rates: sum(weights[i] * rate for i, rate in enumerate(rates))
        identity = jnp.eye(len(y0), dtype=linear.dtype).reshape(len(y0), -1, *[1] * len(axes))
        inverse = _inverse(identity - h * _DIAGONAL * linear)
        start = forward(y0)

        def stage(rates: tuple[Array, Array], row: tuple) -> tuple[tuple[Array, Array], None]:
            index, explicit, implicit, time = row
            known = start + h * (combine(explicit, rates[0]) + combine(implicit, rates[1]))
            state = jnp.where(index == 0, known, _apply(inverse, known))
            stiff = _apply(linear, state)
            rest = forward(terms.vf(t0 + time * h, back(state), args)) - stiff
            return (rates[0].at[index].set(rest), rates[1].at[index].set(stiff)), None

        rows = map(constant, (_lower(_EXPLICIT), _lower(_IMPLICIT), np.append(0, _EXPLICIT.c)))
        stages = len(_EXPLICIT.b_sol)
        empty = jnp.zeros((stages, *start.shape), start.dtype)
        rest, stiff = jax.lax.scan(stage, (empty, empty), (jnp.arange(stages), *rows))[0]
        change = h * combine(constant(_EXPLICIT.b_sol), rest + stiff)
        # Filtering the estimate keeps rounding in strongly damped waves from shortening the step.
        error = _apply(inverse, h * combine(constant(_EXPLICIT.b_error), rest + stiff))
        y1 = back(start + change)
        # The controller divides each error by the local size of the state. A field crosses zero and
        # shares its rounding through the transform, so what counts is its largest size.
        size = jax.lax.stop_gradient(jnp.maximum(jnp.abs(y0), jnp.abs(y1)))
        error = _LENIENCE * back(error) * divide(size, jnp.max(size, axes, keepdims=True))
        return y1, error, {"y0": y0, "y1": y1}, linear, diffrax.RESULTS.successful


def _apply(matrices: Complex[Array, "m m ..."], vectors: Complex[Array, "m ..."]) -> Array:
    return sum(matrices[:, j] * vector for j, vector in enumerate(vectors))  # pyright: ignore


def _inverse(matrices: Complex[Array, "m m ..."] | Float[Array, "m m ..."]) -> Array:
    """Gauss–Jordan elimination in place, which for many tiny matrices is far faster than LAPACK.

    It does not pivot. The matrices tend to the identity as the step shrinks, so a bad pivot only
    gets a step rejected.
    """
    for k in range(len(matrices)):
        pivot, column = matrices[k, k], matrices[:, k]
        row = matrices[k].at[k].set(1) / pivot
        matrices = (matrices.at[:, k].set(0) - column[:, None] * row).at[k].set(row)
    return matrices
