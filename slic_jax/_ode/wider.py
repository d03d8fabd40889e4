"""The way from a library, or from none, to a flow's model."""

from collections.abc import Sequence

from .._data.reading import Measurements
from .._data.record import pack
from .._growth.growth import CUBIC, Grower
from .._growth.laws import Law
from .._growth.screen import AbstractScreen
from .._pointwise.points import Points
from .._pointwise.screen import PointScreen
from .._pointwise.signals import spellings
from .._select.knowledge import Libraries
from .._terms.signals import accelerations_in, delays_in
from .angles import unwrapped
from .delays import find_delayed
from .mass import find_implicit
from .model import ODEModel
from .screen import FlowScreen
from .signals import Fitter


def find_flow(
    fitter: Fitter,
    library: Libraries | None,
    data: Measurements,
    order: int,
    method: str,
    points: Points | None,
) -> ODEModel:
    """`points` holds the derivatives, if those were measured."""
    data, angles = (data, {}) if points else unwrapped(data)
    scope, texts = data.scope(order), spellings(library)

    def screen(laws: Sequence[Law]) -> AbstractScreen | None:
        if points:
            return PointScreen.of(points, laws)
        return FlowScreen.of(pack(data.runs, len(data.names)), order, laws)

    if library is None and method == "auto":
        bind = lambda library: fitter.bind(library, scope)
        fit = lambda basis, prior: fitter.fit(basis, prior, data, method)
        return Grower(bind, fit, screen, fitter.criterion, not points, angles).model()
    library = CUBIC if library is None else library
    delays = [d for d in delays_in(texts, data.names + data.inputs) if d.name not in scope.names]
    highest = [a for a in accelerations_in(texts, data.names) if a not in scope.names]
    if highest and (order != 2 or delays):
        raise ValueError(f"library: a term in {highest[0]} needs order=2, and no delays.")
    if delays and points:
        raise ValueError("derivatives cannot be used with delays. Leave them out.")
    if delays:
        return find_delayed(fitter, library, data, order, method, delays)
    if highest:
        return find_implicit(fitter, library, data, method, tuple(highest))
    return fitter.fit(*fitter.bind(library, scope), data, method)
