"""The equations as linear constraints on the noise, near a current estimate of the states.

With z the current states, x = z + δ + ε the data and f the right side, the identities D x = A f
linearise to  D z − A f(z) + L (x − z) = A Θ(z) Δξ + L ε + w,  where L = D − A ∂f/∂x and w is
whatever the equation itself misses. Rows are these identities summed against B-splines, so their
covariance C = Φ (L Σ Lᵀ + Q) Φᵀ is banded.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import epsilon, pad_to, root, total
from .._numerics.projection import project
from .._numerics.stencils import Stencil
from .._runtime.loops import map_in_cache
from .clock import Clock


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Splines:
    """B-splines every `stride` samples, grouped so that only adjacent blocks overlap."""

    stride: int
    order: int
    states: int

    @property
    def taps(self) -> np.ndarray:
        """A discrete B-spline. Each derivative that lands on it needs one more degree."""
        taps = functools.reduce(
            np.convolve, [np.ones(self.stride) / self.stride] * (self.order + 4)
        )
        return np.pad(taps, (0, 1 - len(taps) % 2))

    @property
    def lead(self) -> int:
        """How far before its centre a row reads: half the taps, and the stencils under it."""
        return len(self.taps) // 2 + 3 * self.order - 1

    @property
    def per_block(self) -> int:
        span = 2 * self.lead + 2
        return max(
            math.ceil(span / self.stride) - 1,
            18 // self.states,
            math.ceil(2 * self.halo / self.stride),
        )

    @property
    def block_samples(self) -> int:
        return self.per_block * self.stride

    def blocks(self, samples: int) -> int:
        return -(-samples // self.block_samples)

    def rows(self, values: Float[Array, "... n"]) -> Float[Array, "blocks ... per_block"]:
        blocks = self.blocks(values.shape[-1])
        rows = project(values, jnp.asarray(self.taps, values.dtype), self.stride)
        return jnp.moveaxis(
            pad_to(rows, blocks * self.per_block).reshape(*rows.shape[:-1], blocks, -1), -2, 0
        )

    @property
    def halo(self) -> int:
        """How far the stencils reach."""
        return 3 * self.order

    def framed(self, values: Float[Array, "... n"]) -> Float[Array, "... blocks+1 span"]:
        """Stretches of samples, each read by two adjacent blocks of rows, with a halo."""
        size, stretches = self.block_samples, self.blocks(values.shape[-1]) + 1
        padded = pad_to(values, (stretches + 1) * size, self.lead + self.halo)
        parts = padded.reshape(*values.shape[:-1], stretches + 1, size)
        return jnp.concatenate([parts[..., :-1, :], parts[..., 1:, : 2 * self.halo]], axis=-1)

    def matrix(self, dtype: jnp.dtype) -> Float[Array, "2 per_block span"]:
        """The test functions over one framed stretch: of the block before it, and of its own."""
        centres = self.lead + self.halo + self.stride * np.arange(-self.per_block, self.per_block)
        tap = np.arange(self.block_samples + 2 * self.halo) - centres[:, None] + len(self.taps) // 2
        values = np.where((tap >= 0) & (tap < len(self.taps)), self.taps.take(tap, mode="clip"), 0)
        return jnp.asarray(values.reshape(2, self.per_block, -1), dtype)

    def ripple(self, defects: Float[Array, "states n"]) -> Float[Array, "states n"]:
        """The change of the states behind these defects, less all that the splines resolve."""
        offsets = np.arange(-6 * self.stride, 6 * self.stride + 1)
        slow = np.sinc(0.5 * offsets / self.stride) * np.kaiser(len(offsets), 6)
        response = (offsets == 0) - slow / slow.sum()
        for _ in range(self.order):
            response = np.cumsum(response)
        return project(defects, jnp.asarray(np.roll(response, 1)[::-1], defects.dtype), 1)


class Constraints(NamedTuple):
    """The operator L at the current states, with the variances Σ and Q."""

    clock: Clock
    splines: Splines
    jacobian: Float[Array, "variables states n"]
    measurement: Float[Array, "states n"]
    process: Float[Array, "states n"]

    def apply(self, change: Float[Array, "states n"]) -> Float[Array, "states n"]:
        """L δ: how each identity's defect responds to a change of the states."""
        clock = self.clock
        moved = (
            change if clock.slope is None else jnp.concatenate([change, clock.slope.apply(change)])
        )
        rates = total(slope * each for slope, each in zip(self.jacobian, moved))
        return clock.difference.apply(change) - clock.integral.apply(rates)

    def covariance(
        self,
    ) -> tuple[Float[Array, "blocks size size"], Float[Array, "blocks size size"]]:
        """C's diagonal blocks and those below. In a block, rows go equation by equation."""
        clock, splines, states = self.clock, self.splines, len(self.measurement)
        size, inner = states * splines.per_block, slice(splines.halo, -splines.halo)

        stencils = [each for each in (clock.integral, clock.difference, clock.slope) if each]
        tests = splines.matrix(self.measurement.dtype)[:, None, :, None]
        own = jnp.eye(states, dtype=tests.dtype)[:, None, :, None]

        def over_stretch(jacobian: Array, spread: Array, *weights: Array) -> Array:
            # Axes: block (previous or own), equation, window, state, sample.
            integral, difference, *slope = (
                Stencil(w, stencil.offsets).transpose for w, stencil in zip(weights, stencils)
            )
            pulled = integral(tests) * jacobian.swapaxes(0, 1)[:, None]
            operator = own * difference(tests) - pulled[..., :states, :]
            for through in slope:
                operator -= through(pulled[..., states : 2 * states, :])
            operator = (operator * spread)[..., inner].reshape(2 * size, -1)
            return operator @ operator.T

        signals = self.jacobian, root(self.measurement), *(stencil.weights for stencil in stencils)
        stretches = [jnp.moveaxis(splines.framed(each), -2, 0) for each in signals]
        products = map_in_cache(over_stretch, stretches, 2 * size * states * splines.block_samples)
        diagonal = products[:-1, size:, size:] + products[1:, :size, :size]

        # Process variance matters only at low frequencies, where it can be lumped on the diagonal.
        process = splines.rows(self.process).reshape(-1, size) / splines.stride
        # Rows cut by a break can be dependent, and rows in the padding are empty.
        variance = jnp.diagonal(diagonal, axis1=1, axis2=2)
        jitter = jnp.where(variance > 0, 16.0 * epsilon(variance) * variance, 1)
        lumped = (process + jitter)[..., None] * jnp.eye(size, dtype=jitter.dtype)
        return diagonal + lumped, products[1:, size:, :size]

    def pull_back(self, multipliers: Float[Array, "blocks size"]) -> tuple[Array, Array]:
        """Lᵀ Φᵀ λ and Φᵀ λ. Times Σ and Q these are the estimates of ε and w."""
        rows = jax.linear_transpose(self.splines.rows, self.measurement)
        (per_identity,) = rows(multipliers.reshape(len(multipliers), len(self.measurement), -1))
        return jax.linear_transpose(self.apply, self.measurement)(per_identity)[0], per_identity
