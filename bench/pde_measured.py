"""`discover_pde` with all its defaults, on fields as they are measured.

python bench/pde_measured.py spoilt        # Burgers with holes, and with other kinds of noise
python bench/pde_measured.py walls         # heat between two walls
python bench/pde_measured.py given         # a given diffusivity, with and without masks
python bench/pde_measured.py vorticity     # Navier–Stokes, with the velocities as inputs
python bench/pde_measured.py scratch       # a cell assay; needs scratch_assay.csv in SLIC_JAX_DATA
"""

import argparse
import dataclasses
import os
import time
from collections.abc import Callable

import numpy as np
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter

import slic_jax as slic
from slic_jax.systems import pdes

Random = np.random.Generator


def noisy(u: np.ndarray, level: float, random: Random, blur: float = 0) -> np.ndarray:
    noise = gaussian_filter(random.normal(size=u.shape), blur)
    return u + level * u.std() * noise / noise.std()


def report(
    label: str, truths: list[dict], draws: int, fit: Callable[[Random], slic.PDEModel]
) -> None:
    exact = wrong = 0
    covered = []
    for draw in range(draws):
        model = fit(np.random.default_rng(draw))
        rows = {model.terms[i]: i for i in np.flatnonzero(model.coefficients)}
        if truth := next((each for each in truths if each.keys() == rows.keys()), None):
            exact += 1
            errors = [
                (model.coefficients[i] - truth[k]) / model.standard_errors[i]
                for k, i in rows.items()
            ]
            covered += list(np.abs(errors) < 2)
        else:
            wrong += bool(model.adequate)
            print("   ", str(model).splitlines()[0])
    coverage = np.mean(covered or np.nan)
    print(
        f"{label}: exact {exact} of {draws}, wrong and adequate {wrong}, covered {coverage:.0%}",
        flush=True,
    )


def spoilt() -> None:
    start = lambda x: np.sin(x) + 0.3 + 0.2 * np.cos(2 * x)
    system = dataclasses.replace(
        pdes.burgers, start=start, box=((0, 2 * np.pi),), shape=(128, 128), duration=3
    )
    u = system.simulate()
    lost = lambda r, shape, share: np.where(r.random(shape) < share, np.nan, noisy(u, 0.05, r))
    kinds = {
        "20% missing": lambda r: lost(r, u.shape, 0.2),
        "50% missing": lambda r: lost(r, u.shape, 0.5),
        "20% dead columns": lambda r: lost(r, 128, 0.2),
        "blurred": lambda r: noisy(u, 0.05, r, blur=1.5),
        "growing": lambda r: u * r.normal(1, 0.1, u.shape),
        "counted": lambda r: r.poisson(100 * (u + 1)) / 100 - 1,
        "outliers": lambda r: (
            noisy(u, 0.05, r) + (r.random(u.shape) < 0.02) * r.normal(0, 3, u.shape)
        ),
    }
    for label, measure in kinds.items():
        fit = lambda r, measure=measure: slic.discover_pde(measure(r), system.t, system.grid)
        report(label, [dict(system.equations[0])], 100, fit)


def walls() -> None:
    t = x = np.linspace(0, 1, 128)
    decay = lambda m: np.exp(-0.05 * (m * np.pi) ** 2 * t[:, None])
    u = sum(a * decay(m) * np.sin(m * np.pi * x) for m, a in {1: 1, 2: 0.5, 3: 0.7, 5: 0.4}.items())
    for level in (0.01, 0.05, 0.2):
        fit = lambda r, level=level: slic.discover_pde(noisy(u, level, r), t, (x,))
        report(f"{level:.0%}", [{"u_xx": 0.05}], 100, fit)
        error = np.abs(fit(np.random.default_rng(0)).simulate(u[0], t).states - u).max()
        print(f"    worst error of a forecast: {error / u.max():.2%}")


