"""How often the default is confidently wrong, on random systems recorded in many ways.

python bench/sweep.py [--records 1000] [--first 3000] [--states 1 2] [--verbose]

A fit is confidently wrong if it is adequate, no note points at its fault, and it holds a false
term, lacks one that a fit to the true terms puts five standard errors from zero, or is off by five
standard errors. Seeds under 3,000 were used while the method was designed.
"""

import argparse
import collections
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter
from tqdm import tqdm

import slic_jax as slic

jax.config.update("jax_enable_x64", True)
FACTORS = {
    "samples": (60, 600, 2000),
    "per radian": (2, 5, 15),
    "times": ("even", "even", "random", "bursts"),
    "noise": (0.0, 0.01, 0.03, 0.1),
    "kind": ("white", "white", "proportional", "coloured", "outliers", "holes", "clipped"),
    "input": ("none", "none", "held", "smooth"),
    "offset": (0, 0, 0, 5),
}
PARTS = 48
REPAIRS = ("Missing cells", "Spikes", "Samples dropped", "Cells clipped", "Long gaps")


class Trial(NamedTuple):
    factors: dict
    x: np.ndarray
    t: np.ndarray
    inputs: dict
    truth: np.ndarray


def monomials(variables: np.ndarray) -> np.ndarray:
    """In the order of Polynomial(3), for variables on the last axis."""
    count = range(variables.shape[-1])
    powers = (itertools.combinations_with_replacement(count, degree) for degree in range(4))
    return np.stack([variables[..., list(p)].prod(-1) for p in itertools.chain(*powers)], -1)


def random_law(rng: np.random.Generator, states: int, driven: bool) -> np.ndarray:
    """Two or three terms of order one in each equation, the lower degrees more often."""
    degrees = np.log2(monomials(np.full(states + driven, 2.0)))
    odds = np.array([0.5, 4, 1, 0.3])[degrees.astype(int)]
    law = np.zeros((len(degrees), states))
    for column in law.T:
        chosen = rng.choice(len(odds), rng.integers(2, 4), replace=False, p=odds / odds.sum())
        column[chosen] = rng.choice([-1, 1], len(chosen)) * rng.uniform(0.3, 1.5, len(chosen))
    if driven:
        law[states + 1, 0] = 1.0
    return law


@jax.jit
def integrate(law: jax.Array, start: jax.Array, steps: jax.Array, u: jax.Array) -> jax.Array:
    """Classical Runge–Kutta. `u` holds the inputs at each half of each of a step's parts."""
    powers = np.log2([monomials(1 + row) for row in np.eye(len(start) + u.shape[-1])]).astype(int)

    def rates(y, u):
        v = jnp.append(y, u)
        return jnp.stack([v**0, v, v**2, v**3])[powers, np.arange(len(v))[:, None]].prod(0) @ law

    def step(y, given):
        h, u = given[0] / PARTS, given[1]

        def part(i, y):
            a = rates(y, u[2 * i])
            b = rates(y + h / 2 * a, u[2 * i + 1])
            c = rates(y + h / 2 * b, u[2 * i + 1])
            return y + h / 6 * (a + 2 * b + 2 * c + rates(y + h * c, u[2 * i + 2]))

        return jax.lax.fori_loop(0, PARTS, part, y), y

    return jax.lax.scan(step, start, (steps, u))[1]


def simulate(rng: np.random.Generator, states: int, f: dict) -> tuple | None:
    """Three runs of a random law, or None if they blow up, stand still or outrun their sampling."""
    driven, length = f["input"] != "none", f["samples"] // 3
    law = random_law(rng, states, driven)
    steps = {
        "even": np.ones(length),
        "random": rng.uniform(0.2, 1.8, length),
        "bursts": np.resize([0.03, 0.03, 0.03, 3.91], length),
    }[f["times"]] / f["per radian"]
    t, runs, signals = np.cumsum(steps) - steps, [], []
    within = t[:, None] + steps[:, None] * np.linspace(0, 1, 2 * PARTS + 1)
    for _ in range(3):
        if f["input"] == "held":
            u = np.repeat(rng.uniform(-1, 1, length), 5)[:length, None] + 0 * within
        else:
            u = sum(np.sin(w * within + rng.uniform(0, 7)) for w in rng.uniform(0.2, 1.2, 3)) / 2
        start = rng.uniform(-1.5, 1.5, states)
        runs.append(np.asarray(integrate(law, start, steps, u[..., None][..., : int(driven)])))
        signals.append(u[:, 0])
        if not np.abs(runs[-1]).max() < 5:
            return None
    x = np.array(runs)
    resolved = (np.abs(np.diff(x, axis=1)).max(axis=(0, 1)) < 3 * x.std(axis=(0, 1))).all()
    return (law, x, t, signals) if resolved and x.std(axis=1).mean(0).min() > 0.1 else None


