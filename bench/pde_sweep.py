"""How often `discover_pde` is confidently wrong on fields as they are measured.

python bench/pde_sweep.py --frames 16 64 128   # about 570 records, in two minutes
python bench/pde_sweep.py --frames 5           # the other 30, by simulation, which is far slower
python bench/pde_sweep.py --seed 1             # 600 others

Each record crosses an equation with boundaries, holes, noise and a number of frames. SciPy solves
it on a finer grid, so the truth owes nothing to the library's own solver.

A fit is confidently wrong if it is adequate and yet holds a false term, lacks a true one that is
clearly supported, or has a coefficient five standard errors from the truth, unless its notes or its
alternatives name that doubt. A term is clearly supported if it stands five standard errors from
zero when the true terms are given.
"""

import argparse
import collections
import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter

import slic_jax as slic

CELLS, FINER = 128, 3
# The terms and the duration.
EQUATIONS = {
    "heat": ({"u_xx": 0.3}, 2),
    "Burgers": ({"(u**2)_x": -0.5, "u_xx": 0.1}, 2),
    "advection": ({"u_x": -0.5, "u_xx": 0.15}, 2),
    "Fisher": ({"u": 1, "u**2": -1, "u_xx": 0.1}, 3),
    "Allen–Cahn": ({"u": 1, "u**3": -1, "u_xx": 0.05}, 3),
}
FACTORS = {
    "equation": list(EQUATIONS),
    "boundary": ["periodic", "fixed", "no flux"],
    "holes": ["none", "none", "20%", "50%", "dead columns", "mask"],
    "noise": ["white", "white", "blurred", "growing", "counted", "outliers"],
    "level": [0.01, 0.03, 0.1],
    "frames": [128] * 7 + [64] * 6 + [16] * 6 + [5],
}


class Record(NamedTuple):
    equation: str
    boundary: str
    holes: str
    noise: str
    level: float
    frames: int


