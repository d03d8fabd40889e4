"""Whether the cubic's fit calls for a wider search. A sound one must cost next to nothing more."""

import numpy as np

from .._fit.loop import MOSTLY_NOISE
from .._select.prior import Prior
from .._select.result import Fit
from .pool import monomials

# In standard errors. A series that fits ends in terms that are not much firmer than the first one
# left out. Set on ODEBench, where no such stand-in for a law of several states passed 60.
_FIRM = 100.0
# A term x³ that bends x back, and is no firmer than this, may stand for any rate that saturates.
_FAINT = 30.0
# The ratio of x³ to x in the best cubic for sin(x): −1/6 near zero, and −0.11 over a whole turn.
_SINE = (-0.175, -0.09)
# With fewer rows than this, the filter's test for a missing term has little power.
_SHORT = 400


def in_doubt(fit: Fit, prior: Prior, variables: int, driven_by_noise: bool) -> bool:
    """Whether the fit is not adequate, may be putting a missing term down to noise, or has terms
    that look like the start of a series.
    """
    lawless = lambda: float(fit.rows) < _SHORT or not np.asarray(fit.coefficients).any(axis=0).all()
    if not np.asarray(fit.adequate).all() or (driven_by_noise and lawless()):
        return True
    terms, errors = monomials(variables, 3), np.asarray(fit.standard_errors).T
    coefficients = np.asarray(fit.coefficients).T * np.asarray(prior.allowed)
    used, degrees = coefficients != 0, np.array(list(map(len, terms)))
    count = lambda flags: (used & flags).sum(axis=1)
    dense = 4 * count(True) >= 3 * len(terms)
    many = (count(degrees == 3) > 1) | ((count(degrees > 1) > 1) & (count(True) > variables + 1))
    fading = count((degrees > 1) & (np.abs(coefficients) < _FIRM * errors)) > 0
    first, third = ([terms.index((i,) * power) for i in range(variables)] for power in (1, 3))
    ratios = coefficients[:, third] / np.where(used, coefficients, np.inf)[:, first]
    saturating = (ratios < 0) & (np.abs(coefficients) < _FAINT * errors)[:, third]
    sine = (_SINE[0] < ratios) & (ratios < _SINE[1])
    # In an equation that is mostly noise no term is firm, so a faint x³ alone says nothing.
    series = (many & fading) | (
        saturating.any(axis=1) & (np.asarray(fit.unexplained) < MOSTLY_NOISE)
    )
    return bool((series | dense).any() or sine.any())
