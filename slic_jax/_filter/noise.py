"""The noise that drives the states and the noise in their readings, by maximum likelihood."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from .._noise.adequacy import NEGLIGIBLE, SIGNIFICANCE
from .._noise.levels import pairs, products
from .._numerics.arrays import divide, epsilon, quantised, root, shifts, total
from .._numerics.kalman import StateSpace
from .._runtime.loops import as_one_kernel
from .._runtime.modes import xp
from .._runtime.programs import program
from .readings import Readings
from .transition import Transition

# Even a deterministic law keeps this share of the noise as slack, or chaos would trap the states.
_LEAST_SHARE = 2.0**-14
# The variance of a run's first state, over that of the record.
_DIFFUSE = 100.0
# A kind of noise other than the white is left out unless it stands this many errors above zero.
_DOUBT = 1.5
_ROUNDS, _SWEEPS, _FASTEST_FALL = 6, 40, 64.0
_RUNGS_PER_OCTAVE = 32
# A polynomial for g² may cross zero, so it is held above this share of its mean. Set on the
# fish school.
_LEAST_FORCING = 0.2


class Kind(enum.IntEnum):
    """The rows of a table of levels. The first three are variances of the readings."""

    WHITE = 0
    COUNTED = 1
    PROPORTIONAL = 2
    PROCESS = 3
    COLOURED = 4
    MEMORY = 5
    """The number of samples over which the coloured noise forgets."""


Levels = Float[Array, "kinds states"]
"""Without the last two kinds the filter has half the size."""
Shapes = Float[Array, "states products"]
"""How each equation's process noise varies with the state."""


