"""What conservation and non-negativity ask of the coefficients."""

import itertools
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import null_space

from .._checks import in_order
from .._select.knowledge import summands
from .._terms.basis import Basis
from .._terms.expression import ARRAYS, Algebra, interpret

_MOST_TIED = 12
_PROBES = 64


def conservation_laws(texts: Iterable[str] | None, names: Sequence[str]) -> np.ndarray:
    """The weights of the states in each sum."""
    texts = () if texts is None else in_order(texts, "conserved")
    weights = np.zeros((len(texts), len(names)))
    for row, text in zip(weights, texts):
        parts = summands(text, names)
        if not parts.keys() & set(names) or parts.keys() - {*names, "1"}:
            raise ValueError(
                f"conserved: {text!r} must be a weighted sum of the states, such as 'A + 2*B'."
            )
        row[:] = [parts.get(name, 0) for name in names]
    return weights


def transfers(laws: Float[np.ndarray, "laws states"]) -> Float[np.ndarray, "transfers states"]:
    """The ways to move as few states as the sums allow. A state that is in none moves alone."""
    tied = np.abs(laws).sum(axis=0) > 0
    if tied.sum() > _MOST_TIED:
        raise ValueError(f"conserved ties {tied.sum()} states, and the limit is {_MOST_TIED}.")
    found = list(np.eye(len(tied))[~tied])
    for size in range(2, len(laws) + 2):
        for states in map(list, itertools.combinations(np.flatnonzero(tied), size)):
            ways = null_space(laws[:, states])
            if ways.shape[1] == 1 and np.abs(ways).min() > 1e-9:
                found.append(np.zeros(len(tied)))
                found[-1][states] = np.round(ways[:, 0] / ways[0, 0], 14)
    return np.reshape(found, (-1, len(tied)))


def at_zero(
    basis: Basis, states: int, signed: Iterable[str]
) -> Float[np.ndarray, "states terms k"]:
    """Each term where a state is zero, at many values of the rest. Only `signed` ones go below."""
    rng = np.random.default_rng(0)
    values = {name: 10 ** rng.uniform(-3, 3, _PROBES) for name in basis.scope.names}
    values |= {name: values[name] * rng.choice([-1, 1], _PROBES) for name in signed}
    values |= {name: rng.uniform(low, high, _PROBES) for name, low, high in basis.parameters}
    algebra = Algebra(float, lambda name, x: getattr(np, name)(x), ARRAYS.user_call)

    def probed(state: str) -> list:
        # Just off zero, x·log(x) has its limit.
        own = values | {state: np.full(_PROBES, 1e-200)}
        return [interpret(term.product, own, algebra) + np.zeros(_PROBES) for term in basis.terms]

    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        found = np.nan_to_num([probed(state) for state in basis.scope.variables[:states]])
    return np.where(np.abs(found) < 1e-30, 0, found)


def balanced(
    fixed: Float[np.ndarray, "states terms"],
    laws: Float[np.ndarray, "laws states"],
    open_to: Bool[np.ndarray, "states terms"],
    probes: Float[np.ndarray, "states terms k"],
    names: Sequence[str],
) -> Float[np.ndarray, "states terms"]:
    """`fixed`, with what the fewest other equations need to keep the sums."""
    fixed = fixed.copy()
    for term in np.flatnonzero(
        np.abs(laws @ fixed).sum(axis=0) > 1e-12 * np.abs(fixed).sum(axis=0)
    ):
        excess, others = laws @ fixed[:, term], np.flatnonzero(open_to[:, term])
        sizes = range(1, len(laws) + 1)
        for states in map(
            list, itertools.chain(*(itertools.combinations(others, n) for n in sizes))
        ):
            extra = np.linalg.lstsq(laws[:, states], -excess)[0]
            kept = np.allclose(laws[:, states] @ extra, -excess, atol=1e-12 * np.abs(excess).max())
            if kept and (extra[:, None] * probes[states, term] >= 0).all():
                fixed[states, term] += extra
                break
        else:
            raise ValueError(
                f"conserved contradicts what is known: the term {names[int(term)]!r} changes the "
                "sum, and no other equation may balance it."
            )
    return fixed
