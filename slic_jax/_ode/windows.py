"""Test functions that slide along a record, and the rules for their width."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import divide, epsilon, quantised, root, shifts, total
from .._numerics.projection import bump, independent_share, project, similarity, widest_similar
from .frame import Frame

_POWER = 4
# The test function's half-width, in radians of the signal's root-mean-square frequency. It and
# the power were fitted on the dysts systems named A to L.
_RADIANS = 1.6
_PAPER_POWER = 10
_PAPER_HALF_WIDTHS = range(10, 61, 5)


class TestFunctions(eqx.Module):
    """Test functions: taps that slide along the record, faded out towards each break."""

    taps: Float[Array, " taps"]
    fade: Float[Array, " n"]
    row_weights: Float[Array, " rows"]
    stride: int = eqx.field(static=True)

    def __call__(self, values: Float[Array, "... n"]) -> Float[Array, "... rows"]:
        return self.row_weights * project(values, self.taps, self.stride, self.fade)

    def noise_power(
        self, variances: Float[Array, "... n"], derivative: int = 0
    ) -> Float[Array, "..."]:
        """The rows' expected sum of squares under independent errors, differenced this often."""
        taps = jnp.diff(jnp.pad(self.taps, derivative), derivative)
        weights = self.fade * jnp.repeat(self.row_weights, self.stride)[: len(self.fade)]
        return variances @ weights**2 * jnp.sum(taps**2) / self.stride

    @property
    def count(self) -> Float[Array, ""]:
        """The number of independent rows."""
        centres = (self.fade[:: self.stride] > 0) & (self.row_weights > 0)
        return jnp.sum(centres) * independent_share(self.taps, self.stride)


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
    frame: Frame, frequency: Float[Array, ""], half_width: Array | None = None
) -> TestFunctions:
    """Test functions about half a period wide, unless a `half_width` in samples is given."""
    stride = min(max(len(frame.clock.steps) // 400, 1), 4)
    reach = min(max(len(frame.clock.steps) // 32, 96), 384)
    distance = frame.clock.distance_to_break
    if half_width is None:
        # Short runs need narrow windows, and every term needs a few independent rows.
        longest = jnp.minimum(jnp.max(distance), jnp.sum(frame.clock.valid) / 40)
        wanted = jnp.minimum(_RADIANS / jnp.maximum(frequency, 1 / reach**2), longest)
        half_width = quantised(jnp.clip(wanted, 1.5, reach))
    taps = bump(half_width, reach, _POWER)
    # Distances are whole numbers, and a table of sines is quicker than one for each sample.
    rise = jnp.sin(jnp.pi / 2 * jnp.minimum(jnp.arange(reach + 1) / half_width, 1)) ** 2
    fade = rise[jnp.minimum(distance, reach).astype(jnp.int32)]
    # A row's weight follows the mean variance of the samples under it.
    variance = fade * divide(len(frame.weights), total(frame.weights))
    spread = project(jnp.stack([fade, variance]), taps, stride)
    return TestFunctions(taps, fade, root(divide(*spread)), stride)


def paper_windows(
    frame: Frame, smooth: Float[Array, "states n"], half_width: Array | None = None
) -> TestFunctions:
    """The paper's test functions: one at every sample, wholly inside a run, their width by SSIM."""
    distance, reach = frame.clock.distance_to_break, _PAPER_HALF_WIDTHS[-1]

    def resemblance(half_width: Array) -> Array:
        taps, inside = bump(half_width, reach, _PAPER_POWER), distance >= half_width
        blurred = project(smooth, taps / jnp.sum(taps), 1)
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
    return TestFunctions(
        bump(half_width, reach, _PAPER_POWER),
        frame.clock.valid,
        (distance >= half_width) * frame.clock.valid,
        1,
    )
