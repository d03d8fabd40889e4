"""What all pictures share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    return ax or plt.subplots(layout="constrained")[1]


def plain(name: str) -> str:
    """A user's name as a label that matplotlib will not read as mathematics."""
    return name.replace("$", r"\$")