class Linearised(NamedTuple):
    """A linear model of the states' departures from a path."""

    readings: Readings
    step: Transition
    residuals: Float[Array, "n states"]
    shapes: Float[Array, "3 n states"]
    """How each kind of variance in the readings varies."""
    measured: Bool[Array, "n states"]
    exact: Bool[Array, "n states"]
    """Measured, and not clipped."""
    products: Float[Array, "products n"]
    """The terms of the diffusion, on average over each step."""
    forcing: Shapes

    @staticmethod
    @program
    def of(
        readings: Readings, step: Transition, path: Array, blur: Array, outliers: Array,
        noise: "Learnt",
    ) -> "Linearised":  # fmt: skip
        states, side, levels = len(readings.values), readings.clipped, noise.levels
        measured = (readings.weights > 0) & ~outliers
        residuals = readings.values - path[:states]
        # The forecast, unlike the path, knows nothing of the reading whose variance it sets.
        size = jnp.abs(jax.lax.stop_gradient(path + step.miss)[:states])
        shapes = jnp.stack([jnp.ones_like(size), size, size**2])
        taken = (readings.weights > 0) | readings.hidden[:, None]
        shapes /= jnp.mean(shapes + epsilon(size), axis=-1, keepdims=True, where=taken)
        shapes /= jnp.where(readings.weights > 0, readings.weights, 1)
        # A clipped cell's likelihood is Φ(excess), for which stands the Gaussian that matches it.
        # While the law is still loose, the path may be far from where the signal went.
        deviation = root(total(shapes * levels[:3, :, None]) + 10 * levels[Kind.PROCESS, :, None])
        excess = jnp.clip(-side * residuals / deviation, -30, 6)
        hazard = jnp.exp(norm.logpdf(excess) - norm.logcdf(excess))
        curvature = jnp.clip(hazard * (hazard + excess), 1e-8, 1)
        pulled = side * jnp.maximum(deviation * hazard / curvature, side * residuals)
        residuals = jnp.where(side == 0, residuals, pulled)
        shapes *= jnp.where(
            side == 0, 1, deviation**2 / total(shapes * levels[:3, :, None]) / curvature
        )
        start, blur = (shifts(each, range(-1, 0))[0] for each in (path, blur))
        middle = jax.lax.stop_gradient(
            start if readings.dynamics.discrete else (start + path + step.miss) / 2
        )
        return Linearised(
            readings, step, (measured * residuals).T, shapes.mT, measured.T,
            (measured & (side == 0)).T, (products(middle + blur) + products(middle - blur)) / 2,
            noise.shapes,
        )  # fmt: skip

    def state_space(self, levels: Levels) -> StateSpace:
        readings, step = self.readings, self.step
        # Past this size, what a first reading leaves of the variance would be lost to rounding.
        known = jax.lax.stop_gradient(total(levels[: Kind.COLOURED + 1]))
        prior = jnp.minimum(_DIFFUSE * readings.spread, known / (1e3 * epsilon(known)))
        prior = jnp.concatenate(
            [prior * readings.frequency ** (2 * k) for k in range(readings.dynamics.order)]
        )
        forcing = jnp.maximum(self.forcing @ self.products, _LEAST_FORCING)
        forcing *= levels[Kind.PROCESS, :, None]
        process = total(jnp.moveaxis(step.diffusion, 2, 0) * forcing[:, None, None])
        process += jnp.diag(prior)[..., None] * (~step.linked & ~readings.pinned)
        matrices, coloured = [step.jacobian, process], len(levels) > Kind.COLOURED
        if coloured:
            kept = step.linked * jnp.exp(-1 / levels[Kind.MEMORY, :, None])
            own = kept, levels[Kind.COLOURED, :, None] * (1 - kept**2)
            matrices = list(map(_with_diagonal, matrices, own))
        transition, process = (jnp.moveaxis(each, -1, 0) for each in matrices)
        measurement = total(self.shapes * levels[:3, None])
        return StateSpace(transition, process, measurement, self.measured, coloured)

    def innovations(self, levels: Levels) -> tuple[Array, Array]:
        """With their variances' logarithms."""
        space = self.state_space(levels)
        gains = space.gains()
        errors = space.innovations(gains, self.residuals[..., None], self.step.miss.T[..., None])
        return errors[..., 0], jnp.log(gains.variances)

    def scoring(
        self, innovations: Callable[[Array], tuple[Array, Array]], point: Float[Array, " unknowns"]
    ) -> tuple[Float[Array, "unknowns 2*cells"], Float[Array, " 2*cells"]]:
        """White rows for a change of the noise's unknowns: from the variances, then the errors."""
        both = lambda point: (innovations(point),) * 2
        (by_error, by_log), (errors, logs) = jax.jacfwd(both, has_aux=True)(point)
        scale = (self.exact * jnp.exp(-logs / 2)).reshape(-1, 1)
        by_error = scale * by_error.reshape(len(scale), -1)
        by_log = jnp.where(scale > 0, by_log.reshape(by_error.shape), 0)
        white = scale[:, 0] * errors.ravel()
        columns = jnp.concatenate([by_log / 2**0.5, by_error]).T
        return columns, jnp.concatenate([(white**2 - self.exact.ravel()) / 2**0.5, -white])

    def floors(self, levels: Levels) -> Levels:
        readings = self.readings
        least = max(NEGLIGIBLE**2, 100 * epsilon(levels)) * readings.spread
        slack = _LEAST_SHARE * jnp.maximum(total(levels[:3]), least)
        process = slack * readings.frequency ** (2 * readings.dynamics.order)
        if readings.dynamics.discrete:
            # Where a map folds, its curvature is all that passes on a state's uncertainty.
            process += jnp.sum(total(levels[:3]) / readings.spread) ** 2 * readings.spread
        return jnp.stack([least, slack, slack, process, slack, 0 * slack + 0.2][: len(levels)])


def _with_diagonal(matrices: Float[Array, "a a n"], diagonal: Float[Array, "b n"]) -> Array:
    size, extra = len(matrices), len(diagonal)
    block = jnp.eye(extra, dtype=diagonal.dtype)[..., None] * diagonal
    return jnp.pad(matrices, ((0, extra), (0, extra), (0, 0))) + jnp.pad(
        block, ((size, 0), (size, 0), (0, 0))
    )


