"""The one rule of evidence: the χ² that a term must save to be kept."""

from jaxtyping import Array, Bool, Float

from .._numerics.arrays import log, quantised
from .._runtime.modes import on_host, stop_gradient, xp
from .._select.criteria import Criterion, charge_for_term
from .._select.score import TIE_BREAK, Rules
from .lineariser import Weighing

# Both were fitted on the dysts systems named A to L, and on short Lorenz records.
_ODDS_POWER = 3.5
_INFORMATION_SCALE = 2000
# The simplest terms share their prior odds with at least this many others.
_LEAST_RANK = 4
STEADY_SHARE = 0.5
"""The share of the criterion's charge that is added where no law is right. It was set on the tanks'
training record.
"""


def prior_odds(rules: Rules) -> Float[Array, "equations terms"]:
    """−2 log of each term's prior odds, given rules whose costs are the terms' degrees.

    The odds fall as a power of the number of candidates that are no more elaborate than the term.
    """
    degrees = xp.maximum(rules.cost[0], 1)
    rank = rules.allowed.astype(degrees.dtype) @ (degrees[:, None] <= degrees).astype(degrees.dtype)
    least = xp.where(rules.allowed, rank, _LEAST_RANK).min(axis=1, keepdims=True)
    rank = xp.maximum(rank + xp.maximum(_LEAST_RANK - least, 0), _LEAST_RANK)
    return 2 * _ODDS_POWER * xp.log(rank) + TIE_BREAK * rules.cost


def charges(
    odds: Float[Array, "equations terms"],
    weighing: Weighing,
    criterion: Criterion,
    start: Bool[Array, "equations terms"],
) -> Float[Array, "equations terms"]:
    """The prior odds plus the Occam factor, but no more than the criterion would ask.

    The Occam factor is the share of a coefficient's natural range that the data leaves open, which
    goes as one over the root of the information. A residual that may be systematic is not what a χ²
    assumes, so the criterion's charge is added in proportion.
    """
    rows, information, dispersion, systematic, inexact = (
        xp.asarray(each, odds.dtype) for each in stop_gradient(weighing)
    )
    size = xp.clip(start.sum(axis=1, keepdims=True), 1, 3).astype(odds.dtype)
    criterions = on_host(charge_for_term(criterion, size, rows))
    evidence = odds + log(quantised(1 + information / _INFORMATION_SCALE))
    return (
        dispersion * xp.minimum(evidence, criterions)
        + systematic.reshape(-1, 1) * criterions
        + inexact.reshape(-1, 1)
    )
