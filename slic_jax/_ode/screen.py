"""The rows on which a flow's terms are grown: those of the joint fit, as dense matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.sparse import csr_array

from .._data.record import Record
from .._fit.lineariser import Weighing
from .._growth.laws import Cloud, Law
from .._growth.screen import AbstractScreen, Mixed
from .._noise.adequacy import within_noise
from .._noise.variance import fit_levels
from .._numerics.arrays import divide, shifts, total
from .._numerics.banded import BandedRoot
from .._numerics.stencils import Nodes
from .._runtime.modes import on_host, xp
from .._runtime.programs import program
from .._terms.right_side import Path
from .clock import QUADRATURE_ERROR
from .levels import Levels
from .pipeline import prepare
from .samples import Linearised, Samples, samples_of
from .thinning import thinned

# The slack of an equation that has a law, and of one that has none yet, as in `Levels`.
_TIGHT, _LOOSE = 2.0**-7, 1.0
# How far a true law's residual may exceed the noise that differences show. Set on ODEBench.
_LEEWAY = 2.0
# Rows are spaced more widely until there are no more than this many, while they resolve the signal.
_ROWS, _RADIANS_A_ROW = 250, 0.8
# Or half as many, if the signal needs the closest rows.
_MOST_SAMPLES = 2000
# The error at the start of a fast transient is several times that a few samples on.
_EDGE = 3.0
# In radians a sample: ten samples to a period.
_COARSEST = 0.63


@program
def _projection(samples: Samples) -> Float[Array, "rows n"]:
    rows = lambda rates: samples.splines.rows(samples.frame.clock.integral.apply(rates)).ravel()
    return jax.jacrev(rows)(samples.frame.clock.steps)


@program
def _whitening(root: BandedRoot) -> Float[Array, "rows white"]:
    blocks, size = root.below.shape[:2]
    identity = jnp.eye(blocks * size, dtype=root.below.dtype).reshape(-1, blocks, size)
    return root.whiten(identity.swapaxes(0, 1)).swapaxes(0, 1).reshape(blocks * size, -1)


@program
def _with_growing_noise(samples: Samples, states: Array) -> Samples:
    """With a variance that may grow with each state, which a short record's profile cannot show."""
    frame, clock = samples.frame, samples.frame.clock
    squares = frame.weights * clock.roughness.apply(frame.states) ** 2

    def variance(squares: Array, state: Array) -> Array:
        shapes = jnp.stack([jnp.ones_like(state), state**2])
        return fit_levels(squares, clock.rough_samples, shapes) @ shapes

    own = jax.vmap(variance)(squares, states) + 1e-14
    return samples._replace(
        measurement=divide(own + 1e-4 * clock.mean(own)[:, None], frame.weights)
    )


@program
def _with_slack(samples: Samples, rates: Array, slack: Array) -> Samples:
    """Near a break the quadrature has fewer nodes. Some family could always imitate its error."""
    clock = samples.frame.clock
    errors = QUADRATURE_ERROR * Nodes.around(clock.steps, range(-2, 3)).highest_difference().apply(
        rates
    )
    near = clock.valid * (clock.distance_to_break <= 3) * total(shifts(errors**2, range(-3, 4)))
    return samples._replace(process=samples.process * slack[:, None] + _EDGE**2 * near)


class _Setting(NamedTuple):
    samples: Samples
    weighing: Weighing
    projection: csr_array
    rate_units: Float[np.ndarray, " states"]
    used: np.ndarray
    """The samples that some row reads."""
    filled: np.ndarray
    """The rows that read some sample."""

    def cloud(self, path: Path) -> Cloud:
        variables, units = map(np.asarray, path[:2])
        return Cloud((variables * units[:, None])[:, self.used])

    def linearised(
        self, path: Path, laws: Sequence[Law], slack: np.ndarray
    ) -> tuple[Linearised, Levels]:
        cloud, units = self.cloud(path), on_host(path.units)
        nearest = np.maximum(np.cumsum(self.used) - 1, 0)
        rates = np.array([cloud.rates(law) for law in laws]) / self.rate_units[:, None]
        slopes = np.stack([cloud.slopes(law) for law in laws], axis=1)
        slopes *= (units[:, None] / self.rate_units)[..., None]
        levels = Levels(xp.ones_like(slack), xp.ones_like(slack), xp.less(slack, 0))
        samples = _with_slack(self.samples, rates[:, nearest], slack)
        return samples.linearised(path, rates[:, nearest], slopes[..., nearest], levels), levels


