"""How often `discover_pde` finds exactly the right terms in noisy fields.

python bench/pde_recovery.py paper                # the paper's five PDEs at 0–40% noise
python bench/pde_recovery.py ks                   # 43 terms at 100% noise
python bench/pde_recovery.py spiral               # two fields in two dimensions
python bench/pde_recovery.py others               # used while the method was designed
python bench/pde_recovery.py unseen               # all but two never set anything
"""

import argparse
import dataclasses

import jax
import numpy as np

import slic_jax as slic
from slic_jax import metrics
from slic_jax.systems import pdes
from slic_jax.systems.pdes import PDES, PDESystem, add_field_noise, ripples

CIRCLE = (0, 2 * np.pi)

OTHERS = {
    "Allen–Cahn": pdes.allen_cahn,
    "Fisher": pdes.fisher,
    "Swift–Hohenberg": pdes.swift_hohenberg,
    "Modified KdV": pdes.modified_kdv,
    "Damped Klein–Gordon": pdes.klein_gordon,
    "FitzHugh–Nagumo": pdes.fitzhugh_nagumo,
    "Porous medium, 2-D": pdes.porous_medium,
    "Vector Burgers, 2-D": pdes.vector_burgers,
    "Advection–diffusion, 3-D": pdes.advection_diffusion,
}
UNSEEN = {
    "Kawahara": PDESystem(
        ("u",), ({"(u**2)_x": -0.5, "u_xxx": -1, "u_xxxxx": 1},),
        lambda x: ripples(11, 8, x / 8), ((0, 16 * np.pi),), (201, 256), 15,
        slic.Derivatives(slic.Polynomial(3), order=5),
    ),
    "Cahn–Hilliard": PDESystem(
        ("u",), ({"(u**3)_xx": 1, "u_xx": -1, "u_xxxx": -0.5},),
        lambda x: 0.3 * ripples(12, 12, x / 8), ((0, 16 * np.pi),), (201, 256), 20,
    ),
    "Complex Ginzburg–Landau": PDESystem(
        ("u", "v"),
        (
            {"u": 1, "u_xx": 1, "v_xx": -2, "u**3": -1, "u*v**2": -1, "u**2*v": -1, "v**3": -1},
            {"v": 1, "v_xx": 1, "u_xx": 2, "u**2*v": -1, "v**3": -1, "u**3": 1, "u*v**2": 1},
        ),
        lambda x: [0.5 * ripples(13, 8, x / 10), 0.5 * ripples(14, 8, x / 10)],
        ((0, 20 * np.pi),), (301, 256), 30,
    ),
    "Brusselator": PDESystem(
        ("u", "v"),
        ({"1": 1, "u": -4, "u**2*v": 1, "u_xx": 0.02}, {"u": 3, "u**2*v": -1, "v_xx": 0.04}),
        lambda x: [1.2 * np.exp(0.3 * ripples(15, 4, x)), 2.5 + 0.5 * ripples(16, 4, x)],
        (CIRCLE,), (301, 256), 15,
    ),
    "Damped beam": PDESystem(
        ("u",), ({"u_xxxx": -0.05, "u_xx": 0.5, "u_t": -0.3},),
        lambda x: ripples(17, 6, x), (CIRCLE,), (201, 128), 6, order=2,
    ),
    "Anisotropic waves, 2-D": PDESystem(
        ("u",), ({"u_xx": 1, "u_xy": 0.6, "u_yy": 0.5, "u**3": -0.5},),
        lambda x, y: ripples(18, 3, x, y), (CIRCLE, CIRCLE), (81, 64, 56), 5,
        slic.Derivatives(slic.Polynomial(3), order=2), order=2,
    ),
}  # fmt: skip
LARGE_LIBRARY = slic.Derivatives(slic.Polynomial(6), order=6)
SUITES = {
    "paper": (PDES, (0, 0.05, 0.1, 0.2, 0.3, 0.4)),
    "ks": ({"KS": dataclasses.replace(pdes.kuramoto_sivashinsky, library=LARGE_LIBRARY)}, (1,)),
    "spiral": ({"Reaction–diffusion": pdes.reaction_diffusion}, (0.2,)),
    "others": (OTHERS, (0, 0.1, 0.2, 0.4)),
    "unseen": (UNSEEN, (0, 0.1, 0.2, 0.4)),
}
COLUMNS = ("exact", "accuracy", "FPR", "SMAE", "worst", "adequate", "covered")


def measure(system: PDESystem, data: tuple, level: float, draws: int, **options) -> list[float]:
    """The `COLUMNS`, over draws of the noise.

    Worst is the largest relative error of a true coefficient, in the median draw. Covered is the
    share of true coefficients within two standard errors of their estimates.
    """
    u, t, grid = data
    truth, models = system.coefficients, []
    for draw in range(draws if level else 1):
        noisy = add_field_noise(jax.random.key(draw), u, level, len(grid))
        models.append(slic.discover_pde(noisy, t, grid, **system.options, **options))
    found = np.array([model.coefficients for model in models])
    errors = np.abs(found - truth)[:, truth != 0]
    spreads = np.array([model.standard_errors for model in models])[:, truth != 0]
    scores = (metrics.exact_recovery, metrics.accuracy, metrics.false_positive_rate, metrics.smae)
    return [
        *(float(np.mean(score(found, truth))) for score in scores),
        np.median(np.max(errors / np.abs(truth[truth != 0]), axis=1)),
        np.mean([model.adequate for model in models]),
        np.mean(errors <= 2 * spreads) if level else np.nan,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--noise", type=float, nargs="+", help="shares of the standard deviation")
    parser.add_argument("--only", nargs="+", help="the starts of some systems' names")
    parser.add_argument("--method", default="auto")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    systems, levels = SUITES[args.suite]
    print(f"{'':26}{'method':12}{'noise':>6}" + "".join(f"{name:>10}" for name in COLUMNS))
    for name, system in systems.items():
        if args.only and not name.startswith(tuple(args.only)):
            continue
        data = system.data()
        for level in args.noise or levels:
            row = measure(system, data, level, args.draws, method=args.method)
            label = f"{name:26}{args.method:12}{level:6.0%}"
            print(label + "".join(f"{value:10.3g}" for value in row), flush=True)


if __name__ == "__main__":
    main()
