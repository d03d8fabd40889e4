"""The trajectory under a trial kernel, and its linearisation with the nuisances projected out.

Besides the kernel, a run has three kinds of unknown. Its true first frame is one. Another is its
openness: whether pairs that would outgrow the observed sizes merge (one) or not (zero). The last is
the rate at which clusters that did outgrow them sweep up the rest. That depends on sizes nobody
saw, so it is left as a smooth function of size and time, held near zero until mass has left.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._noise.growing import FAINT, Scatter, scatter
from .._numerics.arrays import divide, root
from .._numerics.lapack import lower_inverse, triangularise
from .._select.least_squares import norms, tolerance
from . import sensitivity
from .collisions import Collisions, mass, overflowing
from .record import Record

_SWEEP_POWERS = (-0.5, 0.0, 0.5, 1.0)
# Near gelation the sweeping sets in within a tenth of the record, and the knots must follow that.
_SWEEP_KNOTS = 20
# Mass beyond the largest size may sweep up to about this much faster than it would at that size.
_SWEEP_LATITUDE = 10.0
# The share of the sweeping that a smooth function, constant between frames, fails to follow.
_SWEEP_ERROR = 0.01


def _sweep_shapes(frames: int, sizes: int) -> tuple[np.ndarray, np.ndarray]:
    """Hat functions over the intervals between frames, and powers of the size."""
    knots = np.linspace(0, frames - 2, min(_SWEEP_KNOTS, frames - 1))
    hats = [np.interp(np.arange(frames - 1), knots, row) for row in np.eye(len(knots))]
    powers = np.arange(1.0, sizes + 1) ** np.array(_SWEEP_POWERS)[:, None]
    return np.stack(hats), powers / powers.max(axis=1, keepdims=True)


class Trial(NamedTuple):
    """All that fixes the trajectories."""

    kernel: Float[Array, "sizes sizes"]
    nuisances: Float[Array, "runs nuisances"]
    """The first frame, the openness, and the sweeping rate's coefficients."""

    @staticmethod
    def of(
        kernel: Array, first: Float[Array, "runs sizes"], openness: Array, frames: int
    ) -> "Trial":
        hats, powers = _sweep_shapes(frames, len(kernel))
        rest = jnp.zeros((len(first), 1 + len(hats) * len(powers)), first.dtype)
        return Trial(kernel, jnp.concatenate([first, rest.at[:, 0].set(openness)], axis=1))


