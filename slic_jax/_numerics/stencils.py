"""Local differentiation and integration on any sample times.

Time is described by `steps`: the interval from each sample to the next, and zero where the record
breaks (the end of a run, a long gap, padding). No stencil reaches across a break, so runs, gaps
and irregular times need no other treatment.
"""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .arrays import divide, magnitude, root, shifts, total

# A node nearer than this share of the central step to its neighbour adds noise, not accuracy.
_CROWDED = 0.2


class Stencil(eqx.Module):
    """A banded operator: (S v)[i] = Σ_k weights[k, i] · v[i + offsets[k]]."""

    weights: Float[Array, "offsets *samples"]
    offsets: range = eqx.field(static=True)

    def apply(self, values: Float[Array, "... n"]) -> Float[Array, "... n"]:
        return total(w * v for w, v in zip(self.weights, shifts(values, self.offsets)))

    def transpose(self, values: Float[Array, "... n"]) -> Float[Array, "... n"]:
        pairs = zip(self.weights, self.offsets)
        return total(shifts(w * values, range(-o, -o + 1))[0] for w, o in pairs)


def _products_of_others(
    positions: Float[Array, "k ..."], present: Bool[Array, "k ..."], at: Float[Array, "..."]
) -> Float[Array, "..."]:
    """For each node k, the product of (at[k] − t_j) over the other present nodes j."""
    index = np.arange(len(positions)).reshape(-1, *[1] * (positions.ndim - 1))
    factors = (
        jnp.where((index != j) & present[j], at - positions[j], 1) for j in range(len(positions))
    )
    return jnp.asarray(functools.reduce(jnp.multiply, factors))


def _barycentric(
    positions: Float[Array, "k ..."], present: Bool[Array, "k ..."]
) -> Float[Array, "k ..."]:
    """The weights 1 / Π_j (t_k − t_j), and zero for an absent node."""
    return present / jnp.where(present, _products_of_others(positions, present, positions), 1)


def lagrange(
    positions: Float[Array, "k ..."], present: Bool[Array, "k ..."], at: Float[Array, "q ..."]
) -> Float[Array, "q k ..."]:
    """The weight of each present node in the interpolating polynomial's value at each point."""
    return _barycentric(positions, present) * _products_of_others(positions, present, at[:, None])


class Nodes(eqx.Module):
    """For each sample, the times of its neighbours relative to its own, and which exist."""

    positions: Float[Array, "offsets n"]
    present: Bool[Array, "offsets n"]
    offsets: range = eqx.field(static=True)

    @staticmethod
    def around(steps: Float[Array, " n"], offsets: range, thinned: bool = False) -> "Nodes":
        """`thinned` leaves out crowded nodes beyond the nearest on each side."""
        step = dict(zip(offsets, shifts(steps, offsets)))
        positions, joined = {0: jnp.zeros_like(steps)}, {0: jnp.ones(steps.shape, bool)}
        present = dict(joined)
        for offset in sorted(offsets, key=abs)[1:]:
            side = 1 if offset > 0 else -1
            last = step[min(offset, offset - side)]
            positions[offset] = positions[offset - side] + side * last
            joined[offset] = present[offset] = joined[offset - side] & (last > 0)
            if thinned and offset != 1:
                present[offset] = joined[offset] & (last > _CROWDED * step[0])
        stack = lambda by_offset: jnp.stack([by_offset[offset] for offset in offsets])
        return Nodes(stack(positions), stack(present), offsets)

    def at(self, offset: int) -> Float[Array, " n"]:
        """The time to the node at `offset`, or zero if a break lies between."""
        index = self.offsets.index(offset)
        return self.positions[index] * self.present[index]

    def integral(self, points: Float[Array, "q n"], weights: Float[Array, "q n"]) -> Stencil:
        """The quadrature rule Σ_q weights[q] · p(points[q]), p the interpolating polynomial."""
        values = lagrange(self.positions, self.present, points)
        return Stencil(total(weights[:, None] * values), self.offsets)

    def slope(self) -> Stencil:
        """The first derivative of the interpolating polynomial at each sample."""
        barycentric = _barycentric(self.positions, self.present)
        centre = self.offsets.index(0)
        weights = -divide(barycentric, barycentric[centre] * self.positions)
        return Stencil(weights.at[centre].set(-jnp.sum(weights, axis=0)), self.offsets)

    def highest_difference(self) -> Stencil:
        """The divided difference over the nodes, scaled to pass white noise at unit gain.

        It is zero at samples with fewer nodes than the best placed samples have.
        """
        barycentric = _barycentric(self.positions, self.present)
        barycentric = barycentric / magnitude(barycentric, axis=0)
        count = jnp.sum(self.present, axis=0)
        scale = (count == jnp.max(count)) / root(total(barycentric**2))
        return Stencil(barycentric * scale, self.offsets)


def identities(steps: Float[Array, " n"], order: int) -> tuple[Stencil, Stencil]:
    """Stencils (D, A) with D x = A f to sixth order wherever dⁿx/dtⁿ = f, for n = `order`.

    First order: x[i+1] − x[i] = ∫ f dt. Second order: the change of slope at sample i equals the
    integral of f against the hat function there. Both are zero where a break cuts the identity.
    Any weighted sum of these identities is a weak form, whatever the weights: summation by parts
    takes the place of integration by parts, so test functions need not vanish at a break.
    """
    nodes = Nodes.around(steps, range(-2, 4), thinned=order == 1)
    # Three Gauss points integrate the interpolating quintic exactly.
    points, weights = (
        jnp.asarray(a, steps.dtype)[:, None] for a in np.polynomial.legendre.leggauss(3)
    )
    points, weights = (points + 1) / 2, weights / 2
    ahead = nodes.at(1)
    if order == 1:
        linked = (ahead > 0).astype(steps.dtype)
        difference = Stencil(jnp.stack([-linked, linked]), range(2))
        return difference, nodes.integral(points * ahead, weights * ahead)
    behind = -nodes.at(-1)
    linked = (ahead > 0) & (behind > 0)
    ahead, behind = ahead * linked, behind * linked
    left, right = divide(1, behind), divide(1, ahead)
    hat = weights * (1 - points)
    return (
        Stencil(jnp.stack([left, -left - right, right]), range(-1, 2)),
        nodes.integral(
            jnp.concatenate([-points * behind, points * ahead]),
            jnp.concatenate([hat * behind, hat * ahead]),
        ),
    )