class FlowScreen(AbstractScreen):
    def __init__(
        self, setting: _Setting, path: Path, laws: Sequence[Law], explained: Sequence[bool]
    ):
        self.setting, self.path, self.weighing = setting, path, setting.weighing
        self.cloud, self.projection = setting.cloud(path), setting.projection
        linear, _ = setting.linearised(path, laws, np.where(explained, _TIGHT, _LOOSE))
        whitening, residual = on_host((_whitening(linear.root), linear.target))
        # Within a block, rows go equation by equation.
        by_equation = whitening.reshape(len(residual), len(laws), -1, len(whitening)).swapaxes(0, 1)
        by_equation = by_equation.reshape(len(laws), -1, len(whitening))[:, setting.filled]
        self.whitening = by_equation / setting.rate_units[:, None, None]
        rates = (self.projection @ self.cloud.rates(law) for law in laws)
        self.target = residual.ravel() + sum(map(np.matmul, rates, self.whitening))

    @staticmethod
    def of(record: Record, order: int, laws: Sequence[Law]) -> "FlowScreen | None":
        """None if the sampling is too coarse for these rows to judge a term."""
        mended, _, form = prepare(record, order, False)
        if form.fastest > _COARSEST:
            return None
        most = _MOST_SAMPLES // (2 if 6 * form.fastest > _RADIANS_A_ROW else 1)
        if (shorter := thinned(mended, float(form.fastest), most)) is not None:
            form = prepare(shorter, order, False).form
        length, fastest = len(form.frame.times), float(form.fastest)
        strides = [s for s in (6, 12) if s * fastest <= _RADIANS_A_ROW and 2 * length > s * _ROWS]
        stride = max(strides, default=3)
        samples, amounts = samples_of(form, stride)
        samples = _with_growing_noise(samples, form.path.variables[: len(laws)])
        projection, amounts = on_host((_projection(samples), amounts))
        used, filled = projection.any(axis=0), projection.any(axis=1)
        setting = _Setting(
            samples, Weighing(amounts.samples / stride, amounts.information),
            csr_array(projection[filled][:, used]), on_host(form.rate_units), used, filled,
        )  # fmt: skip
        return FlowScreen(setting, form.path, laws, [False] * len(laws))

    def rows(self, equation: int, laws: Sequence[Law], explained: Sequence[bool]) -> Mixed:
        """The other equations are refitted on their terms. One without a law may be anything."""
        free = [
            (self.projection @ self.cloud.terms(law.form).T).T @ whitening if known else whitening
            for i, (law, known, whitening) in enumerate(zip(laws, explained, self.whitening))
            if i != equation
        ]
        own = self.whitening[equation]
        triangle: Any = np.linalg.qr(np.vstack([*free, own, self.target]).T, "r")
        rows = slice(len(triangle.T) - len(own) - 1, len(triangle.T) - 1)
        return Mixed(triangle[rows, rows], triangle[rows, -1], float(self.weighing.rows) / 4)

    def explains(self, equation: int, law: Law) -> bool:
        count = self.weighing.rows
        return bool(within_noise(law.rss / count, _LEEWAY, count))

    def after(self, laws: Sequence[Law], explained: Sequence[bool]) -> "FlowScreen":
        # A law that misfits gets so much slack that it cannot drag the states from the data.
        excess = np.array([law.rss for law in laws]) / self.weighing.rows
        slack = np.where(explained, _TIGHT, 10 * _LOOSE * np.clip(excess, 1, 1e12))
        linear, levels = self.setting.linearised(self.path, laws, slack)
        residuals = np.tile(on_host(linear.target).reshape(1, -1), (5, 1))
        unchanged = np.zeros(linear.defect.shape)
        path, _ = self.setting.samples.moved(self.path, linear, residuals, unchanged, levels)
        return FlowScreen(self.setting, path, laws, explained)
