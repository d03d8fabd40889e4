"""Laws beyond the cubic, found with no library given.

python bench/wider.py odebench | forms | held-out | polynomials | measured | cost [options]
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import operon_peer
import sympy
import wider_systems as systems
from cases import SUITES
from scipy.integrate import solve_ivp
from scipy.io import loadmat
from scipy.optimize import least_squares
from wider_systems import System

import slic_jax as slic
from slic_jax import datasets
from slic_jax._growth import growth
from slic_jax._terms.basis import bind

jax.config.update("jax_enable_x64", True)
Rates = Callable[[np.ndarray], np.ndarray]


def rates_of(model: slic.Model) -> Rates:
    """Through SymPy, so that the export is what is judged."""
    function = sympy.lambdify(sympy.symbols(model.names), [e.rhs for e in model.to_sympy()])
    return lambda x: np.stack(np.broadcast_arrays(*function(*x.T), x.T[0])[:-1], axis=-1)


def discovered(x: np.ndarray, system: System, options: argparse.Namespace) -> slic.Model:
    library = {"grown": None, "cubic": slic.Polynomial(3), "offered": offered(system)}
    names = list(map(str, system.symbols))
    step = system.duration / (x.shape[-2] - 1)
    if options.library == "operon":
        return operon_peer.discover(x, step, names, options.seconds)
    return slic.discover(x, step, names=names, library=library[options.library])


def true_terms(formula: sympy.Expr) -> list[sympy.Expr]:
    """Sums are multiplied out, but not those in a denominator, a power or a function."""
    closed = [p for p in formula.atoms(sympy.Pow) if not (p.exp.is_Integer and p.exp > 0)]
    hidden = {part: sympy.Dummy() for part in [*closed, *formula.atoms(sympy.Function)]}
    parts = sympy.Add.make_args(sympy.expand(formula.xreplace(hidden)))
    return [part.as_coeff_Mul()[1].xreplace({v: k for k, v in hidden.items()}) for part in parts]


def offered(system: System) -> slic.Library:
    """The cubic and the true terms, with their constants given: the most that any search can do."""
    # Noise can take a state just past where a root has a value.
    is_root = lambda part: part.is_Pow and not part.exp.is_Integer
    guarded = lambda term: term.replace(
        is_root, lambda p: sympy.Abs(p.base, evaluate=False) ** p.exp
    )
    texts = [str(guarded(term)) for formula in system.formulas for term in true_terms(formula)]
    return slic.Polynomial(3) + slic.Terms(*(text.replace("Abs", "abs") for text in texts))


def forecast_r2(rates: Rates, system: System, start: np.ndarray) -> float:
    """The variance-weighted R² of a run from this start."""
    truth, t, calls = (
        system.run(start, 150),
        np.linspace(0, system.duration, 150),
        iter(range(10**5)),
    )
    field = lambda _, x: rates(x) if next(calls, None) is not None else np.nan * x
    with np.errstate(all="ignore"):
        if not np.isfinite(rates(start)).all():
            return -np.inf
        path = solve_ivp(field, t[[0, -1]], start, t_eval=t, rtol=1e-8, atol=1e-10)
    if not path.success:
        return -np.inf
    return 1 - ((path.y.T - truth) ** 2).sum() / ((truth - truth.mean(axis=0)) ** 2).sum()


def report(
    name: str, verdict: object, seconds: float, model: object, options: argparse.Namespace
) -> None:
    if options.verbose:
        lines = [line for line in str(model).splitlines() if not line.startswith("Note")]
        print(f"{name}: {verdict} ({seconds:.1f} s) {'; '.join(lines)}", flush=True)


def chosen(every: list[System], options: argparse.Namespace) -> list[System]:
    return [system for system in every if not options.only or system.name in options.only]


def odebench(options: argparse.Namespace) -> None:
    for level in options.levels or (0, 1, 5):
        passed = []
        for system in chosen(systems.odebench(), options):
            x, began = systems.one_run(system, level / 100, options.seed), time.process_time()
            model = discovered(x, system, options)
            seconds, rates = time.process_time() - began, rates_of(model)
            passed.append(
                [bool(forecast_r2(rates, system, start) > 0.9) for start in system.starts]
            )
            report(system.name, passed[-1], seconds, model, options)
        same, other = np.sum(passed, axis=0)
        print(
            f"{level}% noise, of {len(passed)}: {same} from the same start, {other} from the other"
        )


def has_true_form(model: slic.Model, system: System, states: np.ndarray) -> bool:
    """Whether some values of the chosen terms' coefficients and constants give the true right side
    to seven digits, with at most one term too many.
    """
    used, truth = np.asarray(model.coefficients).T != 0, system.rates(states).T
    if used.sum() > 1 + sum(len(true_terms(formula)) for formula in system.formulas):
        return False

    def misfit(constants: np.ndarray) -> np.ndarray:
        terms = np.nan_to_num(model.basis.evaluate(dict(zip(model.names, states.T)), constants))
        left = lambda a, y: (y - a @ np.linalg.lstsq(a, y)[0]) / np.linalg.norm(y)
        return np.concatenate([left(terms[own].T, y) for own, y in zip(used, truth)])

    constants = np.asarray(model.fit.parameters)
    if len(constants):
        constants = least_squares(misfit, constants, x_scale="jac", xtol=1e-14, gtol=None).x
    return bool(np.linalg.norm(misfit(constants)) < 1e-7)


def forms(options: argparse.Namespace) -> None:
    right = {}
    for system in chosen([each for each in systems.odebench() if not each.is_cubic], options):
        box = systems.visited_box(system)
        (clean, x), began = systems.four_runs(system, box, options.seed), time.process_time()
        model = discovered(x, system, options)
        seconds = time.process_time() - began
        right[system.name] = has_true_form(model, system, np.concatenate(clean)[::5])
        report(system.name, right[system.name], seconds, model, options)
    print(
        f"True form in {sum(right.values())} of {len(right)}; not in",
        *(k for k in right if not right[k]),
    )


def error_further_out(rates: Rates, system: System, clean: np.ndarray) -> float:
    """The worst equation's relative error, along true runs that start half as far out again."""
    centre = system.starts.mean(axis=0)
    starts = centre + 1.5 * (clean[:, 0] - centre)
    states = np.concatenate([system.run(start, 500) for start in starts])
    states = states[np.isfinite(states).all(axis=1)]
    with np.errstate(all="ignore"):
        errors = np.linalg.norm(rates(states) - system.rates(states), axis=0)
    return np.nan_to_num(errors / np.linalg.norm(system.rates(states), axis=0), nan=np.inf).max()