class Learnt(NamedTuple):
    levels: Levels
    shapes: Shapes
    significance: Levels
    """Each level over its standard error, were the others known."""
    freedom: Levels
    """How many of the innovations each kind accounts for."""
    gain: Float[Array, ""]
    """What the last round promised to take off the deviance."""

    @staticmethod
    def guessed(levels: Levels, size: int) -> "Learnt":
        """Of constant size, for a state of this `size`."""
        constant = xp.zeros((levels.shape[1], 1), levels.dtype) + ~pairs(size).any(axis=0)
        return Learnt(levels, constant, 0 * levels, 0 * levels, xp.full((), np.inf, levels.dtype))

    @property
    def evident(self) -> Bool[Array, "kinds states"]:
        """Which kinds of noise the data shows beyond doubt."""
        return self.significance > SIGNIFICANCE


@program
def learn(model: Linearised, levels: Levels, free: Bool[Array, " kinds"]) -> Learnt:
    """Fisher scoring, on the variances themselves so that they can leave zero."""
    model, shape = jax.lax.stop_gradient(model), levels.shape
    kinds = jnp.repeat(jnp.arange(len(levels)), shape[1])
    optional, free = (kinds != Kind.WHITE) & (kinds != Kind.MEMORY), free[kinds]
    most = jnp.where(kinds == Kind.MEMORY, 3.0, jnp.inf).astype(levels.dtype)
    least = jnp.maximum(1 / most, 1 / _FASTEST_FALL)

    def scored(carry: tuple) -> tuple:
        levels = carry[0].levels
        at = lambda factors: model.innovations(levels * factors.reshape(shape))
        ones = jnp.ones_like(levels).ravel()
        columns, target = model.scoring(at, ones)
        (by_log, _), (_, white) = jnp.split(columns * 2**0.5, 2, axis=1), jnp.split(target, 2)
        slope, curvature = -2 * columns @ target, 2 * columns @ columns.T
        own = jnp.diagonal(curvature)
        significance = root(own / 2)
        slope += optional * 2 * _DOUBT * significance / (1 + significance**2 / 4)
        lowest = jnp.maximum(least, (model.floors(levels) / levels).ravel()) - 1

        # A memory means nothing without the noise that it belongs to.
        movable = free & ((kinds != Kind.MEMORY) | (jnp.roll(significance, shape[1]) > _DOUBT))

        def improve(turn: Array, change: Array) -> Array:
            j = turn % len(change)
            best = change[j] - divide(slope[j] + jnp.sum(curvature[j] * change), own[j])
            return change.at[j].set(movable[j] * jnp.clip(best, lowest[j], most[j] - 1))

        change = as_one_kernel(lambda: jax.lax.fori_loop(0, _SWEEPS * len(ones), improve, 0 * ones))
        # Far too little noise makes the curvature misleading, and then all of it grows alike.
        excess = divide(jnp.sum(white**2), jnp.sum(model.exact))
        change = jnp.where(excess > 4, (kinds != Kind.MEMORY) * (excess - 1), change)
        moved = quantised(levels * (1 + change.reshape(shape)), _RUNGS_PER_OCTAVE)
        change = (moved / levels - 1).ravel()
        gain = jnp.abs(slope @ change + change @ curvature @ change / 2)
        found = significance.reshape(shape), jnp.sum(by_log, axis=1).reshape(shape)
        return Learnt(jnp.where(gain > 0.1, moved, levels), model.forcing, *found, gain), carry[
            1
        ] + 1

    first = Learnt.guessed(levels, len(model.step.miss)), 0
    return jax.lax.while_loop(lambda c: (c[0].gain > 1) & (c[1] < _ROUNDS), scored, first)[0]
