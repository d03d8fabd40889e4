"""All runs laid end to end on one axis, which is what the kernels work on."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from .._runtime.precision import namespace

_TIGHT_RUNGS = 24, 48


class Run(NamedTuple):
    """One checked run on the host."""

    values: Any  # (samples, channels): the states, then the inputs
    times: Any
    steps: Any  # zero at a long gap
    spans: Any
    weights: Any  # (samples, 1) or (samples, states)


class Record(NamedTuple):
    """The runs with padding between and after them. Padding has no weight and no steps."""

    values: Float[Array, "channels n"]
    """The states, then the inputs. NaN marks a missing cell."""
    times: Float[Array, " n"]
    steps: Float[Array, " n"]
    """The interval to the next sample, or zero where the record breaks."""
    spans: Float[Array, " n"]
    """The same, but zero only between runs."""
    weights: Float[Array, "states n"]


def padded_length(samples: int) -> int:
    """The next length on a coarse ladder, so that similar records share one compiled program.

    The rungs (… 832, 1152, 1664, 2304 …) keep clear of round numbers, where lengths cluster. They
    are closer for long records, where padding costs more than compiling.
    """
    octave = 2 ** math.floor(math.log2(max(samples, 64)))
    eighths = (9, 13, 18) if octave < 2**17 else range(9, 17)
    return next(rung for rung in (octave * k // 8 for k in eighths) if rung >= samples)


@functools.lru_cache(maxsize=8)
def _layout(run_lengths: tuple[int, ...], tight: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each place in the record: its run, its sample in that run, and whether it is real."""
    lengths = np.array(run_lengths)
    # Room before each run lets test functions hang over its ends without touching its neighbours.
    spacers = np.minimum(lengths, np.clip(lengths // 24, 16, 512))
    spacers = np.minimum(spacers, 1) if tight else spacers
    slots = spacers + lengths
    needed = slots.sum() + spacers[-1] // 2
    shorter = (rung for rung in _TIGHT_RUNGS if tight and rung >= needed)
    slots[-1] += next(shorter, padded_length(needed)) - slots.sum()
    run = np.repeat(np.arange(len(lengths)), slots)
    place = np.arange(len(run)) - (np.cumsum(slots) - slots + spacers)[run]
    # Padding repeats a run's first or last sample, where the library is known to be finite.
    nearest = np.clip(place, 0, lengths[run] - 1)
    return run, nearest, place == nearest


def pack(runs: Sequence[Run], states: int, tight: bool = False) -> Record:
    """Lay out the runs in an order that depends on their contents alone.

    A `tight` record has no room for test functions.
    """
    xp = namespace(runs)
    lengths = np.array([len(run.values) for run in runs])
    values = xp.concatenate([run.values for run in runs])
    starts = np.cumsum(lengths) - lengths
    if len(runs) > 1:
        # The key ignores the order and the units of the states.
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = xp.log(xp.abs(values[starts + lengths // 2, :states]))
        key = xp.where(xp.isfinite(sizes), sizes, 0).sum(axis=1)
        starts, lengths = xp.asarray(starts)[xp.lexsort((key, lengths))], np.sort(lengths)

    owner, place, inside = _layout(tuple(lengths.tolist()), tight)
    source = starts[owner] + place
    gather = lambda parts: xp.concatenate(parts).take(source)
    ended = lambda parts: [each for part in parts for each in (part, np.zeros(1, np.int8))]
    intervals = lambda parts: gather(ended(parts)) * inside
    weights = [run.weights * np.ones((len(run.values), states), np.int8) for run in runs]
    return Record(
        values=values.T.take(source, axis=-1),
        times=gather([run.times for run in runs]),
        steps=intervals([run.steps for run in runs]),
        spans=intervals([run.spans for run in runs]),
        weights=xp.concatenate(weights).T.take(source, axis=-1) * inside,
    )
