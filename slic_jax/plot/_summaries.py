"""Pictures of a model or a study alone."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .. import KernelModel, Model, ODEModel
from .._data.arguments import one_of
from ._axes import axes_or_new, plain

if TYPE_CHECKING:
    from ..systems import NoiseStudy

_METRICS = {
    "exact": "share with every term right",
    "accuracy": "accuracy",
    "false_positive_rate": "false-positive rate",
    "smae": "scaled mean absolute error",
}


def front(model: ODEModel, *, ax: Axes | None = None) -> Axes:
    """The error on held-out stretches against the number of terms, with this model ringed."""
    ax = axes_or_new(ax)
    place = lambda each: (np.count_nonzero(each.coefficients), each.held_out_error)
    ax.semilogy(*zip(*map(place, model.front)), ".-")
    ax.plot(*place(model), "o", color="C0", markersize=12, fillstyle="none")
    ax.set(xlabel="terms", ylabel="held-out error")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def coefficients(model: Model, *, ax: Axes | None = None) -> Axes:
    """Each chosen coefficient with its 95% interval, as a share of its value."""
    ax, fit = axes_or_new(ax), model._concrete_fit()
    chosen = np.argwhere(fit.coefficients.T != 0)
    for row, (e, i) in enumerate(chosen):
        percent = 196 * fit.standard_errors[i, e] / abs(fit.coefficients[i, e])
        ax.errorbar(0, row, xerr=percent, fmt="o", color=f"C{e}", capsize=3)
    labels = [
        plain(f"{model.equations[e]}: {fit.coefficients[i, e]:.4g} {model.terms[i]}")
        for e, i in chosen
    ]
    ax.set_yticks(range(len(chosen)), labels)
    ax.set(ylim=(max(len(chosen), 1) - 0.5, -0.5), xlabel="95% interval (% of the coefficient)")
    return ax


def scores(model: Model, *, ax: Axes | None = None) -> Axes:
    """The criterion's best score at each number of terms, with the size of the final model ringed.

    The scores are those of the weak form, which `method="auto"` may overrule.
    """
    ax, fit = axes_or_new(ax), model._concrete_fit()
    for e, (name, path) in enumerate(zip(model.equations, np.asarray(fit.path).T)):
        seen, size = np.flatnonzero(np.isfinite(path)), np.count_nonzero(fit.coefficients[:, e])
        rise = path - np.min(path[seen], initial=np.inf)
        ax.plot(seen, rise[seen], ".-", color=f"C{e}", label=plain(name))
        ax.plot(size, rise[size], "o", color=f"C{e}", markersize=12, fillstyle="none")
    ax.set(xlabel="terms", ylabel="score above the best")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def recovery(
    study: "NoiseStudy", metric: str = "exact", *, label: str = "{}", ax: Axes | None = None
) -> Axes:
    """One line for each criterion of a noise study. `label` formats the criterion's name.

    `metric` is `"exact"`, `"accuracy"`, `"false_positive_rate"` or `"smae"`.
    """
    ax, metric = axes_or_new(ax), one_of(metric, _METRICS, "metric")
    for name, values in zip(study.criteria, getattr(study, metric)):
        ax.plot(100 * study.levels, values, "o-", markersize=4, label=label.format(name))
    ax.set(xlabel="noise (%)", ylabel=_METRICS[metric])
    ax.legend()
    return ax


def kernel(model: KernelModel, largest: int | None = None, *, ax: Axes | None = None) -> Axes:
    """The merging rate K(i, j) up to the `largest` size, by default the largest observed."""
    ax, sizes = axes_or_new(ax), np.arange(1, (largest or model.sizes) + 1)
    mesh = ax.pcolormesh(sizes, sizes, model.kernel(sizes[:, None], sizes), vmin=0)
    ax.figure.colorbar(mesh, ax=ax, label="K(i, j)")
    ax.set(xlabel="size i", ylabel="size j", aspect="equal")
    return ax
