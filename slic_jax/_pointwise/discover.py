"""The entry points for discrete maps and static functions."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .._checks import whole_number
from .._data import arguments
from .._data.failure import require_success
from .._data.layouts import column_names, split_runs
from .._data.reading import Measurements, read
from .._data.record import pack
from .._growth.growth import Grower
from .._runtime.precision import precision_for
from .._select.criteria import Criterion
from .._select.knowledge import Libraries, basis_and_prior
from .._select.prior import Prior, Task
from .._select.search import AbstractSearch, BestSubset
from .._terms.basis import Basis, bind_signals
from .._terms.scope import Scope
from .._terms.signals import Delay, delays_in
from .fitting import fit_map, fit_points
from .lags import LaggedModel, lagged, with_fewest_lags
from .model import FunctionModel, MapModel, StateModel
from .points import Points, paired
from .screen import PointScreen
from .signals import spellings

Kind = TypeVar("Kind", bound=StateModel)


def _discover(
    kind: type[Kind],
    data: Measurements,
    points: Points,
    equations: list[tuple[str, ...]],
    library: Libraries | None,
    criterion: str | Criterion,
    search: AbstractSearch,
    knowledge: Mapping[str, Any],
    by_name: tuple[str, ...] = (),
) -> Kind:
    """The last inputs, `by_name`, enter only those terms that name them."""
    options, (variables, extras, _) = arguments.selection(criterion, search), data.scope()
    scope, is_map = (
        Scope(variables[: len(variables) - len(by_name)], by_name + extras),
        issubclass(kind, MapModel),
    )

    def bind(library: Libraries) -> tuple[Basis, Prior]:
        basis, prior = basis_and_prior(library, scope, equations, **knowledge)
        return bind_signals(basis, by_name) if by_name else basis, prior

    def fit(basis: Basis, prior: Prior) -> Kind:
        with precision_for(points, search, basis.captured()) as precision:
            task = Task(basis.anonymous, precision.cast(prior), *options)
            if is_map:
                found = fit_map(*precision.cast((points, pack(data.runs, len(data.names)))), task)
            else:
                found, _ = fit_points(precision.cast(points), task)
            require_success(found.fit, basis, data)
            left_sides = tuple(names[-1] for names in equations)
            return precision.hand_back(kind.of(found, basis, left_sides, data))

    fitted = functools.partial(with_fewest_lags, fit) if kind is LaggedModel else fit
    if library is not None:
        return fitted(*bind(library))
    return Grower(
        bind, fitted, functools.partial(PointScreen.of, points), options[0], is_map
    ).model()


def discover_map(
    x: Any,
    *,
    library: Libraries | None = None,
    names: Iterable[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    lags: int = 0,
    criterion: str | Criterion = "slic",
    search: AbstractSearch = BestSubset(),
    weights: Any = None,
    **knowledge: Any,
) -> MapModel:
    """Find a discrete map x[k+1] = f(x[k]) behind one or several runs.

    The arguments are those of `discover`, including `require`, `forbid`, `fix` and `known`. Noise
    in the readings and noise that drives the map are told apart, and neither biases it.

    With `lags`, that many earlier samples of each state and input are variables too, named
    `x(t - 1)` and so on. `Terms` may also name single ones.
    """
    data = read(x, 1.0, names, inputs, weights)
    channels = data.names + data.inputs
    every = [Delay(v, k + 1.0) for k in range(whole_number(lags, "lags", 0)) for v in channels]
    named = [
        d
        for d in delays_in(spellings(library), channels)
        if d not in every and d.name not in channels
    ]
    kind, data = (LaggedModel, lagged(data, every + named)) if every or named else (MapModel, data)
    points = Points.of(data.runs, [run.values[1:, : len(data.names)] for run in data.runs])
    equations = [(name, f"{name}_next") for name in data.names]
    by_name = tuple(delay.name for delay in named)
    return _discover(kind, data, points, equations, library, criterion, search, knowledge, by_name)


def discover_function(
    x: Any,
    y: Any,
    *,
    library: Libraries | None = None,
    names: Iterable[str] | None = None,
    criterion: str | Criterion = "slic",
    search: AbstractSearch = BestSubset(),
    weights: Any = None,
    **knowledge: Any,
) -> FunctionModel:
    """Find a static relation y = f(x), with `x` of shape `(samples, variables)`.

    The equations are named after the columns of `y` if it has labels, and otherwise f, or f0, f1
    and so on. The other arguments are those of `discover`, including `require`, `forbid`, `fix`
    and `known`.
    """
    data = read(x, 1.0, names, None, weights)
    points = paired(data, y, "y")
    labels = column_names(split_runs(y)[0], "y")[1] or arguments.default_names(
        "f", len(points.targets)
    )
    return _discover(
        FunctionModel,
        data,
        points,
        [(label,) for label in labels],
        library,
        criterion,
        search,
        knowledge,
    )
