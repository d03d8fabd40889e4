"""The entry points for discrete maps and static functions."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .._data import arguments
from .._data.failure import require_success
from .._data.layouts import column_names, split_runs
from .._data.reading import Measurements, read
from .._data.record import pack
from .._runtime.precision import precision_for
from .._select.criteria import Criterion
from .._select.knowledge import Libraries, basis_and_prior
from .._select.prior import Task
from .._select.search import AbstractSearch, BestSubset
from .._terms.library import Polynomial
from .fitting import fit_map, fit_points
from .model import FunctionModel, MapModel, StateModel
from .points import Points, paired

Kind = TypeVar("Kind", bound=StateModel)


def _discover(
    kind: type[Kind],
    data: Measurements,
    points: Points,
    equations: list[tuple[str, ...]],
    library: Libraries,
    criterion: str | Criterion,
    search: AbstractSearch,
    knowledge: Mapping[str, Any],
) -> Kind:
    basis, prior = basis_and_prior(library, data.scope(), equations, **knowledge)
    options = arguments.selection(criterion, search)
    with precision_for(points, search, basis.captured()) as precision:
        task = Task(basis.anonymous, precision.cast(prior), *options)
        if kind is MapModel:
            found = fit_map(*precision.cast((points, pack(data.runs, len(data.names)))), task)
        else:
            found, _ = fit_points(precision.cast(points), task)
        require_success(found.fit, basis, data)
        left_sides = tuple(names[-1] for names in equations)
        return precision.hand_back(kind.of(found, basis, left_sides, data))


def discover_map(
    x: Any,
    *,
    library: Libraries = Polynomial(3),
    names: Iterable[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    criterion: str | Criterion = "slic",
    search: AbstractSearch = BestSubset(),
    weights: Any = None,
    **knowledge: Any,
) -> MapModel:
    """Find a discrete map x[k+1] = f(x[k]) behind one or several runs.

    The arguments are those of `discover`, including `require`, `forbid`, `fix` and `known`. Noise
    in the readings and noise that drives the map are told apart, and neither biases it.
    """
    data = read(x, 1.0, names, inputs, weights)
    points = Points.of(data.runs, [run.values[1:, : len(data.names)] for run in data.runs])
    equations = [(name, f"{name}_next") for name in data.names]
    return _discover(MapModel, data, points, equations, library, criterion, search, knowledge)


def discover_function(
    x: Any,
    y: Any,
    *,
    library: Libraries = Polynomial(3),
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
