"""What delays and mass matrices need of a record, and of the verb that fits it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from .._data.reading import Measurements
from .._data.record import pack
from .._runtime.modes import on_host
from .._runtime.precision import namespace, precision_for
from .._runtime.programs import program
from .._select.criteria import Criterion
from .._select.knowledge import Libraries
from .._select.prior import Prior
from .._terms.basis import Basis, bind_signals
from .._terms.scope import Scope
from .model import ODEModel
from .pipeline import prepare
from .weak import WeakForm


class Fitter(NamedTuple):
    """A call of `discover`, with the library, the record and the method left open."""

    bind: Callable[[Libraries, Scope], tuple[Basis, Prior]]
    fit: Callable[[Basis, Prior, Measurements, str], ODEModel]
    criterion: Criterion

    def bind_with(
        self, library: Libraries, scope: Scope, signals: tuple[str, ...]
    ) -> tuple[Basis, Prior]:
        """The `signals` enter only those terms that name them."""
        basis, prior = self.bind(library, scope._replace(extras=signals + scope.extras))
        return bind_signals(basis, signals), prior


class Smoothed(NamedTuple):
    runs: list[Float[np.ndarray, "samples states"]]
    """The states, or their second derivatives. NaN where the record has a long hole."""
    frequency: float
    """Of the fastest state, in radians a sample."""


@program(static=("twice",))
def _signals(form: WeakForm, twice: bool) -> Float[Array, "states n"]:
    clock, path, states = form.frame.clock, form.path, len(form.noise)
    if twice and clock.slope is not None:
        return clock.slope.apply(path.variables[states : 2 * states]) * form.rate_units[:, None]
    return (path.variables * path.units[:, None])[:states]


def require_concrete(data: Measurements) -> None:
    if namespace(data.runs) is not np:
        raise TypeError(
            "Delays and second derivatives in terms need concrete data. Call discover outside jit, "
            "vmap and grad."
        )


def smoothed(data: Measurements, order: int, twice: bool = False) -> Smoothed:
    """Each run's states as the weak form smooths them, differentiated `twice` or not at all."""
    require_concrete(data)
    states, ends = len(data.names), np.cumsum([len(run.values) for run in data.runs])
    # Packing reorders the runs, so each sample carries its number along as an input.
    numbers = np.split(np.arange(ends[-1]), ends[:-1])
    runs = [
        r._replace(values=np.column_stack([r.values[:, :states], n]))
        for r, n in zip(data.runs, numbers)
    ]
    with precision_for() as precision:
        mended, _, form = prepare(precision.cast(pack(runs, states)), order, False)
        values, (*_, places), steps = on_host((_signals(form, twice), mended.values, mended.steps))
    inside = (steps > 0) | np.roll(steps > 0, 1)
    whole = np.full((ends[-1], states), np.nan)
    whole[places[inside].round().astype(int)] = values.T[inside]
    return Smoothed(np.split(whole, ends[:-1]), float(form.fastest))
