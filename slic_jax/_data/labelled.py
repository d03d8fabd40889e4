"""Read xarray's objects by the names of their axes. xarray itself is never imported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_TIME = ("time", "t")
_RUNS = ("run", "runs", "trial", "replicate", "member", "experiment")
_FIELDS = ("field", "variable", "component", "species", "channel", "state")
_SPACE = {"x": "x", "lon": "x", "longitude": "x", "y": "y", "lat": "y", "latitude": "y", "z": "z"}


def is_labelled(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "xarray" and hasattr(value, "coords")


def _named(data: Any, names: Sequence[str]) -> Any:
    return next((dim for dim in data.dims if str(dim).lower() in names), None)


def _time_dim(data: Any, t: Any = None) -> Any:
    if isinstance(t, str):
        return data[t].dims[0] if t in data.coords or t in data.dims else None
    dated = (dim for dim in data.dims if data[dim].dtype.kind in "Mm")
    return _named(data, _TIME) or next(dated, None)


def _variables(data: Any) -> dict[Any, Any]:
    """A Dataset's variables, or a DataArray's along its axis of fields, with any names."""
    if hasattr(data, "data_vars"):
        return {str(name): array for name, array in data.data_vars.items()}
    worded = (
        dim for dim in data.dims if data[dim].dtype.kind in "OUS" and str(dim).lower() not in _RUNS
    )
    if (dim := _named(data, _FIELDS) or next(worded, None)) is None:
        return {data.name if isinstance(data.name, str) else None: data}
    keys = data[dim].values.tolist()
    return {key: data.isel({dim: i}, drop=True) for i, key in enumerate(keys)}


def _names(variables: Mapping[Any, Any]) -> list[str] | None:
    return list(variables) if all(isinstance(name, str) for name in variables) else None


def _runs(given: Any) -> tuple[list[Any], bool] | None:
    """The runs and whether they count as several, or None unless all are labelled."""
    several = isinstance(given, list | tuple)
    if not (runs := list(given) if several else [given]) or not all(map(is_labelled, runs)):
        return None
    if several or (dim := _named(given, _RUNS)) is None:
        return runs, several
    return [given.isel({dim: i}, drop=True) for i in range(given.sizes[dim])], True


def as_tables(x: Any, t: Any) -> tuple[Any, Any]:
    """Labelled series as pandas' tables, and their times. Anything else passes unchanged."""
    if (found := _runs(x)) is None:
        return x, t
    import pandas

    def table(run: Any) -> Any:
        time = _time_dim(run, t) or (next(iter(run.dims)) if len(run.dims) == 1 else None)
        if time is None:
            if t is None or isinstance(t, str) or hasattr(run, "data_vars"):
                raise ValueError(_no_time("x", run))
            return run.values
        variables = {k: v for k, v in _variables(run).items() if time in v.dims}
        columns = [v.transpose(time, ...).values for v in variables.values()]
        if not columns or max(column.ndim for column in columns) > 1 + (len(columns) == 1):
            raise ValueError(
                f"x has the dimensions {tuple(run.dims)}. Name an axis of repeats 'run', and pass "
                "fields to discover_pde."
            )
        clock = t if isinstance(t, str) else time
        index = pandas.Index(run[clock].values, name=clock) if clock in run.coords else None
        names = _names(variables) if columns[0].ndim == 1 else None
        return pandas.DataFrame(np.column_stack(columns), index, names)  # pyright: ignore

    tables = list(map(table, found[0]))
    return tables if found[1] else tables[0], None if isinstance(t, str) else t


def _no_time(argument: str, data: Any) -> str:
    advice = "Name the one of time in t, as in t='day'."
    return f"{argument} has the dimensions {tuple(data.dims)}. {advice}"


def _space_dims(dims: Sequence[Any]) -> list[Any]:
    """In the order x, y, z, and then by the alphabet, so that a transpose changes nothing."""
    return sorted(dims, key=lambda dim: (_SPACE.get(str(dim).lower(), "~"), str(dim)))


