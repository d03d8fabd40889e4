"""Symbolic regression by Operon (`pip install pyoperon scikit-learn`) on the same noisy records.

It regresses rates on states, so both come from cross-validated smoothing splines. It searches for
accuracy and brevity together, and its own criterion, the description length, picks from its front.
"""

import numpy as np
import sympy
from scipy.interpolate import make_smoothing_spline

from slic_jax._model.export import _SYMBOLIC
from slic_jax._terms.expression import Symbol, interpret
from slic_jax._terms.parsing import read_formula

_SYMBOLS = "add,sub,mul,div,square,sqrt,sin,cos,exp,log,tanh,abs,constant,variable"
_MOST_ROWS = 500


class Found:
    def __init__(self, names: list[str], formulas: list[sympy.Expr]):
        self.names, self.formulas = names, formulas

    def to_sympy(self) -> list[sympy.Eq]:
        return [sympy.Eq(sympy.Dummy(), each, evaluate=False) for each in self.formulas]

    def __str__(self) -> str:
        return "\n".join(str(each.n(3)) for each in self.formulas)


def _formula(states: np.ndarray, rates: np.ndarray, names: list[str], seconds: int) -> sympy.Expr:
    from pyoperon.sklearn import SymbolicRegressor

    # The description length needs the noise in the rates, which a short first run shows.
    options = {
        "allowed_symbols": _SYMBOLS, "objectives": ["r2", "length"], "max_length": 25,
        "optimizer_iterations": 5, "population_size": 300, "max_evaluations": 10**9,
        "generations": 10**6, "random_state": 0,
    }  # fmt: skip
    first = SymbolicRegressor(**options | {"generations": 10}).fit(states, rates)
    noise = np.sqrt(min(each["mean_squared_error"] for each in first.pareto_front_))
    found = SymbolicRegressor(**options, uncertainty=[noise], max_time=seconds).fit(states, rates)
    text = found.get_model_string(found.model_, 12, names).replace("^", "**")
    tree = read_formula(text, text, Symbol, {})
    return interpret(tree, dict(zip(names, sympy.symbols(names))), _SYMBOLIC)


def discover(x: np.ndarray, step: float, names: list[str], seconds: int) -> Found:
    """`seconds` is for each equation."""
    runs = x.reshape(-1, *x.shape[-2:])
    t = step * np.arange(runs.shape[1])
    splines = [[make_smoothing_spline(t, column) for column in run.T] for run in runs]
    # A smoothing spline's slope is poor at its ends.
    inner = t[3 : -3 : -(-runs[..., 0].size // _MOST_ROWS)]
    states, rates = (
        np.concatenate([np.column_stack([each(inner, order) for each in run]) for run in splines])
        for order in (0, 1)
    )
    return Found(
        names,
        [_formula(np.asfortranarray(states), each.copy(), names, seconds) for each in rates.T],
    )
