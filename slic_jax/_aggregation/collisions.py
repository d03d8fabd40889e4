"""The right side of the Smoluchowski equation, which is linear in the kernel:

dn_k/dt = ½ Σ_{i+j=k} K_ij n_i n_j − n_k Σ_i K_ik n_i
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float


def overflowing(sizes: int) -> Bool[np.ndarray, "sizes sizes"]:
    """The pairs that would merge into a cluster larger than `sizes`."""
    size = np.arange(1, sizes + 1)
    return size[:, None] + size > sizes


def _partners(sizes: int) -> np.ndarray:
    """At [k, i], the index of the cluster that makes k out of i; negative if there is none."""
    return np.arange(sizes)[:, None] - np.arange(sizes) - 1


def mass(n: Float[Array, "... sizes"]) -> Float[Array, "..."]:
    return n @ jnp.arange(1, n.shape[-1] + 1, dtype=n.dtype)


class Collisions(NamedTuple):
    """Symmetric kernels, laid out so that their rates need no sums along diagonals."""

    making: Float[Array, "*kernels sizes sizes"]
    """At [k, i], the kernel of the pair that makes k out of i."""
    taking: Float[Array, "*kernels sizes sizes"]

    @staticmethod
    def of(kernels: Float[Array, "*kernels sizes sizes"], openness: ArrayLike) -> "Collisions":
        """Overflowing pairs never merge at an `openness` of zero, and merge and leave at one."""
        sizes = kernels.shape[-1]
        partners = _partners(sizes)
        making = jnp.where(partners >= 0, kernels[..., np.arange(sizes), partners], 0)
        return Collisions(making, jnp.where(overflowing(sizes), openness * kernels, kernels))

    def rates(self, n: Float[Array, " sizes"]) -> Float[Array, "*kernels sizes"]:
        pairs = n[_partners(len(n))] * n / 2
        return jnp.sum(self.making * pairs, axis=-1) - n * (self.taking @ n)

    def jacobian(self, n: Float[Array, " sizes"]) -> Float[Array, "sizes sizes"]:
        """The derivative of one kernel's rates."""
        gain = self.making * n[_partners(len(n))]
        return gain - n[:, None] * self.taking - jnp.diag(self.taking @ n)
