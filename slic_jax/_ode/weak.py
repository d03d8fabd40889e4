"""The weak form of an ODE: rows from sliding test functions, and the fit to them."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.mending import mend
from .._data.record import Record
from .._numerics.arrays import divide, epsilon, quantised, root, shifts, total
from .._numerics.projection import bump, independent_share, project, similarity, widest_similar
from .._numerics.smoothing import robust_variance
from .._select.criteria import Criterion
from .._select.prior import Prior
from .._select.regression import Fit, Rows
from .._select.search import AbstractSearch
from .._terms.basis import Basis
from .clock import QUADRATURE_ERROR, Clock
from .frame import Frame

_POWER = 4
# The test function's half-width, in radians of the signal's root-mean-square frequency.
_RADIANS = 1.6
_PAPER_POWER = 10
_PAPER_HALF_WIDTHS = range(10, 61, 5)
# The excess over the predicted residual that the prediction's own roughness can account for.
_ADEQUATE_RATIO = 3.0


class Windows(eqx.Module):
    """Test functions: a kernel that slides along the record, faded out towards each break."""

    kernel: Float[Array, " taps"]
    fade: Float[Array, " n"]
    row_weights: Float[Array, " rows"]
    stride: int = eqx.field(static=True)

    def __call__(self, values: Float[Array, "... n"]) -> Float[Array, "... rows"]:
        return self.row_weights * project(values, self.kernel, self.stride, self.fade)

    def noise_power(
        self, variances: Float[Array, "... n"], derivative: int = 0
    ) -> Float[Array, "..."]:
        """The rows' expected sum of squares under independent errors, differenced this often."""
        kernel = jnp.diff(jnp.pad(self.kernel, derivative), derivative)
        weights = self.fade * jnp.repeat(self.row_weights, self.stride)[: len(self.fade)]
        return variances @ weights**2 * jnp.sum(kernel**2) / self.stride

    @property
    def count(self) -> Float[Array, ""]:
        """The number of independent rows."""
        centres = (self.fade[:: self.stride] > 0) & (self.row_weights > 0)
        return jnp.sum(centres) * independent_share(self.kernel, self.stride)


