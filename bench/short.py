"""Short records and hidden states: textbook systems, with only a polynomial library given.

python bench/short.py short|hidden [--draws N] [--first SEED] [--degree D] [NAME ...]

Seeds under 100, and the systems that are not marked "held out", were used to design the method.
"""

import argparse
import time

import numpy as np
import sympy
from scipy.integrate import solve_ivp

import slic_jax as slic

# The right sides, the start, the last time and the number of samples.
SHORT = {
    "Logistic growth": (["x - x**2/10"], [0.5], 8, 10),
    "Second-order decay": (["-x**2/2"], [2], 6, 8),
    "Newton's cooling": (["6 - 0.3*x"], [90], 12, 8),
    "A to B to C": (["-x", "x - 0.4*y"], [1, 0], 7, 12),
    "Damped spring": (["y", "-x - 0.3*y"], [1, 0], 12, 16),
    "Lotka-Volterra": (["x - x*y/2", "x*y/4 - 0.75*y"], [5, 1], 12, 20),
    "SIR": (["-1.5*x*y", "1.5*x*y - 0.4*y"], [0.98, 0.02], 12, 15),
    "Van der Pol (held out)": (["y", "y - x - x**2*y"], [0.5, 0], 10, 20),
    "Dimerisation (held out)": (["-2*x**2", "x**2 - 0.3*y"], [1, 0], 6, 14),
    "Reversible step (held out)": (["0.3*y - x", "x - 0.8*y"], [1, 0], 7, 14),
}
# The right sides, the start, the last time, a fresh start, the span of its forecast, and the
# measured states. Every record has 1,000 samples.
LORENZ = ["10*y - 10*x", "28*x - y - x*z", "x*y - 8*z/3"]
HIDDEN = {
    "Lorenz from x and z": (LORENZ, [-8, 8, 27], 15, [5, 3, 20], 1, "xz"),
    "Lotka-Volterra from its prey": (["x - x*y/2", "x*y/4 - 0.75*y"], [5, 1], 30, [2, 1], 10, "x"),
    "Rössler from x and z": (
        ["-y - z", "x + y/5", "0.2 + x*z - 5.7*z"], [1, -6, 0], 50, [5, 2, 0.1], 8, "xz",
    ),
    "FitzHugh-Nagumo from v": (
        ["x - x**3/3 - y + 0.5", "0.08*x + 0.056 - 0.064*y"], [-1, 1], 150, [2, -0.5], 50, "x",
    ),
    "Van der Pol from x (held out)": (["y", "2*y - x - 2*x**2*y"], [0.1, 0], 30, [3, 1], 10, "x"),
    "SIR from I": (["1.5*x*y - 0.4*x", "-1.5*x*y"], [0.01, 0.99], 20, [0.02, 0.7], 10, "x"),
    "Duffing from x (held out)": (["y", "x - x**3 - 0.15*y"], [2, 0], 30, [-1.5, 1], 8, "x"),
    "Brusselator from x": (["1 - 4*x + x**2*y", "3*x - x**2*y"], [1, 1], 25, [2, 2], 8, "x"),
    "Chen from x and z (held out)": (
        ["35*y - 35*x", "28*y - 7*x - x*z", "x*y - 3*z"], [-3, 2, 20], 6, [5, 4, 15], 0.4, "xz",
    ),
    "Crowded prey from its predator (held out)": (
        ["x*y/2 - x", "y - y**2/20 - x*y/2"], [0.5, 8], 30, [4, 5], 8, "x",
    ),
    "Lorenz from x": (LORENZ, [-8, 8, 27], 15, [5, 3, 20], 1, "x"),
}  # fmt: skip


def solved(sides: list[str], start: list[float], t: np.ndarray) -> np.ndarray:
    rates = sympy.lambdify(sympy.symbols("x y z")[: len(sides)], sympy.sympify(sides))
    return solve_ivp(
        lambda _, s: rates(*s), t[[0, -1]], start, "LSODA", t, rtol=1e-10, atol=1e-12
    ).y.T


def terms_of(sides: list[str]) -> list[set[str]]:
    return [set(map(str, sympy.sympify(side).as_coefficients_dict())) for side in sides]


def noisy(rng: np.random.Generator, x: np.ndarray, level: float) -> np.ndarray:
    return x + level * x.std(axis=0) * rng.standard_normal(x.shape)


def short(case: tuple, rng: np.random.Generator, library: slic.Library) -> tuple:
    """Whether the terms are exact, and whether they are that or the model names a rival."""
    sides, start, end, samples = case
    t = np.linspace(0, end, samples)
    x, began = noisy(rng, solved(sides, start, t), 0.03), time.perf_counter()
    model = slic.discover(x, t, library=library)
    seconds, terms = time.perf_counter() - began, np.array(model.terms)
    exact = [set(terms[np.asarray(c) != 0]) for c in model.coefficients.T] == terms_of(sides)
    return model, exact, exact or bool(model.alternatives), seconds


def hidden(case: tuple, rng: np.random.Generator, library: slic.Library) -> tuple:
    """Whether there is at most one term too many, and whether the forecast is good as well.

    The first 200 samples of a fresh run set the state. The error is a share of the spread.
    """
    sides, start, end, fresh, span, names = case
    t, seen = np.linspace(0, end, 1000), ["xyz".index(name) for name in names]
    x, began = noisy(rng, solved(sides, start, t)[:, seen], 0.02), time.perf_counter()
    model = slic.discover(x, t, names=list(names), hidden=len(sides) - len(seen), library=library)
    seconds, t = time.perf_counter() - began, t[: 200 + int(span / t[1])]
    truth = solved(sides, fresh, t)[:, seen]
    state = model.estimate(noisy(rng, truth, 0.02)[:200], t[:200]).states[-1]
    forecast = np.asarray(model.simulate(state, t[199:]).states)[:, : len(seen)]
    error = np.sqrt(np.mean(((forecast - truth[199:]) / truth.std(axis=0)) ** 2))
    sparse = np.count_nonzero(model.coefficients) <= sum(map(len, terms_of(sides))) + 1
    return model, sparse, sparse and error < 0.1, seconds


def main() -> None:
    suites = {
        "short": (short, SHORT, "Exact | Exact, or with a rival named"),
        "hidden": (hidden, HIDDEN, "At most one term over | And the forecast within 10%"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("names", nargs="*", help="the starts of some systems' names")
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--first", type=int, default=100)
    parser.add_argument("--degree", type=int, default=3)
    parser.add_argument("--show", action="store_true", help="print the models that miss")
    args = parser.parse_args()
    run, cases, heads = suites[args.suite]
    print(f"| System | {heads} | Seconds |\n" + "|---" * 4 + "|")
    for name, case in cases.items():
        if args.names and not name.startswith(tuple(args.names)):
            continue
        seeds, library = range(args.first, args.first + args.draws), slic.Polynomial(args.degree)
        models, *columns = zip(*(run(case, np.random.default_rng(s), library) for s in seeds))
        first, second, seconds = np.array(columns, float)
        for model, missed in zip(models, first * second == 0):
            if args.show and missed:
                print(model, end="\n\n")
        print(
            f"| {name} | {first.mean():.0%} | {second.mean():.0%} | {np.median(seconds):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
