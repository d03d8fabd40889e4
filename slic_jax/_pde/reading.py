"""Read the arguments of `discover_pde` into runs, or say what is wrong with them."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._checks import in_order
from .._data import arguments
from .._data.labelled import Fields, as_fields
from .._data.runs import Runs
from .._data.times import stamps_and_steps
from .._runtime.precision import is_traced, namespace
from .record import Axis, Run
from .tables import least_length

SPACE = "xyz"
# A longer step, as a multiple of the median, is a gap that interpolation cannot be trusted across.
_LONGEST_STEP = 4.5


class Data(NamedTuple):
    runs: list[Run]
    names: tuple[str, ...]
    inputs: tuple[str, ...]
    remarks: tuple[str, ...]
    regular: Any
    """False if traced coordinates turn out to be uneven or out of order."""
    labels: list[str]
    """What errors call each run."""
    varying: dict[str, str]
    """For each input, the axes of space along which it was given."""


def read(u: Any, t: Any, grid: Any, names: Iterable[str] | None, inputs: Any) -> Data:
    u, t, grid, names, inputs, renamed = as_fields(Fields(u, t, grid, names, inputs))
    own_grids = isinstance(grid, list) and bool(grid) and isinstance(grid[0], tuple)
    several = own_grids or _is_list_of_runs(u, _vectors(grid))
    given = Runs.of(u if several else [u], several, "u", _field)
    grids = given.each(grid, "grid", rank=None) if own_grids else [grid] * len(given.arrays)
    grids = list(map(_vectors, grids))
    fields = [
        channels_of(field, tuple(map(len, vectors)), label)
        for field, vectors, label in zip(given.arrays, grids, given.labels)
    ]
    input_names, signals = given.inputs(inputs, rank=None)
    runs, varying = [], dict.fromkeys(input_names, "")
    for i, clock in enumerate(given.clocks(t, read_axis)):
        shape = fields[i].shape[1:]
        channels = {given.labels[i]: fields[i]}
        channels |= {label: on_grid(each, shape, label)[None] for label, each in signals[i].items()}
        for label, parts in channels.items():
            for part in parts:
                arguments.require_finite(part, label, holes_allowed=True)
        for name, each in zip(input_names, signals[i].values()):
            varying[name] = max(varying[name], _axes_given(np.shape(each), shape), key=len)
        parts = list(channels.values())
        space = (read_axis(vector, len(vector), f"grid[{a}]") for a, vector in enumerate(grids[i]))
        values = namespace(parts).concatenate(parts) if input_names else parts[0]
        runs.append(Run(values, (clock, *space)))
    regular = functools.reduce(operator.and_, (is_regular(a) for run in runs for a in run.axes))
    kinds = {(f.ndim, len(f), a.dtype.kind == "c") for f, a in zip(fields, given.arrays)}
    if len(kinds) > 1:
        raise ValueError("u: every run must have the same fields and the same number of axes.")
    uneven = {("t" + SPACE)[a] for run in runs for a, axis in enumerate(run.axes) if not axis.even}
    remarks = [
        f"The steps along {a} are uneven, so terms were interpolated." for a in sorted(uneven)
    ]
    names = _names(names, *kinds.pop()[1:])
    return Data(runs, names, input_names, (*renamed, *remarks), regular, given.labels, varying)


def _field(run: Any, label: str) -> Any:
    return arguments.numbers(run, label, complex_allowed=True)


def _vectors(grid: Any) -> list[Any]:
    """The coordinate vectors in `grid`. A single one may stand alone."""
    if not isinstance(grid, list | tuple) or (len(grid) > len(SPACE) and not np.ndim(grid[0])):
        grid = (grid,)
    if not 1 <= len(grid) <= len(SPACE):
        raise ValueError(
            f"grid must hold one, two or three coordinate vectors; it has {len(grid)}."
        )
    for i, vector in enumerate(grid):
        if np.ndim(vector) != 1:
            raise ValueError(
                f"grid[{i}] must be a vector of coordinates, as in grid=(x, y), not a step or a "
                f"mesh; it has shape {np.shape(vector)}."
            )
    return list(grid)


def _is_list_of_runs(u: Any, vectors: Sequence) -> bool:
    """Tell a list of runs from a list of frames."""
    if not isinstance(u, list | tuple):
        return False
    if not u:
        raise ValueError("u is empty.")
    space, shape = tuple(map(len, vectors)), _field(u[0], "u[0]").shape
    return len(shape) > len(space) and (
        shape[1 : len(space) + 1] == space or shape[: len(space)] != space
    )


def channels_of(field: Any, space: tuple[int, ...], argument: str, timed: bool = True) -> Any:
    """The real fields in an array (time, *space) or (time, *space, fields), as a first axis."""
    lead = int(timed)
    if field.shape[lead:][: len(space)] != space or field.ndim > lead + len(space) + 1:
        wanted = ", ".join(["time"] * lead + [str(n) for n in space])
        advice = ""
        if all(n in field.shape for n in space):
            advice = (
                " Pass several runs as a list."
                if timed and field.shape[2:][: len(space)] == space
                else " Its axes seem to be swapped."
            )
        raise ValueError(
            f"{argument} has shape {field.shape}, which does not match the grid: it must be "
            f"({wanted}) or ({wanted}, fields).{advice}"
        )
    if not field.size:
        raise ValueError(f"{argument} is empty: it has shape {field.shape}.")
    xp = namespace(field)
    channels = xp.moveaxis(field, -1, 0) if field.ndim > lead + len(space) else field[None]
    if field.dtype.kind == "c":
        return xp.stack([channels.real, channels.imag], axis=1).reshape(-1, *channels.shape[1:])
    return channels * 1.0 if channels.dtype.kind in "biu" else channels


def on_grid(values: Any, shape: tuple[int, ...], argument: str) -> Any:
    """An input over (time, *space), given as that, as a constant, or over only time or space."""
    values = arguments.numbers(values, argument)
    if values.shape == shape[:1] == shape[1:]:
        raise ValueError(
            f"{argument} could run along time or along x. Give it the shape "
            f"({shape[0]}, 1) or (1, {shape[0]})."
        )
    if values.shape == shape[:1]:
        values = values.reshape(-1, *[1] * len(shape[1:]))
    stretches = values.ndim == len(shape) and all(a in (1, b) for a, b in zip(values.shape, shape))
    if not (stretches or values.shape in ((), shape[1:])):
        raise ValueError(
            f"{argument} has shape {values.shape}, which does not match the grid: it must be "
            f"{shape}, {shape[1:]} for space alone, {shape[:1]} for time alone, or one number."
        )
    return namespace(values).broadcast_to(values * 1.0, shape)


def _axes_given(given: tuple[int, ...], shape: tuple[int, ...]) -> str:
    """The axes of space that an input of the `given` shape spans."""
    lengths = () if given == shape[:1] else given[-len(shape[1:]) :]
    return "".join(letter for letter, n in zip(SPACE, lengths) if n > 1)


def read_axis(given: Any, length: int, argument: str) -> Axis:
    if length < 2:
        raise ValueError(f"The grid is too small: {argument} has a single point.")
    coordinates, steps = stamps_and_steps(given, length, argument)
    if is_traced(steps):
        return Axis(coordinates, steps.mean(), True)
    # So few frames are fitted by simulation, which interpolates nothing.
    if length >= least_length(1) and steps.max() > _LONGEST_STEP * np.median(steps):
        at = int(np.argmax(steps)) + 1
        raise ValueError(
            f"{argument} has a gap before index {at}, {steps.max() / np.median(steps):.3g} times "
            "its usual step. Pass the parts on either side as separate runs."
        )
    return Axis(coordinates, steps.mean(), bool(np.ptp(steps) < 1e-6 * steps.mean()))


def is_regular(axis: Axis) -> Any:
    """Whether traced coordinates have the even steps that are assumed of them."""
    coordinates, step, _ = axis
    if not is_traced(coordinates):
        return True
    xp = namespace(coordinates)
    error = coordinates - coordinates[0] - step * xp.arange(len(coordinates))
    rounding = 4 * xp.finfo(error.dtype).eps * xp.abs(coordinates).max()
    return (step > 0) & (xp.abs(error).max() <= 1e-3 * step + rounding)


def _names(names: Iterable[str] | None, count: int, is_complex: bool) -> tuple[str, ...]:
    if names is None:
        return arguments.default_names("uvw", count)
    names = in_order(names, "names")
    if is_complex and 2 * len(names) == count:
        names = tuple(f"{name}_{part}" for name in names for part in ("re", "im"))
    return arguments.distinct_names(names, count, "real fields")