def measured(rng: np.random.Generator, x: np.ndarray, f: dict) -> np.ndarray:
    spread, noise, kind = x.std(axis=(0, 1)), rng.standard_normal(x.shape), f["kind"]
    if kind == "proportional":
        noise *= x / np.sqrt(np.mean(x**2, axis=(0, 1)))
    if kind == "coloured":
        noise = lfilter([0.6], [1, -0.8], noise, axis=1)
    x = x + f["noise"] * spread * noise
    if kind == "outliers":
        x += 5 * spread * rng.choice([-1, 0, 1], x.shape, p=[0.005, 0.99, 0.005])
    if kind == "holes":
        x[rng.random(x.shape) < 0.15] = np.nan
    return np.minimum(x, np.quantile(x, 0.9, axis=(0, 1))) if kind == "clipped" else x


def trial(seed: int, sizes: list[int]) -> Trial:
    rng = np.random.default_rng(seed)
    states = sizes[rng.integers(len(sizes))]
    factors = {name: levels[rng.integers(len(levels))] for name, levels in FACTORS.items()}
    while (found := simulate(rng, states, factors)) is None:
        pass
    law, x, t, signals = found
    # The first state is read from another zero, which multiplies out into more terms.
    driven = factors["input"] != "none"
    shift = factors["offset"] * x[..., 0].std() * np.eye(states + driven)[0]
    points = rng.standard_normal((200, states + driven))
    truth = np.linalg.lstsq(monomials(points), monomials(points - shift) @ law)[0]
    x = measured(rng, x + shift[:states], factors)
    inputs = {"u": signals} if driven else {}
    return Trial(factors | {"states": states}, x, t, inputs, truth * (np.abs(truth) > 1e-9))


def outcome(trial: Trial) -> tuple[str, slic.ODEModel]:
    given = {"inputs": trial.inputs, "library": slic.Polynomial(3)}
    fit = lambda **options: slic.discover(list(trial.x), trial.t, **given | options)
    model, true = fit(), trial.truth != 0
    found, terms = np.asarray(model.coefficients), np.array(model.terms)
    faults = (found != 0) & (np.abs(found - trial.truth) > 5 * np.asarray(model.standard_errors))
    faults |= (found != 0) & ~true
    if (lacking := true & (found == 0)).any():
        named = lambda flags: {e: terms[f].tolist() for e, f in zip(model.equations, flags.T)}
        oracle = fit(require=named(true), forbid=named(~true))
        faults |= lacking & np.asarray(abs(oracle.coefficients) > 5 * oracle.standard_errors)
    warnings = [note for note in model.notes if not note.startswith(REPAIRS)]
    if not faults.any():
        return "right, warned" if warnings else "right, quiet", model
    if not model.adequate:
        return "wrong, not adequate", model
    # A note is true if it names a faulty equation, or ties a faulty term to others.
    words = [set(note.replace(",", " ").replace(":", " ").split()) for note in warnings]
    ties = set().union(*(each for each in words if each & {"twins", "dependent"}))
    told = lambda equation, own: any(equation in each for each in words) or ties & set(terms[own])
    crowded = any(note.startswith("Too few rows") for note in warnings)
    frank = crowded or all(told(e, own) for e, own in zip(model.equations, faults.T) if own.any())
    return "wrong, with a true note" if frank else "confidently wrong", model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1000)
    parser.add_argument("--first", type=int, default=3000)
    parser.add_argument("--states", type=int, nargs="+", default=[1, 2])
    parser.add_argument(
        "--verbose", action="store_true", help="print the fits that count against it"
    )
    args, counts, by_level = parser.parse_args(), collections.Counter(), collections.Counter()
    for seed in tqdm(range(args.first, args.first + args.records), disable=None):
        own = trial(seed, args.states)
        verdict, model = outcome(own)
        counts[verdict] += 1
        by_level.update(own.factors.items() if verdict == "confidently wrong" else ())
        if args.verbose:
            print(seed, verdict, *own.factors.values(), flush=True)
        if args.verbose and verdict in ("confidently wrong", "right, warned"):
            true = [
                {t: round(float(c), 3) for t, c in zip(model.terms, e) if c} for e in own.truth.T
            ]
            print(model, "\nTruth:", true, flush=True)
    right = counts["right, quiet"] + counts["right, warned"]
    print(dict(counts), "\nConfidently wrong, by factor:", dict(sorted(by_level.items(), key=str)))
    print(
        f"Confidently wrong: {counts['confidently wrong'] / args.records:.1%}. "
        f"Right fits with no warning: {counts['right, quiet'] / right:.1%}."
    )


if __name__ == "__main__":
    main()
