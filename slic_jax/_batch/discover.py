"""The entry points for batches and ensembles."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import whole_number
from .._data import arguments
from .._data.layouts import depth, split_runs
from .._data.reading import read
from .._growth.growth import without_growth
from .._model.model import Model
from .._ode.discover import Replicates, discover
from .._ode.model import ODEModel
from .._pde.discover import discover_pde
from .._runtime.precision import namespace
from .mapping import map_replicates
from .result import Batch

# Replicates, and values in each. Past that size Python is a small part of the cost of a call.
_MANY, _SMALL = 200, 50_000
# The default's loop takes about as long to compile as it saves on this many.
_VERY_MANY = 1000
_BLOCKS = 20
# The share of distinct samples in a bootstrap resample, 1 − 1/e.
_BLOCKS_KEPT = 13


def _stackable(xs: list | tuple) -> bool:
    arrays = all(isinstance(x, np.ndarray | jax.Array) for x in xs)
    return arrays and len({x.shape for x in xs}) == 1


def _loop_pays(verb: Callable, xs: Any, options: dict[str, Any]) -> bool:
    """Whether the fits are so quick and so many that a compiled loop over them is worthwhile."""
    weak = options.get("method") in ("weak", "paper")
    plain = (
        verb is discover and options.get("derivatives") is None and not isinstance(xs, list | tuple)
    )
    # A record with inputs is likely to need the filter, which the loop lacks.
    many = len(xs) >= _MANY if weak else len(xs) >= _VERY_MANY and not options.get("inputs")
    return plain and many and np.size(xs) <= _SMALL * len(xs)


def _own_inputs(xs: Any, inputs: Any, verb: Callable) -> dict[str, Any]:
    """The inputs that have an entry for each replicate, and that a single call could not take."""
    if not isinstance(inputs, Mapping):
        return {}
    runs, several = split_runs(xs[0])
    field = verb is discover_pde
    shared_depth = np.ndim(xs[0]) if field else 1 + several
    shared_lengths = np.shape(xs[0]) if field else (len(runs[0]), len(runs) * several)

    def separate(value: Any) -> bool:
        if not depth(value) or len(value) != len(xs) or arguments.is_table(value):
            return False
        column = not isinstance(value, list | tuple) and value.shape == (len(runs[0]), 1)
        return (depth(value) > shared_depth and not column) or len(value) not in shared_lengths

    stacked = lambda v: (
        namespace(v).stack(v) if isinstance(v, list | tuple) and _stackable(v) else v
    )
    return {name: stacked(value) for name, value in inputs.items() if separate(value)}


def discover_batch(
    xs: Any,
    t: Any = None,
    *,
    using: Callable[..., Model] | None = None,
    chunk_size: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Batch:
    """Discover a model for each replicate, in bounded memory, on all devices of all hosts.

    Args:
        xs: An array with the replicates on its first axis, or a list of them. With several hosts,
            each passes the whole of it.
        t: The times, which all replicates share.
        using: The verb to apply: `discover` by default, `discover_pde` if `options` has a `grid`,
            or any other, such as `discover_kernel`.
        chunk_size: How many replicates to hold at once. The default follows the memory available.
        progress: Show a bar in a terminal or notebook, once the work has taken two seconds.
        **options: Passed to the verb. An input may have the replicates on its first axis.

    Returns:
        A batch equal to a loop of single calls. A replicate with unusable data has `ok=False` and
        NaN coefficients, and leaves the others untouched.
    """
    verb = using or (discover_pde if "grid" in options else discover)
    if isinstance(xs, list | tuple) and _stackable(xs):
        xs = namespace(xs).stack([arguments.numbers(x, "xs", complex_allowed=True) for x in xs])
    if (not isinstance(xs, list | tuple) and np.ndim(xs) < 2) or not len(xs):
        raise ValueError(
            f"xs must hold one or more replicates on its first axis; it has shape {np.shape(xs)}."
        )
    if chunk_size is not None:
        whole_number(chunk_size, "chunk_size", 1)
    own = _own_inputs(xs, options.get("inputs"), verb)

    @without_growth
    def fit(replicate: tuple) -> Model:
        inputs = {"inputs": {**options["inputs"], **replicate[1]}} if own else {}
        return verb(replicate[0], *(() if t is None else (t,)), **options | inputs)

    if namespace(xs, t, options) is not np:
        return Batch(jax.vmap(fit)((xs, own)))

    def taken(stack: Any, indices: np.ndarray, label: str) -> Any:
        if isinstance(stack, list | tuple):
            return [stack[i] for i in indices]
        if isinstance(stack, jax.Array):
            return stack[indices]
        return arguments.numbers(stack[indices], label, complex_allowed=True)

    def source(indices: np.ndarray) -> Any:
        inputs = {name: taken(stack, indices, f"inputs[{name!r}]") for name, stack in own.items()}
        return taken(xs, indices, "xs"), inputs

    looped = _loop_pays(verb, xs, options) and not own
    fit_stack = (lambda stack: fit((Replicates(stack[0]), {}))) if looped else None
    shape = len(xs), sum(map(np.size, jax.tree.leaves(xs[0])))
    stackable = not any(isinstance(each, list | tuple) for each in (xs, *own.values()))
    return map_replicates(fit, source, shape, chunk_size, progress, fit_stack, stackable)


class Ensemble(eqx.Module):
    """Models found on resampled data, and the one that they vote for."""

    model: ODEModel
    """The terms that more than half of the members chose, refitted on all of the data."""
    members: Batch

    @property
    def inclusion(self) -> Float[Array, "terms equations"]:
        """The share of members that chose each term."""
        return self.members.inclusion

    @property
    def terms(self) -> tuple[str, ...]:
        return self.model.terms

    @property
    def coefficients(self) -> Float[Array, "terms equations"]:
        return self.model.coefficients

    def __repr__(self) -> str:
        return f"{self.model}\n{self.members}"


def discover_ensemble(
    x: Any,
    t: Any = None,
    *,
    key: PRNGKeyArray,
    members: int = 50,
    progress: bool = True,
    **options: Any,
) -> Ensemble:
    """Repeat `discover` on resampled data, to see how often each term is chosen.

    The data is cut into 20 stretches, and each member sees a random 13 of them, which is the share
    of distinct samples in a bootstrap. The same `key` gives the same result. `progress` is as in
    `discover_batch`, and the other arguments are those of `discover`.
    """
    data = read(x, t, options.get("names"), options.get("inputs"), options.get("weights"))
    given, several = split_runs(x)
    weights = [np.zeros((len(run), len(data.names))) for run in given]
    for place, run in zip(data.kept, data.runs):
        weights[place] += run.weights
    lengths = [len(run) for run in given]
    stretch = np.arange(sum(lengths)) * _BLOCKS // sum(lengths)
    keys = jax.random.split(key, whole_number(members, "members", 1))
    kept = (
        np.asarray(jax.vmap(lambda key: jax.random.permutation(key, _BLOCKS))(keys)) < _BLOCKS_KEPT
    )

    find = without_growth(functools.partial(discover, x, t, **options))

    def member(mask: Any) -> Model:
        masks = namespace(mask).split(mask, np.cumsum(lengths)[:-1])
        masked = [each * part[:, None] for each, part in zip(weights, masks)]
        return find(weights=masked if several else masked[0])

    masks = lambda indices: 1.0 * kept[indices][:, stretch]
    shape = members, sum(each.size for each in weights)
    batch = map_replicates(member, masks, shape, progress=progress)
    voted = np.asarray(batch.inclusion).T > 0.5
    by_name = lambda flags: {
        name: np.array(batch.terms)[own].tolist() for name, own in zip(batch.equations, flags)
    }
    return Ensemble(find(require=by_name(voted), forbid=by_name(~voted)), batch)