def held_out(options: argparse.Namespace) -> None:
    errors = {}
    for system in chosen(systems.held_out(), options):
        (clean, x), began = (
            systems.four_runs(system, system.starts, options.seed),
            time.process_time(),
        )
        model = discovered(x, system, options)
        errors[system.name] = error_further_out(rates_of(model), system, clean)
        report(
            system.name, f"{errors[system.name]:.2%}", time.process_time() - began, model, options
        )
    missed = {name: f"{error:.1%}" for name, error in errors.items() if not error < 0.03}
    print(f"Within 3% in {len(errors) - len(missed)} of {len(errors)}; missed: {missed}")


def polynomials(options: argparse.Namespace) -> None:
    """The cubic's own benchmarks. A fit that is not screened is the cubic's, and is made once."""
    for suite in options.only or ("paper", "dysts"):
        (cases, levels, _), results = SUITES[suite], []
        for case in cases(options.levels or levels, options.draws if suite == "paper" else 1):
            given = {key: value for key, value in case.options.items() if key != "library"}
            with mock.patch.object(growth, "finalists", wraps=growth.finalists) as screen:
                model = cubic = slic.discover(case.x, case.step, **given)
            if screen.called:
                cubic = slic.discover(case.x, case.step, library=slic.Polynomial(3), **given)
            listed = bind(case.options["library"], model.basis.scope).names
            truth = [{name for name, c in zip(listed, own) if c} for own in case.truth.T]
            terms = lambda m: [
                set(np.array(m.terms)[own != 0]) for own in np.array(m.coefficients.T)
            ]
            results.append((terms(cubic) == truth, terms(model) == truth, screen.called))
            if screen.called:
                report(f"{case.name} {case.group}", results[-1], 0, model, options)
        print(
            "{}, of {}: {} exact with the cubic, {} with no library; {} screened".format(
                suite, len(results), *np.sum(results, axis=0)
            ),
            flush=True,
        )