def on_torus(
    n: int, t: np.ndarray, start: np.ndarray, rates: Callable
) -> tuple[np.ndarray, Callable]:
    """Solve u_t = rates(u, d), where d(u, symbol) applies a function of the wavenumbers."""
    waves = np.ix_(*[np.fft.fftfreq(n, 1 / n)] * 2)
    d = lambda u, symbol: np.fft.ifft2(symbol(*waves) * np.fft.fft2(u)).real
    side = lambda _, u: rates(u.reshape(n, n), d).ravel()
    path = solve_ivp(side, t[[0, -1]], start.ravel(), t_eval=t, rtol=1e-8, atol=1e-10)
    return path.y.T.reshape(-1, n, n), d


def laplacian(k: np.ndarray, m: np.ndarray) -> np.ndarray:
    return -(k**2) - m**2


def given() -> None:
    t, x = np.linspace(0, 6, 60), np.linspace(0, 2 * np.pi, 48, endpoint=False)
    mesh = np.meshgrid(x, x, indexing="ij")
    k = 0.02 + 0.01 * np.sin(mesh[0]) * np.cos(mesh[1])
    u, _ = on_torus(48, t, pdes.ripples(0, 4, *mesh), lambda u, d: k * d(u, laplacian))
    radius = np.hypot(mesh[0] - np.pi, mesh[1] - np.pi)
    for label, mask in (("whole", False), ("dish", radius > np.pi), ("obstacle", radius < 0.9)):
        fit = lambda r, mask=mask: slic.discover_pde(
            np.where(mask, np.nan, noisy(u, 0.01, r)), t, (x, x), inputs={"K": k}
        )
        report(label, [{"K*u_xx": 1, "K*u_yy": 1}], 20, fit)


def vorticity() -> None:
    t, x = np.linspace(0, 4, 50), np.linspace(0, 2 * np.pi, 64, endpoint=False)
    inverse = lambda k, m: 1 / np.maximum(k**2 + m**2, 1)
    flow = lambda w, d: (
        d(w, lambda k, m: 1j * m * inverse(k, m)),
        d(w, lambda k, m: -1j * k * inverse(k, m)),
    )

    def rates(w: np.ndarray, d: Callable) -> np.ndarray:
        u, v = flow(w, d)
        return (
            0.02 * d(w, laplacian) - d(u * w, lambda k, _: 1j * k) - d(v * w, lambda _, m: 1j * m)
        )

    w, d = on_torus(64, t, 2 * pdes.ripples(1, 4, *np.meshgrid(x, x, indexing="ij")), rates)

    def fit(r: Random) -> slic.PDEModel:
        inputs = {name: noisy(each, 0.2, r) for name, each in zip("uv", flow(w, d))}
        return slic.discover_pde(noisy(w, 0.2, r), t, (x, x), names="w", inputs=inputs)

    # The flow is incompressible, so these are one law.
    forms = {"(w*u)_x": -1, "(w*v)_y": -1}, {"u*w_x": -1, "v*w_y": -1}
    report("20%", [form | {"w_xx": 0.02, "w_yy": 0.02} for form in forms], 20, fit)


def scratch() -> None:
    path = os.path.join(os.environ["SLIC_JAX_DATA"], "scratch_assay.csv")
    _, t, x, u = np.loadtxt(path, delimiter=",", skiprows=1).T.reshape(4, 6, 5, 37)
    began = time.process_time()
    model = slic.discover_pde(list(u), t[0, :, 0], (x[0, 0],))
    print(model, f"\n{time.process_time() - began:.0f} s")
    errors = [model.simulate(run[0], t[0, :, 0]).states - run for run in u]
    print(f"RMSE from the first frames: {np.sqrt(np.mean(np.square(errors))):.0f} cells/mm²")


if __name__ == "__main__":
    studies = {each.__name__: each for each in (spoilt, walls, given, vorticity, scratch)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("studies", nargs="+", choices=studies)
    for name in parser.parse_args().studies:
        studies[name]()
