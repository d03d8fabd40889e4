"""The SLIC paper's first stage: estimate every K_ij by fitting the trajectories."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._noise.growing import independence, scatter
from .._numerics.arrays import divide
from .collisions import Collisions, overflowing
from .record import Record
from .selection import Finding, Selector
from .table import fit_table

_ITERATIONS = 1000
_LEARNING_RATE = 0.1
_TOLERANCE = 1e-4
_MOST_STEPS = 1024
# How much of a step goes to the rate itself, and to the first frame, which is nearly known.
_OWN_SHARE, _FIRST_SHARE = 0.3, 0.1


def _trajectories(record: Record, table: Array, n0: Array) -> Float[Array, "runs frames sizes"]:
    """Closed trajectories from `n0`, only as accurate as gradient descent needs."""
    import diffrax

    def run(first: Array, times: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, n, collisions: collisions.rates(n)), diffrax.Bosh3(),
            times[0], times[-1], times[1] / 100, first, Collisions.of(table, 0),
            saveat=diffrax.SaveAt(ts=times), max_steps=_MOST_STEPS, throw=False,
            stepsize_controller=diffrax.PIDController(_TOLERANCE, 1e-3 * _TOLERANCE),
        ).ys  # fmt: skip # pyright: ignore

    times = jnp.pad(jnp.cumsum(record.steps, axis=1), ((0, 0), (1, 0)))
    return jax.vmap(run)(n0, times)


def _descend(record: Record, start: Array, ceiling: Array) -> tuple[Array, Array]:
    """The rates and first frames of least squared error, by Adam on their logarithms."""
    import optax

    # A step for one rate is shared with its neighbours. Otherwise the many rates that the data
    # hardly constrains would keep their start, and pass for a constant kernel.
    octaves = np.log2(np.arange(1, len(start) + 1))
    blur = np.exp(-((octaves[:, None] - octaves) ** 2))
    blur = jnp.asarray(blur / blur.sum(axis=1, keepdims=True), start.dtype)

    def table_of(logs: Array) -> Array:
        logs = blur @ logs @ blur.T + _OWN_SHARE * logs
        return ceiling * jax.nn.sigmoid((logs + logs.T) / 2 + jnp.log(start / ceiling))

    # Each size counts in its own unit, down to a thousandth of the largest.
    weights = record.counted / (jnp.max(record.n, axis=1, keepdims=True) + 1e-3 * record.peaks)
    first = jnp.maximum(record.n[:, 0], 0)
    unpack = lambda logs: (table_of(logs[0]), first * jnp.exp(_FIRST_SHARE * logs[1]))
    loss = lambda logs: jnp.sum((weights * (_trajectories(record, *unpack(logs)) - record.n)) ** 2)
    adam = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _ITERATIONS))
    # A step at which the solver fails is skipped.
    optimiser = optax.apply_if_finite(adam, _ITERATIONS)

    def step(state: tuple, _: None) -> tuple:
        logs, memory = state
        updates, memory = optimiser.update(jax.grad(loss)(logs), memory)
        return (optax.apply_updates(logs, updates), memory), None

    logs = jnp.zeros_like(start), jnp.zeros_like(first)
    return unpack(jax.lax.scan(step, (logs, optimiser.init(logs)), length=_ITERATIONS)[0][0])


def fit_free_rates(record: Record, selector: Selector) -> Finding:
    """Estimate the table of rates in a closed system, and regress on it."""
    n = jnp.maximum(record.n, 0)
    spans = jnp.pad(record.steps, ((0, 0), (1, 0))) + jnp.pad(record.steps, ((0, 0), (0, 1)))
    exposure = jnp.einsum("rf,rfi,rfj->ij", spans / 2, n, n) * ~overflowing(selector.sizes)
    # Each merger removes one cluster, which gives the constant kernel to start from.
    mergers = jnp.abs(jnp.sum(n[:, 0] - n[:, -1]))
    start = jnp.full_like(exposure, divide(2 * mergers, jnp.sum(exposure)))
    # Faster rates than this would take the explicit solver more steps than it has.
    ceiling = 1.5 * _MOST_STEPS / jnp.max(jnp.einsum("rf,rfi->r", spans / 2, n))
    table, n0 = _descend(record, start, ceiling)
    # A rate whose pair hardly ever meets is left where it began, and must not count as evidence.
    unit = jnp.max(table)
    finding = fit_table(table / unit, exposure, selector)
    fit = finding.fit.in_units(unit)
    fitted = _trajectories(record, jnp.maximum(selector.kernel(fit), 0), n0)
    counted = jnp.broadcast_to(record.counted, n.shape)
    noise = scatter(record.n - fitted, fitted, counted, record.peaks, 100 * _TOLERANCE)
    return finding._replace(
        fit=fit.replace(adequate=independence(record.n - fitted, noise)[1][None])
    )
