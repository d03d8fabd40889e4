"""Pictures of models and studies. Each draws on the given axes, or new ones, and returns them.

This module needs the `plot` extra.
"""

from ._fields import comparison, field
from ._flows import forecast, spectrum, states
from ._summaries import coefficients, front, kernel, recovery, scores

__all__ = [
    "coefficients", "comparison", "field", "forecast", "front", "kernel", "recovery", "scores",
    "spectrum", "states",
]  # fmt: skip