@functools.cache
def solution(equation: str, boundary: str) -> tuple[np.ndarray, object, np.ndarray]:
    """The cells' centres, u as a function of time, and the fine cells at those centres."""
    terms, duration = EQUATIONS[equation]
    n = CELLS * FINER
    step = 2 * np.pi / n
    x = step * (np.arange(n) + 0.5)
    waves = {1: 1, 2: 0.5, 3: 0.7, 5: 0.4, 8: 0.3}
    wave = {
        "periodic": lambda m: np.sin((m + 1) // 2 * x + m),
        "fixed": lambda m: np.sin(m * x / 2),
        "no flux": lambda m: np.cos(m * x / 2),
    }[boundary]
    start = sum(size * wave(m) for m, size in waves.items())
    start = (start / np.abs(start).max()) ** 2 * 1.4 if equation == "Fisher" else 0.6 * start

    def rates(_: float, u: np.ndarray) -> np.ndarray:
        v = np.pad(u, 2, "wrap" if boundary == "periodic" else "symmetric")
        v[[0, 1, -2, -1]] *= -1 if boundary == "fixed" else 1
        slope = lambda f: np.convolve(f, [-1, 8, 0, -8, 1], "valid") / (12 * step)
        bend = np.convolve(v, [-1, 16, -30, 16, -1], "valid") / (12 * step**2)
        values = {"u": u, "u**2": u**2, "u**3": u**3, "u_x": slope(v), "u_xx": bend}
        return sum(c * (values | {"(u**2)_x": slope(v**2)})[term] for term, c in terms.items())

    offsets = [0, 1, -1, 2, -2, n - 1, 1 - n, n - 2, 2 - n]
    band = sum(sparse.eye_array(n, k=k) for k in offsets)
    options = {"rtol": 1e-8, "atol": 1e-10, "dense_output": True, "jac_sparsity": band}
    path = solve_ivp(rates, (0, duration), start, "BDF", **options).sol
    cells = np.arange(FINER // 2, n, FINER)
    return x[cells], path, cells


def measured(record: Record, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, tuple]:
    x, path, cells = solution(record.equation, record.boundary)
    t = np.linspace(0, EQUATIONS[record.equation][1], record.frames)
    u = path(t)[cells].T  # pyright: ignore
    size, noise = record.level * u.std(), random.normal(size=u.shape)
    amount = u - u.min()
    if record.noise == "blurred":
        noise = gaussian_filter(noise, (0, 1.5) if record.frames < 64 else 1.5)
        noise /= noise.std()
    elif record.noise == "growing":
        noise *= np.abs(u) / np.sqrt(np.mean(u**2))
    elif record.noise == "counted":
        quantum = size**2 / amount.mean()
        noise = (quantum * random.poisson(amount / quantum) - amount) / size
    elif record.noise == "outliers":
        noise += (random.random(u.shape) < 0.01) * random.normal(0, 30, u.shape)
    missing = np.zeros(u.shape, bool)
    if record.holes.endswith("%"):
        missing = random.random(u.shape) < int(record.holes[:-1]) / 100
    elif record.holes == "dead columns":
        missing[:, random.choice(CELLS, CELLS // 10, replace=False)] = True
    elif record.holes == "mask":
        missing[:, 80:92] = True
    return np.where(missing, np.nan, u + size * noise), t, (x,)


def verdict(record: Record, random: np.random.Generator) -> tuple[str, slic.PDEModel | None]:
    data, truth = measured(record, random), EQUATIONS[record.equation][0]
    try:
        model = slic.discover_pde(*data)
    except ValueError:
        return "refused", None
    by_term = lambda model, values: dict(zip(model.terms, np.asarray(values)[:, 0]))
    found, errors = by_term(model, model.coefficients), by_term(model, model.standard_errors)
    chosen = {term for term, value in found.items() if value}
    if not model.adequate:
        return "exact, not adequate" if chosen == truth.keys() else "not adequate", model
    if chosen == truth.keys():
        close = all(abs(found[term] - truth[term]) < 5 * errors[term] for term in truth)
        return "exact" if close else "confidently wrong", model
    doubted = {term for each in model.alternatives for term in (each.added, each.dropped)}
    tied = [note for note in model.notes if "twins" in note or "dependent" in note]
    doubted |= {word for note in tied for word in note.replace(",", "").split()}
    false, lacking = chosen - truth.keys() - doubted, truth.keys() - chosen - doubted
    if lacking and not false:
        others = set(model.terms) - truth.keys()
        told = slic.discover_pde(*data, require=list(truth), forbid=others)
        errors = by_term(told, told.standard_errors)
        if all(abs(truth[term]) < 5 * errors[term] for term in lacking):
            return "a faint term lost", model
    return "confidently wrong" if false or lacking else "doubt named", model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--records", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, nargs="+", help="run only records of these lengths")
    args = parser.parse_args()
    verdicts, readings = collections.Counter(), collections.Counter()
    for index in range(args.records):
        random = np.random.default_rng([args.seed, index])
        record = Record(*(each[random.integers(len(each))] for each in FACTORS.values()))
        if args.frames and record.frames not in args.frames:
            continue
        outcome, model = verdict(record, random)
        verdicts[outcome] += 1
        if model is not None and record.holes != "mask":
            kinds = set(model.boundary["u"]["x"]) - {record.boundary}  # pyright: ignore
            readings["right" if not kinds else "open" if "open" in kinds else "wrong"] += 1
        if outcome != "exact":
            law = "" if model is None else str(model).splitlines()[0]
            print(index, outcome, tuple(record), law, flush=True)
    for title, counts in (("Fits", verdicts), ("Boundaries", readings)):
        print(f"{title}, of {counts.total()}:", *(f"{k} {n};" for k, n in counts.most_common()))


if __name__ == "__main__":
    main()
