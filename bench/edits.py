"""The wait of a user who starts a process, fits, and changes their mind five times.

python bench/edits.py [--rounds 5]

3,000 Lorenz samples with 5% noise. Times are wall times of a whole process, import included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

EDITS = ("cubic", "quadratic", "plus sin(x)", "new names", "half the record", "quartic")
START = """
import sys, time, numpy as np
x, names = np.load(sys.argv[1]), ["a", "b", "c"]
"""
OURS = """
import slic_jax as slic
P = slic.Polynomial
fit = lambda x, library, names=None: str(slic.discover(x, 0.01, library=library, names=names))
with_sine = P(2) + slic.Terms("sin(x)")
"""
THEIRS = """
import peer, pysindy as ps
P = ps.PolynomialLibrary
fit = lambda x, library, names=None: peer.weak(x[None], 0.01, library, names).equations()
with_sine = P(2) + ps.FourierLibrary(1, include_cos=False)  # Its weak form cannot take x alone.
"""
SESSION = """
stamps = []
for edit in (x, P(3)), (x, P(2)), (x, with_sine), (x, P(2), names), (x[:1500], P(2)), (x, P(4)):
    fit(*edit)
    stamps.append(time.time())
print(stamps)
"""


def lorenz() -> np.ndarray:
    def rates(_, s):
        return 10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]

    t = 0.01 * np.arange(3000)
    x = solve_ivp(rates, (0, t[-1]), [-8, 8, 27], t_eval=t, rtol=1e-10, atol=1e-10).y.T
    return x + 0.05 * x.std(axis=0) * np.random.default_rng(0).standard_normal(x.shape)


def session(setup: str, record: Path, cache: Path) -> np.ndarray:
    """The seconds that each fit took, the first from the start of the process, and then its end."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    began = time.time()
    output = subprocess.check_output(
        [sys.executable, "-c", START + setup + SESSION, record],
        cwd=Path(__file__).parent,
        env=environment | {"SLIC_JAX_CACHE": str(cache)},
    )
    return np.diff([began, *json.loads(output), time.time()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = []
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as folder:
            np.save(record := Path(folder) / "x.npy", lorenz())
            cache = Path(folder) / "cache"
            rounds.append([session(setup, record, cache) for setup in (THEIRS, OURS, OURS)])
    times = np.median(rounds, axis=0)
    print(f"| Seconds | {' | '.join(EDITS)} | All six, and exit |\n" + "|---" * 8 + "|")
    for name, row in zip(("PySINDy", "First process", "Later process"), times):
        print(f"| {name} | {' | '.join(f'{each:.2f}' for each in (*row[:-1], row.sum()))} |")
    theirs, first, later = times
    print(
        f"\nIn PySINDy's time: first fit {first[0] / theirs[0]:.2f}, all six "
        f"{first.sum() / theirs.sum():.2f}, all six later {later.sum() / theirs.sum():.2f}"
    )


if __name__ == "__main__":
    main()
