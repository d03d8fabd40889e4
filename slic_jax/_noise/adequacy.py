"""The one test of adequacy: is the slow part of a residual more than the noise accounts for?

Noise is measured where the signal is absent, at high frequencies, and a misfit shows at low ones.
Each kind of equation supplies the two powers.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import divide, pad_to, root, shifts
from .._runtime.modes import xp
from .._select.result import Fit

# A misfit this small is what an ODE solver or a short number format leaves in noise-free data.
NEGLIGIBLE = 1e-4
# Standard deviations. Pure noise exceeds this once in 4,000 tests.
SIGNIFICANCE = 3.5
# Neighbours correlated by 0.02 are within what a solver's error or a rough variance leaves.
_SLIGHT = 0.02
_NEIGHBOUR_LEEWAY = (1 + _SLIGHT) / (1 - _SLIGHT)
_LAGS = 16


def within_noise(
    excess: ArrayLike, leeway: ArrayLike, freedom: ArrayLike = np.inf
) -> Bool[Array, "..."]:
    """Whether chance explains a power that is `excess` times what the noise should give.

    `leeway` is the factor to which that expectation is known. The ratio has `freedom` degrees of
    freedom, so its logarithm has the variance 2 / freedom.
    """
    return xp.less_equal(excess, leeway * xp.exp(SIGNIFICANCE * xp.sqrt(xp.divide(2, freedom))))


def judged(fit: Fit, explained: Bool[Array, " equations"]) -> Fit:
    """An equation is adequate if noise explains its residual, or if that is negligible."""
    return fit.replace(adequate=fit.ok & (explained | (fit.unexplained < NEGLIGIBLE)))


def dependence(pairs: Sequence[tuple[Array, Array]]) -> Float[Array, " equations"]:
    """How many residuals make one independent row: exactly one if they are white.

    Each pair holds neighbours along one direction, with the equations on the first axis. The power
    of their sums over that of their differences is (1 + ρ) / (1 − ρ), for a correlation ρ.
    """
    product = xp.ones((), pairs[0][0].dtype)
    for first, second in pairs:
        total = lambda values: values.reshape(len(values), -1).sum(axis=1)
        excess = divide(total((first + second) ** 2), total((first - second) ** 2))
        # Taken from the products themselves, the freedom allows for noise of unequal sizes.
        freedom = divide(total(first**2 + second**2), root(8 * total((first * second) ** 2))) ** 2
        product = product * xp.where(within_noise(excess, _NEIGHBOUR_LEEWAY, freedom), 1, excess)
    return product


def serially_unrelated(white: Float[Array, "equations n"]) -> Bool[Array, " equations"]:
    """The Box–Pierce test of residuals in time order. A zero is a missing one."""
    power = (white**2).sum(axis=1, keepdims=True)
    products = xp.stack([white * each for each in shifts(white, range(1, _LAGS + 1))], axis=1)
    sums = products.sum(axis=2)
    chance = (products**2).sum(axis=2) + (_SLIGHT * power) ** 2
    return within_noise(divide(sums**2, chance).mean(axis=1), 1, _LAGS)


def white_at_every_scale(white: Float[Array, "equations n"]) -> Bool[Array, " equations"]:
    """Whether sums over long stretches have the power that white residuals would give them."""
    passed = xp.ones(len(white), bool)
    for length in (4, 16, 64):
        stretches = pad_to(white, -(-white.shape[1] // length) * length).reshape(
            len(white), -1, length
        )
        powers = (stretches**2).sum(axis=2)
        excess = divide((stretches.sum(axis=2) ** 2).sum(axis=1), powers.sum(axis=1))
        freedom = divide(powers.sum(axis=1) ** 2, (powers**2).sum(axis=1))
        passed &= within_noise(xp.maximum(excess, divide(1, excess)), 1, freedom)
    return passed
