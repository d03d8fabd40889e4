"""How recovery falls with noise, for a system whose equations are known."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .. import Model, discover, discover_pde, metrics
from .._batch.mapping import map_replicates
from .._checks import whole_number
from .._data.arguments import criterion_from
from .._select.criteria import Criterion, OneOf
from .odes import ODESystem, add_noise
from .pdes import PDESystem, add_field_noise


class NoiseStudy(NamedTuple):
    """Means over the draws, with one row for each criterion and one column for each noise level."""

    levels: np.ndarray
    criteria: tuple[str, ...]
    exact: Float[np.ndarray, "criteria levels"]
    accuracy: Float[np.ndarray, "criteria levels"]
    false_positive_rate: Float[np.ndarray, "criteria levels"]
    smae: Float[np.ndarray, "criteria levels"]


def _experiment(
    system: ODESystem | PDESystem,
) -> tuple[Callable[[PRNGKeyArray, Array], Array], Callable[..., Model]]:
    """How to draw one noisy record, and how to fit it."""
    if isinstance(system, PDESystem):
        clean, t, grid = system.data()
        return (
            lambda key, level: add_field_noise(key, clean, level, len(grid)),
            lambda u, **options: discover_pde(u, t, grid, **options),
        )

    def draw(key: PRNGKeyArray, level: Array) -> Array:
        starts, noise = jax.random.split(key)
        return add_noise(noise, system.simulate(starts), level)

    return draw, lambda x, **options: discover(x, system.t, **options)


def noise_study(
    system: ODESystem | PDESystem,
    levels: Sequence[float] = (0, 0.05, 0.1, 0.2, 0.3, 0.4),
    *,
    key: PRNGKeyArray,
    criteria: Sequence[str | Criterion] = ("slic",),
    draws: int = 25,
    progress: bool = True,
    **options: Any,
) -> NoiseStudy:
    """Discover `system` from `draws` noisy records at each level, with each criterion.

    The records are made on the device, a chunk at a time, and are the same for all criteria. An
    ODE gets fresh starting points in each draw. `options`, such as `method`, go to the verb.
    """
    sizes = np.atleast_1d(np.asarray(levels, float))
    if not sizes.size or not np.all(sizes >= 0):
        raise ValueError(
            f"levels must be shares of the signal such as 0.1, and not negative; got {levels!r}."
        )
    criteria = (criteria,) if isinstance(criteria, str) or callable(criteria) else tuple(criteria)
    count = len(sizes) * whole_number(draws, "draws", 1)
    draw, fit = _experiment(system)
    source = jax.vmap(lambda i: draw(jax.random.fold_in(key, i), jnp.asarray(sizes)[i // draws]))
    numbers = jax.eval_shape(source, np.arange(1)).size
    functions, chosen = tuple(map(criterion_from, criteria)), system.options | options

    def coefficients(fit: Callable[[Array], Model]) -> np.ndarray:
        return np.asarray(
            map_replicates(fit, source, (count, numbers), progress=progress).coefficients
        )

    if len(criteria) == 1 or chosen.get("method", "auto") == "auto":
        each = [functools.partial(fit, criterion=criterion, **chosen) for criterion in functions]
        found = np.stack([coefficients(one) for one in each])
    else:
        # Without "auto" the criterion enters only after the rows are made, so all share those.
        under_each = lambda x: jax.vmap(lambda i: fit(x, criterion=OneOf(functions, i), **chosen))(
            np.arange(len(functions), dtype=np.int32)
        )
        found = coefficients(under_each).swapaxes(0, 1)
    found = found.reshape(len(criteria), len(sizes), draws, *found.shape[2:])
    scores = (metrics.exact_recovery, metrics.accuracy, metrics.false_positive_rate, metrics.smae)
    names = tuple(c if isinstance(c, str) else getattr(c, "__name__", "custom") for c in criteria)
    return NoiseStudy(
        sizes, names, *(np.nanmean(score(found, system.coefficients), axis=-1) for score in scores)
    )
