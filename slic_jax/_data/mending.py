"""Make a record fit for stencils: fill short holes, and break it at long ones.

Spikes and clipped cells become holes. These rules never see the law, so the default method takes
the mended record only as a start, and decides again on the record as it was measured.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from .._numerics.arrays import divide, epsilon, shifts, total
from .._numerics.stencils import lagrange
from .._runtime.loops import only_if
from .._runtime.modes import xp
from .._runtime.programs import program
from .record import Record

# In units of the typical change between samples. Gaussian noise would have to reach about 7σ.
_SPIKE = 6.0
_LONGEST_HOLE = 4
# A rounded sine has at most 2.4 times as many samples at its extreme as at the next level.
_PILE = 4


class Repairs(NamedTuple):
    """How much of the record was not taken as it stood."""

    filled: Int[Array, ""]
    spikes: Int[Array, ""]
    dropped: Int[Array, ""]
    clipped: Int[Array, ""]
    gaps: Int[Array, ""]

    @staticmethod
    def of(**flags: ArrayLike) -> "Repairs":
        return Repairs(*(xp.sum(flags.get(name, 0), dtype=jnp.int32) for name in Repairs._fields))

    def notes(self) -> tuple[str, ...]:
        sentences = (
            "Missing cells filled from their neighbours: {}.",
            "Spikes (outliers) left out: {}.",
            "Samples dropped in gaps of missing data, with nothing bridged across: {}.",
            "Cells clipped at a sensor's limit, and not taken as exact: {}.",
            "Long gaps in the times, with nothing bridged across: {}.",
        )
        return tuple(text.format(int(count)) for count, text in zip(self, sentences) if count)


def clipping(record: Record) -> Int[Array, "states n"]:
    """1 for cells at an upper limit and −1 at a lower one: an extreme at which values pile up."""
    used = (record.weights > 0) & ~jnp.isnan(record.values[: len(record.weights)])
    x = jnp.stack([record.values, -record.values])[:, : len(used)]
    count = lambda flags: jnp.sum(flags, axis=-1, keepdims=True)
    top = lambda flags: jnp.max(x, axis=-1, keepdims=True, where=flags, initial=-jnp.inf)
    extreme = used & (x == (limit := top(used)))
    ties, runners_up = count(extreme), count(used & (x == (second := top(used & ~extreme))))
    # Counts pile up at zero, and are exact there. So are a few zeros in a short record.
    counts = (limit == 0) & ((runners_up > 2) | (ties < _PILE**2))
    piled = (ties > _PILE * runners_up) & ~counts & (count(used) > 1.25 * ties.sum(axis=0))
    # So does a clean signal that comes to rest, but that has crept to within rounding of it.
    piled &= limit - second > 16 * epsilon(x) * jnp.abs(limit).sum(axis=0)
    upper, lower = (extreme & piled).astype(jnp.int8)
    return upper - lower


def _median_of_five(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    low = jnp.maximum(jnp.minimum(a, b), jnp.minimum(c, d))
    high = jnp.minimum(jnp.maximum(a, b), jnp.maximum(c, d))
    return jnp.clip(e, jnp.minimum(low, high), jnp.maximum(low, high))


def _spikes(record: Record) -> Bool[Array, "states n"]:
    """Cells far from the median of five neighbours, given how fast the signal moves there."""
    x = jax.lax.stop_gradient(record.values[: len(record.weights)])
    linked = record.steps > 0
    link = dict(zip(range(-4, 4), shifts(linked, range(-4, 4))))
    value = dict(zip(range(-4, 5), shifts(x, range(-4, 5))))
    reach = lambda o: functools.reduce(
        jnp.logical_and, (link[i] for i in range(min(o, 0), max(o, 0)))
    )
    # Near a break, an absent neighbour is replaced by one further off on the other side.
    other = lambda o: o - 5 if o > 0 else o + 5
    near = [
        jnp.where(reach(o), value[o], jnp.where(reach(other(o)), value[other(o)], x))
        for o in (-2, -1, 1, 2)
    ]
    change = jnp.abs(value[1] - x) * linked
    # Every second change is taken, so that one spike spoils at most one of the five.
    pace = _median_of_five(*shifts(change, range(-4, 5, 2)))
    pace = jnp.maximum(pace, jnp.minimum(*shifts(change, range(-2, 2, 3))))
    ends = shifts(pace, range(-3, 4, 6))
    pace = jnp.where(reach(-2) & reach(2), pace, jnp.maximum(*ends))
    # Beside a long step the signal can move further.
    longest = functools.reduce(jnp.maximum, shifts(record.steps, range(-2, 2)))
    stretch = jnp.maximum(
        divide(longest, _median_of_five(*shifts(record.steps, range(-4, 5, 2)))), 1
    )
    overall = divide(jnp.sum(pace * linked, axis=1, keepdims=True), jnp.sum(linked))
    # Five changes can all be small by chance, so the pace over a longer stretch counts too.
    typical = jnp.maximum(overall, total(shifts(pace, range(-35, 36, 10))) / 8)
    return (
        jnp.abs(x - _median_of_five(x, *near)) > _SPIKE * stretch * jnp.maximum(pace, typical)
    ) & (typical > 0)


def _fill(record: Record, missing: Bool[Array, "channels n"]) -> Record:
    """Interpolate each missing cell through up to three known cells on each side."""
    length = len(record.steps)
    index, linked = jnp.arange(length), record.steps > 0
    present = jnp.any(record.weights > 0, axis=0) | linked | shifts(linked, range(-1, 0))[0]
    known = present & ~missing
    behind = jax.lax.cummax(jnp.where(known, index, -1), axis=1)
    ahead = jax.lax.cummin(jnp.where(known, index, length), axis=1, reverse=True)
    take = lambda array, at: jnp.take_along_axis(array, jnp.clip(at, 0, length - 1), axis=1)
    nodes = [behind, ahead]
    for _ in range(2):
        earlier = jnp.where(nodes[0] > 0, take(behind, nodes[0] - 1), -1)
        later = jnp.where(nodes[-1] < length - 1, take(ahead, nodes[-1] + 1), length)
        nodes = [earlier, *nodes, later]
    nodes = jnp.stack(nodes)
    at = jnp.clip(nodes, 0, length - 1)
    piece = jnp.cumsum(~linked) - ~linked
    # A channel sampled more slowly than the others has regular holes, which are all short for it.
    spacing = divide(jnp.sum(present), jnp.sum(known, axis=1, keepdims=True))
    longest = jnp.maximum(_LONGEST_HOLE + 1, 2 * spacing)
    usable = (nodes == at) & (piece[at] == piece) & (jnp.abs(nodes - index) <= 3 * longest)
    bridged = usable[2] & usable[3] & (ahead - behind <= longest)

    # Time is the index plus a small drift, which keeps its digits in float32.
    excess = jnp.where(linked, divide(record.steps * jnp.sum(linked), jnp.sum(record.steps)) - 1, 0)
    drift = jnp.cumsum(excess) - excess
    values = jnp.where(missing, 0, record.values)
    neighbours = jax.vmap(take, (None, 0))(values, at)
    positions = (nodes - index) + (drift[at] - drift)
    weights = lagrange(positions, usable & missing, jnp.zeros_like(positions[:1]))[0]
    nearest = jnp.where(behind >= 0, neighbours[2], neighbours[3])
    values = jnp.where(
        known, values, jnp.where(bridged & missing, jnp.sum(weights * neighbours, axis=0), nearest)
    )

    kept = present & jnp.all(known | bridged, axis=0)
    states = len(record.weights)
    own = jax.vmap(take, (None, 0))(record.weights, at[2:4, :states]).min(axis=0)
    steps = record.steps * (kept & shifts(kept, range(1, 2))[0])
    weights = jnp.where(missing[:states], own, record.weights) * kept
    return record._replace(values=values, steps=steps, weights=weights)


def _in_runs(record: Record) -> Bool[Array, " n"]:
    return jnp.any(jnp.stack(shifts(record.steps > 0, range(-1, 1))), axis=0)


def _missing(record: Record) -> Bool[Array, "channels n"]:
    unweighted = jnp.pad(
        record.weights == 0, ((0, len(record.values) - len(record.weights)), (0, 0))
    )
    return jnp.isnan(record.values) | (unweighted & _in_runs(record))


def _gaps(record: Record) -> Bool[Array, " n"]:
    return (record.spans > 0) & (record.steps == 0)


@program
def inspect(record: Record) -> tuple[Bool[Array, ""], Repairs]:
    """Whether the record needs mending, and its repairs if it does not."""
    flawed = _spikes(record) | (clipping(record) != 0)
    return jnp.any(_missing(record)) | jnp.any(flawed), Repairs.of(gaps=_gaps(record))


@program
def _repair(record: Record, despike: Bool[ArrayLike, ""]) -> tuple[Record, Repairs]:
    extra = ((0, len(record.values) - len(record.weights)), (0, 0))
    missing, clipped = _missing(record), jnp.pad(clipping(record) != 0, extra)
    holes = missing | clipped

    def refill(carry: tuple, last: Array) -> tuple:
        mended = _fill(record, holes | carry[1])
        # Holes beside a spike were filled from it, so they may look like spikes themselves.
        found = jnp.pad(_spikes(mended), extra) & ~holes & ~last & despike
        return (mended, carry[1] | found), None

    (mended, spikes), _ = jax.lax.scan(refill, (record, jnp.zeros_like(holes)), jnp.arange(3) == 2)
    kept = _in_runs(mended)
    finite = jnp.where(jnp.any(jnp.isinf(record.values)), jnp.nan, 1).astype(record.values.dtype)
    return mended._replace(values=mended.values * finite), Repairs.of(
        filled=missing & kept, spikes=spikes, clipped=clipped, gaps=_gaps(record),
        dropped=_in_runs(record) & ~kept & ~jnp.any(clipped, axis=0),
    )  # fmt: skip


def mend(record: Record, despike: Bool[ArrayLike, ""] = True) -> tuple[Record, Repairs]:
    """The record without holes or spikes, and a count of what was changed."""
    needed, nothing = inspect(record)
    return only_if(needed, lambda _: _repair(record, despike), (record, nothing))