def frequencies(
    frame: Frame, smooth: Float[Array, "states n"]
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Root-mean-square frequencies in radians per sample: over all states, and of the fastest."""
    spread = frame.clock.spread(smooth)
    squares = divide(frame.clock.mean((shifts(smooth, range(1, 2))[0] - smooth) ** 2), spread)
    # A channel that is constant or mostly noise must not set the frequency for all.
    trust = (spread > (100 * epsilon(spread)) ** 2) * divide(
        spread, frame.clock.spread(frame.states)
    ) ** 2
    fastest = jnp.max(jnp.where(trust >= jnp.max(trust) / 4, squares, 0))
    return root(divide(jnp.sum(trust * squares), jnp.sum(trust))), root(fastest)


def fitted_windows(
    frame: Frame, smooth: Float[Array, "states n"], half_width: Array | None = None
) -> Windows:
    """Test functions about half a period wide, unless a `half_width` in samples is given."""
    stride = min(max(len(frame.clock.steps) // 400, 1), 4)
    reach = min(max(len(frame.clock.steps) // 32, 96), 384)
    distance = frame.clock.distance_to_break
    if half_width is None:
        # Short runs need narrow windows, and every term needs a few independent rows.
        longest = jnp.minimum(jnp.max(distance), jnp.sum(frame.clock.valid) / 40)
        wanted = jnp.minimum(
            _RADIANS / jnp.maximum(frequencies(frame, smooth)[0], 1 / reach**2), longest
        )
        half_width = quantised(jnp.clip(wanted, 1.5, reach))
    kernel = bump(half_width, reach, _POWER)
    # Distances are whole numbers, and a table of sines is quicker than one for each sample.
    rise = jnp.sin(jnp.pi / 2 * jnp.minimum(jnp.arange(reach + 1) / half_width, 1)) ** 2
    fade = rise[jnp.minimum(distance, reach).astype(jnp.int32)]
    # A row's weight follows the mean variance of the samples under it.
    variance = fade * divide(len(frame.weights), total(frame.weights))
    spread = project(jnp.stack([fade, variance]), kernel, stride)
    return Windows(kernel, fade, root(divide(*spread)), stride)


def paper_windows(
    frame: Frame, smooth: Float[Array, "states n"], half_width: Array | None = None
) -> Windows:
    """The paper's test functions: one at every sample, wholly inside a run, their width by SSIM."""
    distance, reach = frame.clock.distance_to_break, _PAPER_HALF_WIDTHS[-1]

    def resemblance(half_width: Array) -> Array:
        kernel, inside = bump(half_width, reach, _PAPER_POWER), distance >= half_width
        blurred = project(smooth, kernel / jnp.sum(kernel), 1)
        # A regression does not mind a loss of contrast, so only a change of shape should count.
        centred = [each - frame.clock.mean(smooth)[:, None] for each in (smooth, blurred)]
        gain = root(divide(*(jnp.sum(inside * each**2, axis=1, keepdims=True) for each in centred)))
        # SSIM is made for intensities, which are positive.
        return jnp.mean(
            jax.vmap(similarity, (0, 0, None))(2 + centred[0], 2 + gain * centred[1], inside)
        )

    if half_width is None:
        # No window takes more than a sixth of the longest run.
        half_widths = jnp.minimum(
            jnp.array(_PAPER_HALF_WIDTHS, smooth.dtype), jnp.maximum(jnp.max(distance) / 6, 2)
        )
        half_width = widest_similar(half_widths, jax.lax.map(resemblance, half_widths))
    return Windows(
        bump(half_width, reach, _PAPER_POWER),
        frame.clock.valid,
        (distance >= half_width) * frame.clock.valid,
        1,
    )


class WeakForm(eqx.Module):
    """The states from which columns and targets are made, and the test functions."""

    frame: Frame
    smooth: Float[Array, "states n"]
    noise: Float[Array, " states"]
    """The variance of a sample of weight one."""
    targets: Float[Array, "states rows"]
    windows: Windows

    @staticmethod
    def of(frame: Frame, paper: bool, half_width: Array | None = None) -> "WeakForm":
        smooth = frame.clock.smoothed(frame.states, order=2 if paper else 3)
        noise = frame.clock.mean_square_roughness(frame.states, frame.weights)
        if not paper:
            # One strength cannot suit spikes, uneven times and uneven weights alike, so no sample
            # is moved further than its own noise could explain.
            bound = 4 * root(divide(noise[:, None], frame.weights))
            smooth = jnp.clip(smooth, frame.states - bound, frame.states + bound)
        windows = (paper_windows if paper else fitted_windows)(frame, smooth, half_width)
        return WeakForm(
            frame,
            smooth,
            noise,
            windows(frame.clock.difference.apply(smooth if paper else frame.states)),
            windows,
        )

    @staticmethod
    def of_record(
        record: Record, basis: Basis, order: int, paper: bool, half_width: Array | None = None
    ) -> "WeakForm":
        """The form of a record that has yet to be mended."""
        record = mend(record)[0]
        return WeakForm.of(
            Frame.of(record, Clock.of(record.steps, order), basis), paper, half_width
        )

    def columns(self, parameters: Array) -> Float[Array, "terms rows"]:
        frame = self.frame
        return self.windows(
            frame.clock.integral.apply(frame.library(frame.variables(self.smooth), parameters))
        )

    def floor(self) -> Float[Array, " states"]:
        """The norm of the quadrature error in each equation's rows.

        A resolved signal leaves a smooth error, which the windows add up. An unresolved spike
        leaves a few large errors that act like independent ones.
        """
        frame = self.frame
        error = QUADRATURE_ERROR * frame.clock.roughness.apply(jax.lax.stop_gradient(self.smooth))
        excess = jnp.maximum(
            error**2 - 12 * robust_variance(error**2, frame.clock.valid)[:, None], 0
        )
        return root(jnp.sum(self.windows(error) ** 2, axis=1) + self.windows.noise_power(excess))

    def fit(self, prior: Prior, criterion: Criterion, search: AbstractSearch) -> Fit:
        frame, windows = self.frame, self.windows
        variables = frame.variables(self.smooth)
        noise, floor = self.noise, self.floor()
        # A term of degree p multiplies its variables' relative noise by about p, and a window
        # averages it down.
        relative = jnp.max(divide(noise, jnp.mean(frame.states**2, axis=1)))
        blur = (
            jnp.asarray(prior.degrees)
            * root(relative * jnp.sum(windows.kernel**2))
            / jnp.sum(windows.kernel)
        )
        # Higher powers resemble each other on any data, so only an exact tie among them counts.
        blur *= jnp.asarray(prior.degrees) <= 2
        # Searches by threshold must see the coefficients in the user's units.
        targets, units = self.targets * frame.rate_units[:, None], frame.rate_units
        rows_at = lambda parameters: Rows(
            self.columns(parameters), targets, windows.count, floor * units, blur
        )
        fit = prior.regress(rows_at, frame.basis.bounds, criterion, search)

        jacobian = frame.jacobian(variables, fit.parameters, fit.coefficients, windows.stride)
        variance = divide(noise[:, None], frame.weights)
        by_state, by_velocity, _ = jnp.split(
            (jacobian * frame.clock.steps) ** 2, [len(noise), frame.clock.order * len(noise)]
        )
        carried = total(by_state * variance[:, None]) + frame.input_variance(jacobian)
        predicted = windows.noise_power(variance, frame.clock.order) + windows.noise_power(carried)
        if frame.clock.order == 2:
            predicted += windows.noise_power(total(by_velocity * variance[:, None]), 1)
        allowance = root(_ADEQUATE_RATIO * (predicted + floor**2))
        return fit.judged(allowance * units).failing_unless(jnp.sum(frame.clock.valid) >= 3)