class Shot(NamedTuple):
    """A trial's trajectories, and their derivatives by the nuisances and along some kernels."""

    trial: Trial
    n: Float[Array, "runs frames sizes"]
    tangents: Float[Array, "runs frames nuisances+kernels sizes"]

    @staticmethod
    def of(record: Record, trial: Trial, kernels: Float[Array, "kernels sizes sizes"]) -> "Shot":
        _, frames, sizes = record.n.shape
        hats, powers = (jnp.asarray(x, record.n.dtype) for x in _sweep_shapes(frames, sizes))
        overflow = jnp.where(overflowing(sizes), trial.kernel, 0)

        def run(operands: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            nuisances, steps, peak = operands
            first, openness, sweep = nuisances[:sizes], nuisances[sizes], nuisances[sizes + 1 :]
            own, others = Collisions.of(trial.kernel, openness), Collisions.of(kernels, openness)

            def interval(now: sensitivity.Progress, span: tuple[Array, Array]) -> tuple:
                duration, shares = span
                shapes = (shares[:, None, None] * powers).reshape(-1, sizes)
                swept = sweep @ shapes
                flow = sensitivity.Flow(
                    lambda n: own.rates(n) - swept * n,
                    lambda n: own.jacobian(n) - jnp.diag(swept),
                    lambda n: jnp.concatenate(
                        [
                            jnp.zeros_like(overflow),
                            -n * (overflow @ n)[None],
                            -n * shapes,
                            others.rates(n),
                        ]
                    ),
                )
                after = sensitivity.advance(flow, now, duration, FAINT * peak)
                return after, after[:2]

            tangents = jnp.eye(len(nuisances) + len(kernels), sizes, dtype=first.dtype)
            start = sensitivity.Progress(first, tangents, jax.lax.stop_gradient(steps[0]) / 100)
            later = jax.lax.scan(jax.checkpoint(interval), start, (steps, hats.T))[1]  # pyright: ignore
            return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), start[:2], later)

        return Shot(trial, *jax.lax.map(run, (trial.nuisances, record.steps, record.peaks.ravel())))

    @property
    def _open(self) -> Float[Array, "runs 1"]:
        """The openness, with values near zero or one taken as exactly that."""
        return jnp.clip(2 * self.trial.nuisances[:, self.n.shape[-1], None] - 0.5, 0, 1)

    @property
    def escaped(self) -> Float[Array, ""]:
        """The largest share of a run's mass that has left the observed sizes."""
        masses = mass(self.n)
        return jnp.max(self._open * jnp.maximum(1 - divide(masses[:, -1:], masses[:, :1]), 0))

    def unseen(self, record: Record) -> Float[Array, "runs frames"]:
        """Roughly the share of the mass beyond the observed sizes, judged from their edge."""
        sizes, n = self.n.shape[-1], jnp.maximum(self.n, 0)
        flux = mass(n * (n @ jnp.where(overflowing(sizes), self.trial.kernel, 0)))
        crossed = jnp.cumsum(record.steps * (flux[:, 1:] + flux[:, :-1]) / 2, axis=1)
        there = sizes**2 * jnp.mean(n[:, :1, -max(sizes // 10, 1) :], axis=-1)
        share = divide(there + jnp.pad(crossed, ((0, 0), (1, 0))), mass(n[:, :1]))
        return self._open * jnp.minimum(share, 1)

    def scatter(self, record: Record) -> Scatter:
        accuracy = 3 * sensitivity.tolerance(self.n) + _SWEEP_ERROR * self.unseen(record)[..., None]
        means = record.binned(self.n)
        return scatter(record.readings - means, means, record.seen, record.peaks, accuracy)

    def _prior(
        self, record: Record
    ) -> tuple[Float[Array, "runs nuisances"], Float[Array, "runs nuisances"]]:
        """The nuisances' prior means, and one over their standard deviations."""
        runs, frames, sizes = self.n.shape
        hats, powers = _sweep_shapes(frames, sizes)
        share = jnp.max(self.unseen(record)[:, None, 1:] * (hats > 0), axis=-1)
        rate = jnp.max(self.trial.kernel[-1]) * jnp.abs(mass(self.n[:, :1])) / sizes
        sweep = jnp.repeat(_SWEEP_LATITUDE * share * rate + FAINT, len(powers), axis=1)
        # Where the first frame is only estimated, it is known to within about its own size.
        guess = jnp.where(record.resolved, 0, jnp.maximum(record.n[:, 0], 0))
        ones = jnp.ones((runs, 1), sweep.dtype)
        spreads = [jnp.where(record.resolved, 1, guess + FAINT), ones, sweep]
        means = [guess, ones / 2, jnp.zeros_like(sweep)]
        return jnp.concatenate(means, axis=1), 1 / jnp.concatenate(spreads, axis=1)

    def reduced(self, record: Record, residuals: Array, weights: Array) -> "Reduced":
        """The weighted least-squares problem for a change of the kernel and the nuisances."""
        means, firmness = self._prior(record)
        count = means.shape[1]

        def run(operands: tuple[Array, ...]) -> Array:
            tangents, residuals, weights, firmness, offset = operands
            vectors = jnp.concatenate([record.binned(tangents), residuals[:, None]], axis=1)
            vectors *= weights[:, None]
            vectors = jnp.swapaxes(vectors, 0, 1).reshape(vectors.shape[1], -1)
            lengths = norms(vectors)
            # A slight ridge on the other vectors keeps the factor of full rank.
            slight = 1e-3 * tolerance(lengths) * lengths[count:]
            prior = jnp.diag(jnp.append(firmness, slight)).at[-1, :count].set(firmness * offset)
            return triangularise(jnp.concatenate([vectors, prior], axis=1))

        offsets = means - self.trial.nuisances
        short = jax.lax.map(run, (self.tangents, residuals, weights, firmness, offsets))
        rest = jnp.concatenate(short[:, count:, count:], axis=1)
        return Reduced(rest[:-1], rest[-1], short[:, :count, :count], short[:, count:, :count])


class Reduced(NamedTuple):
    """Short vectors with the inner products of the tangents, once the nuisances have adjusted."""

    columns: Float[Array, "kernels rows"]
    residual: Float[Array, " rows"]
    factors: Float[Array, "runs nuisances nuisances"]
    couplings: Float[Array, "runs kernels+1 nuisances"]

    def length(self, change: Float[Array, " kernels"]) -> Float[Array, ""]:
        """How far this change and its adjustment move the trajectories, in standard errors."""
        taken = jnp.append(-change, 1) @ self.couplings
        return root(jnp.sum((change @ self.columns) ** 2) + jnp.sum(taken**2))

    def adjustment(self, change: Float[Array, " kernels"]) -> Float[Array, "runs nuisances"]:
        """The change of the nuisances that goes with this change of the kernel."""
        left = jnp.append(-change, 1) @ self.couplings
        return jnp.vecmat(left, jax.vmap(lower_inverse)(self.factors))