def _arranged(array: Any, dims: Sequence[Any]) -> np.ndarray:
    """With these axes in turn, each ascending. One that the array lacks has a length of one."""
    if strays := [dim for dim in array.dims if dim not in dims]:
        raise ValueError(
            f"{array.name or 'An array'} has the dimension {strays[0]!r}, and the field has not."
        )
    array = array.sortby([dim for dim in array.dims if dim in array.coords])
    return array.expand_dims([dim for dim in dims if dim not in array.dims]).transpose(*dims).values


def as_arrays(value: Any, axes: int) -> Any:
    """A labelled frame or record as (*space, fields) after any axis of time. Else as it is."""
    if not is_labelled(value):
        return value
    variables = list(_variables(value).values())
    dims = max((array.dims for array in variables), key=len)
    time = _time_dim(variables[0])
    if len(dims) > axes + (time is not None):
        return value.values
    dims = [time] * (time is not None) + _space_dims([dim for dim in dims if dim != time])
    arrays = [_arranged(array, dims) for array in variables]
    return arrays[0] if len(arrays) == 1 else np.stack(np.broadcast_arrays(*arrays), axis=-1)


class Fields(NamedTuple):
    """The arguments of `discover_pde`, as plain arrays."""

    u: Any
    t: Any
    grid: Any
    names: Any
    inputs: Any
    remarks: tuple[str, ...] = ()


def as_fields(given: Fields) -> Fields:
    """Fill in all that labelled runs say. With a `grid`, only the names x, y and z are trusted."""
    if (found := _runs(given.u)) is None:
        for argument in ("t", "grid"):
            if getattr(given, argument) is None:
                raise TypeError(f"{argument} is missing. Only xarray's objects can do without it.")
        return given
    runs, several = found
    if given.grid is not None:
        space = [dim for dim in runs[0].dims if dim in ("x", "y", "z")]
        vectors = given.grid if isinstance(given.grid, tuple) else ()
        if _time_dim(runs[0], given.t) is None or not 0 < len(space) == len(vectors):
            return given
        coordinates = {
            v.dims[0] if is_labelled(v) else dim: np.asarray(v)
            for dim, v in zip(sorted(space), vectors)
        }
        runs = [run.assign_coords(coordinates) for run in runs]
    own = lambda value, i: value[i] if several and isinstance(value, list) else value
    parts = [
        _field_run(run, given.t, {name: own(v, i) for name, v in (given.inputs or {}).items()})
        for i, run in enumerate(runs)
    ]
    first, gather = parts[0], lambda values: list(values) if several else next(iter(values))
    if any(part.names != first.names for part in parts):
        raise ValueError("u: every run must have the same variables, in the same order.")
    return Fields(
        gather(part.u for part in parts),
        gather(part.t for part in parts)
        if given.t is None or isinstance(given.t, str)
        else given.t,
        gather(part.grid for part in parts),
        first.names if given.names is None else given.names,
        {name: gather(part.inputs[name] for part in parts) for name in first.inputs},
        first.remarks,
    )


def _field_run(run: Any, t: Any, inputs: Mapping[str, Any]) -> Fields:
    """A Dataset's variables that lack an axis of time or of space are inputs."""
    if (time := _time_dim(run, t)) is None:
        raise ValueError(_no_time("u", run))
    variables = {k: v for k, v in _variables(run).items() if v.dims and k not in inputs}
    space = _space_dims(
        [dim for dim in max((v.dims for v in variables.values()), key=len) if dim != time]
    )
    dims, clock = [time, *space], t if isinstance(t, str) else time
    for dim in [clock] * (t is None or isinstance(t, str)) + space:
        if dim not in run.coords:
            raise ValueError(f"u has no coordinates along {dim!r}. Add them with assign_coords.")
    fields = {k: _arranged(v, dims) for k, v in variables.items() if len(v.dims) == len(dims)}
    others = {k: v for k, v in variables.items() if k not in fields} | dict(inputs)
    aligned = lambda v: _arranged(v.reindex_like(run), dims) if is_labelled(v) else v
    renamed = [f"{letter} is {dim}" for letter, dim in zip("xyz", space) if letter != dim]
    return Fields(
        np.stack(list(fields.values()), axis=-1),
        _arranged(run[clock], [time]),
        tuple(np.sort(run[dim].values) for dim in space),
        _names(fields),
        {name: aligned(value) for name, value in others.items()},
        (f"In the equations, {', '.join(renamed)}.",) * bool(renamed),
    )
