"""The equations as linear constraints on the noise, near a current estimate of the states.

With z the current states, x = z + δ + ε the data and f the right side, the identities D x = A f
linearise to  D z − A f(z) + L (x − z) = A Θ(z) Δξ + L ε + w,  where L = D − A ∂f/∂x and w is
whatever the equation itself misses. Rows are these identities summed against B-splines, so their
covariance C = Φ (L Σ Lᵀ + Q) Φᵀ is banded.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import epsilon, pad_to, root
from .._numerics.projection import project
from .._numerics.stencils import Stencil
from .frame import Frame
from .weak import K


class Splines(eqx.Module):
    """B-spline test functions every `stride` samples, grouped so that only adjacent blocks overlap."""

    stride: int = eqx.field(static=True)
    order: int = eqx.field(static=True)
    states: int = eqx.field(static=True)

    @property
    def kernel(self) -> np.ndarray:
        """A discrete B-spline. Each derivative that lands on it needs one more degree."""
        taps = functools.reduce(
            np.convolve, [np.ones(self.stride) / self.stride] * (self.order + K("DEPTH", 4))
        )
        return np.pad(taps, (0, 1 - len(taps) % 2))

    @property
    def lead(self) -> int:
        """How far before its centre a row reads: half the kernel, and the stencils under it."""
        return len(self.kernel) // 2 + 3 * self.order - 1

    @property
    def per_block(self) -> int:
        span = 2 * self.lead + 2
        return max(math.ceil(span / self.stride) - 1, K("BLK", 18) // self.states)

    @property
    def block_samples(self) -> int:
        return self.per_block * self.stride

    def blocks(self, samples: int) -> int:
        return -(-samples // self.block_samples)

    def rows(self, values: Float[Array, "... n"]) -> Float[Array, "blocks ... per_block"]:
        blocks = self.blocks(values.shape[-1])
        rows = project(values, jnp.asarray(self.kernel, values.dtype), self.stride)
        return jnp.moveaxis(
            pad_to(rows, blocks * self.per_block).reshape(*rows.shape[:-1], blocks, -1), -2, 0
        )

    def framed(self, values: Float[Array, "... n"]) -> Float[Array, "... blocks span"]:
        """The samples that each block of rows reads."""
        blocks, size = self.blocks(values.shape[-1]), self.block_samples
        halves = pad_to(values, (blocks + 1) * size + self.lead, self.lead)[
            ..., : (blocks + 1) * size
        ]
        halves = halves.reshape(*values.shape[:-1], blocks + 1, size)
        return jnp.concatenate([halves[..., :-1, :], halves[..., 1:, :]], axis=-1)

    def matrix(self, dtype: jnp.dtype) -> Float[Array, "per_block span"]:
        """One block's test functions over the samples that it reads."""
        first = self.lead - len(self.kernel) // 2
        starts = first + self.stride * np.arange(self.per_block)
        room = 2 * self.block_samples - len(self.kernel)
        return jnp.asarray([np.pad(self.kernel, (start, room - start)) for start in starts], dtype)


class Constraints(eqx.Module):
    """The operator L at the current states, with the variances Σ and Q."""

    frame: Frame
    splines: Splines
    jacobian: Float[Array, "variables states n"]
    noise: Float[Array, "states n"]
    slack: Float[Array, "states n"]

    def apply(self, change: Float[Array, "states n"]) -> Float[Array, "states n"]:
        """L δ: how each identity's defect responds to a change of the states."""
        frame = self.frame
        moved = (
            change if frame.slope is None else jnp.concatenate([change, frame.slope.apply(change)])
        )
        rates = jnp.sum(self.jacobian[: len(moved)] * moved[:, None], axis=0)
        return frame.difference.apply(change) - frame.integral.apply(rates)

    def covariance(
        self,
    ) -> tuple[Float[Array, "blocks size size"], Float[Array, "blocks size size"]]:
        """C's diagonal blocks and those below them. Within a block, rows go equation by equation."""
        frame, splines, states = self.frame, self.splines, len(self.noise)
        tests = splines.matrix(self.noise.dtype)

        def through(stencil: Stencil, weights: Array) -> Array:
            return Stencil(
                splines.framed(stencil.weights)[:, :, None, None, None], stencil.offsets
            ).transpose(weights)

        # Axes: block, equation, window, state, sample.
        tests = tests[:, None]
        jacobian = splines.framed(self.jacobian).transpose(2, 1, 0, 3)[:, :, None]
        integral = through(frame.integral, tests)
        own = jnp.eye(states, dtype=tests.dtype)[:, None, :, None]
        operator = own * through(frame.difference, tests) - integral * jacobian[..., :states, :]
        if frame.slope is not None:
            operator -= through(frame.slope, integral * jacobian[..., states : 2 * states, :])
        spread = lambda variance: splines.framed(root(variance)).swapaxes(0, 1)[:, None, None]
        slack = tests * spread(self.slack).swapaxes(1, 3)
        operator = operator * spread(self.noise)

        size = states * splines.per_block
        half = splines.block_samples

        def products(left: Array, right: Array, left_slack: Array, right_slack: Array) -> Array:
            flat = lambda block: block.reshape(len(block), size, -1)
            direct = jnp.einsum("bemxs,bekxs->bemk", left_slack, right_slack)[:, :, :, None] * own
            return flat(left) @ flat(right).swapaxes(1, 2) + flat(direct)

        diagonal = products(operator, operator, slack, slack)
        below = products(
            operator[1:, ..., :half],
            operator[:-1, ..., half:],
            slack[1:, ..., :half],
            slack[:-1, ..., half:],
        )
        # Rows cut by a break can be dependent, and rows in the padding are empty.
        variance = jnp.diagonal(diagonal, axis1=1, axis2=2)
        jitter = jnp.where(
            variance > 0, max(K("JIT", 16.0) * epsilon(variance), 1e-12) * variance, 1
        )
        return diagonal + jitter[..., None] * jnp.eye(size, dtype=jitter.dtype), jnp.pad(
            below, ((0, 1), (0, 0), (0, 0))
        )

    def pull_back(self, multipliers: Float[Array, "blocks size"]) -> tuple[Array, Array]:
        """Lᵀ Φᵀ λ and Φᵀ λ. Times Σ and Q these are the estimates of ε and w."""
        rows = jax.linear_transpose(self.splines.rows, self.noise)
        (per_identity,) = rows(multipliers.reshape(len(multipliers), len(self.noise), -1))
        return jax.linear_transpose(self.apply, self.noise)(per_identity)[0], per_identity
