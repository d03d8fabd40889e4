"""Every candidate term as a column, with its constants on a grid."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from .families import FAMILIES, Family, Needs, suits
from .laws import Cloud, Factor, Monomial, Part, Places

# Bounds on the work, under which a system of four variables still has its whole pool.
_MOST_COLUMNS, _MOST_MONOMIALS = 14_000, 500
_HIGHEST_DEGREE = 5


def monomials(variables: int, degree: int) -> list[Monomial]:
    """In the order of `Polynomial`."""
    powers = (
        itertools.combinations_with_replacement(range(variables), n) for n in range(degree + 1)
    )
    return list(itertools.chain(*powers))


class Operator(NamedTuple):
    """From values at the samples to rows: local sums, and then a dense mixing of those."""

    projection: csr_array
    mixing: Float[np.ndarray, "white rows"] | None = None

    def __call__(self, values: Float[np.ndarray, "*k n"]) -> Float[np.ndarray, "*k white"]:
        rows = (self.projection @ values.T).T
        return rows if self.mixing is None else rows @ self.mixing.T


class Entry(NamedTuple):
    """A term, with the constants of its last factor at each of its columns."""

    part: Part
    places: Places


class Pool(NamedTuple):
    entries: list[Entry]
    starts: Int[np.ndarray, " entries"]
    """Each entry's first column."""
    columns: Float[np.ndarray, "columns rows"]

    @staticmethod
    def of(entries: Sequence[Entry], values: Iterator[np.ndarray], operator: Operator) -> "Pool":
        """`values` gives the entries' columns at the samples, in blocks."""
        columns = np.concatenate(list(map(operator, values)))
        counts = [len(entry.places) for entry in entries]
        return Pool(list(entries), np.cumsum(counts) - counts, columns)

    def mixed(self, mixing: Float[np.ndarray, "new rows"] | None = None) -> "Pool":
        """On other rows, and of unit length. A column that is not finite becomes zero."""
        columns = self.columns.copy() if mixing is None else self.columns @ mixing.T
        lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns))
        columns[~(lengths > 0) | np.isinf(lengths)] = 0
        return self._replace(columns=columns / np.where(lengths > 0, lengths, 1)[:, None])


def _fitted_to(family: Family, cloud: Cloud, variables: tuple, degrees: Sequence[bool]) -> Family:
    if cloud.values[variables[0]].min() > 0 and family.needs is not Needs.BOTH_SIGNS:
        text = family.text.replace("abs(u)", "u")
        family = family._replace(text=text, absorbs=family.absorbs or text == "u**p")
    for letter, variable in zip("uv", variables):
        if family.needs is Needs.ANGLE and degrees[variable]:
            family = family.with_text(letter, f"(pi*{letter}/180)")
    return family


def factors_for(cloud: Cloud, degrees: Sequence[bool]) -> dict[Factor, Places]:
    """Each factor that the variables allow, with its grid. `degrees` marks angles in degrees."""
    found, moving = {}, np.flatnonzero(np.ptp(cloud.values, axis=1) > 0).tolist()
    for family in FAMILIES:
        choose = itertools.combinations if family.symmetric else itertools.permutations
        for variables in choose(moving, family.arity):
            if all(suits(family.needs, cloud.values[i]) for i in variables):
                factor = Factor(_fitted_to(family, cloud, variables, degrees), variables)
                found[factor] = np.array(
                    list(itertools.product(*(span.grid for span in cloud.spans(factor))))
                )
    return found


def companions(factor: Factor, variables: int, degree: int) -> list[Monomial]:
    """The monomials that a factor is tried with."""
    every = monomials(variables, min(degree, factor.family.degree))
    return [m for m in every if not (factor.family.absorbs and factor.variables[0] in m)]


def products(
    cloud: Cloud, factors: Mapping[Factor, Places], degree: int, operator: Operator
) -> Pool:
    """Each factor times its monomials, up to this degree."""
    own = {factor: companions(factor, len(cloud.values), degree) for factor in factors}
    entries = [Entry(Part(m, (f,)), factors[f]) for f in factors for m in own[f]]

    def block(factor: Factor) -> np.ndarray:
        values = np.stack([cloud.monomial(m) for m in own[factor]])[:, None]
        return (values * cloud.factor(factor, factors[factor])).reshape(-1, values.shape[-1])

    return Pool.of(entries, map(block, factors), operator)


def joined(first: Pool, second: Pool) -> Pool:
    return Pool(
        first.entries + second.entries,
        np.concatenate([first.starts, len(first.columns) + second.starts]),
        np.concatenate([first.columns, second.columns]),
    )


def whole_pool(cloud: Cloud, factors: Mapping[Factor, Places], operator: Operator) -> Pool:
    """The monomials and the grown terms. With many variables, the degrees are lowered."""
    count = len(cloud.values)
    highest = max(
        d for d in range(3, _HIGHEST_DEGREE + 1) if math.comb(count + d, d) <= _MOST_MONOMIALS
    )
    plain = monomials(count, highest)
    entries = [Entry(Part(m), np.zeros((1, 0))) for m in plain]
    pool = Pool.of(entries, iter([np.stack([cloud.monomial(m) for m in plain])]), operator)
    size = lambda d: sum(len(grid) * len(companions(f, count, d)) for f, grid in factors.items())
    degree = next((d for d in (2, 1) if size(d) <= _MOST_COLUMNS), 0)
    return joined(pool, products(cloud, factors, degree, operator)) if factors else pool