def measured(_: argparse.Namespace) -> None:
    folder = Path(os.environ["SLIC_JAX_DATA"])
    emps, box = loadmat(folder / "emps.mat"), loadmat(folder / "silverbox.mat")
    force, train = (emps["gtau"] * emps["vir"]).ravel(), slice(40650, 105712)
    records = {
        "EMPS": (emps["qm"].ravel(), 1e-3, {"order": 2, "inputs": {"u": force}}),
        "Pendulum": (*datasets.pendulum()[:2], {"order": 2}),
        "Sloshing": (*datasets.sloshing_decay()[0][:2], {"order": 2}),
        "Lynx and hare, 1900": (*datasets.lynx_hare(1900)[:2], {}),
        "Lynx and hare, 1845": (*datasets.lynx_hare(1845)[:2], {}),
        "Silverbox": (
            box["V2"].ravel()[train],
            1 / 610.35,
            {"order": 2, "inputs": {"u": box["V1"].ravel()[train]}},
        ),
    }
    for name, (x, t, given) in records.items():
        began = time.process_time()
        model = slic.discover(x, t, **given)
        print(f"{name} ({time.process_time() - began:.0f} s)\n{model}\n", flush=True)


def _time_one(options: argparse.Namespace) -> None:
    """The first call, and the median of later ones on fresh noise."""
    (system,) = chosen(systems.odebench(), options)
    clean, _ = systems.four_runs(system, systems.visited_box(system), 0)
    seconds = []
    for draw in range(4):
        noise = np.random.default_rng(draw).standard_normal(clean.shape)
        library = slic.Polynomial(3) if options.library == "cubic" else None
        began = time.perf_counter()
        slic.discover(clean + 0.01 * clean.std(axis=(0, 1)) * noise, 10 / 499, library=library)
        seconds.append(time.perf_counter() - began)
    print(
        f"System {system.name}, {options.library}: {seconds[0]:.1f} s cold, "
        f"{np.median(seconds[1:]):.3f} s warm"
    )


def cost(options: argparse.Namespace) -> None:
    """Each in a new process with no cache: Van der Pol both ways, then grown laws of each size."""
    runs = [
        ("37", "cubic"),
        ("37", "grown"),
        *((name, "grown") for name in ("7", "28", "48", "60")),
    ]
    for name, library in runs:
        command = [sys.executable, __file__, "time", "--only", name, "--library", library]
        subprocess.run(command, env=os.environ | {"SLIC_JAX_CACHE": "off"}, check=True)


def main() -> None:
    tasks = {"odebench": odebench, "forms": forms, "held-out": held_out, "polynomials": polynomials}
    tasks |= {"measured": measured, "cost": cost, "time": _time_one}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument(
        "--library", choices=["grown", "cubic", "offered", "operon"], default="grown"
    )
    parser.add_argument("--levels", nargs="+", type=int, help="noise levels in percent")
    parser.add_argument("--only", nargs="+", help="the names of some systems, or of a suite")
    parser.add_argument("--seed", type=int, default=1, help="the method was tuned on seed 0")
    parser.add_argument("--draws", type=int, default=3, help="of the paper's ODEs")
    parser.add_argument("--seconds", type=int, default=5, help="that Operon has for an equation")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    tasks[options.task](options)


if __name__ == "__main__":
    main()
