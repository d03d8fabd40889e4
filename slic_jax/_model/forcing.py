"""The noise that drives a system, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._noise.levels import Noise, pairs
from .._terms.expression import Symbol, product, spell
from .report import number


def noise_lines(noise: Noise, variables: Sequence[str], equations: Sequence[str]) -> Iterator[str]:
    terms = [
        spell(product(*((Symbol(variables[int(i) - 1]), 1) for i in pair if i)))
        for pair in pairs(len(variables)).T
    ]
    for equation, size, law in zip(
        equations, np.asarray(noise.process), np.asarray(noise.squared).T
    ):
        parts = [f"{number(c)} {term}".removesuffix(" 1") for c, term in zip(law, terms) if c]
        if parts:
            yield f"Noise drives {equation}: g**2 = {' + '.join(parts).replace('+ -', '- ')}"
        elif size:
            yield f"Noise drives {equation}: g = {number(size)}"
