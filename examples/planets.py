"""Two planets, Earth and Mars, and Tycho's notes (Figures 7, 10 and 11 of Donovan and Su).

The orbits have sparse laws, and the angle under which one planet sees the other has none. The
orbital elements are rounded and the phases arbitrary: this is not an ephemeris.
"""

import matplotlib.pyplot as plt
import numpy as np

import slic_jax as slic
from slic_jax import datasets, systems

NAMES = ("rA", "rhoA", "thetaA", "rB", "rhoB", "thetaB", "angle")
POWERS = slic.Terms(*(f"1/r{planet}**{power}" for planet in "AB" for power in (1, 2, 3)))
LIBRARY = slic.Polynomial(1, of=["rA", "rhoA", "rB", "rhoB", "angle"]) + POWERS
AU, YEAR = 1.495978707e11, 3.15576e7


def orbit(gravity, axis, eccentricity, step):
    """r, dr/dt and θ from perihelion, for 1,500 steps."""
    momentum = np.sqrt(gravity * axis * (1 - eccentricity**2))
    laws = ({"rho": 1}, {"1/r**2": -gravity, "1/r**3": momentum**2}, {"1/r**2": momentum})
    system = systems.ODESystem(("r", "rho", "theta"), laws, slic.Polynomial(0), step, 1500 * step)
    return np.asarray(system.solve([axis * (1 - eccentricity), 0, 0]), float)


def position(path, node=0.0):
    return path[:, 0] * np.exp(1j * (path[:, 2] + node))


def show(title, x, step, **options):
    model = slic.discover(x, step, names=NAMES, library=LIBRARY, **options)
    verdicts = model.adequate_equations
    print(f"\n{title}")
    for line, adequate in zip(str(model).splitlines(), verdicts.values()):
        print(line[:90] + " …" * (len(line) > 90) + "   [not adequate]" * (not adequate))


a, b = orbit(1, 1.2, 0.4, 0.04), orbit(2, 3.0, 0.3, 0.04)
viewing_angle = np.abs(np.angle((position(b) - position(a)) / -position(a)))
show("Two planets", np.column_stack([a, b, viewing_angle]), 0.04)

earth, mars = orbit(4 * np.pi**2, 1, 0.0167, 0.012), orbit(4 * np.pi**2, 1.524, 0.0934, 0.012)
seen = position(mars, np.radians(336)) - position(earth, np.radians(103))
declination = np.arcsin(np.sin(np.radians(23.44)) * seen.imag / np.abs(seen))
x = np.column_stack([earth, mars, declination])
si_units = x * [AU, AU / YEAR, 1, AU, AU / YEAR, 1, 1]
show("Earth and Mars in AU and years", x, 0.012)
show("The same in metres and seconds", si_units, 0.012 * YEAR)
show(
    "In metres and seconds with STLSQ at 0.1",
    si_units,
    0.012 * YEAR,
    method="weak",
    search=slic.STLSQ(0.1),
)

tycho = datasets.tycho_mars()
found = slic.discover(tycho.x, tycho.t, order=2, names=["d"], library=slic.Polynomial(3))
print("\nTycho's observations", found, sep="\n")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 5), layout="constrained")
top.plot(0.012 * np.arange(len(x)), np.degrees(declination))
top.set(xlabel="years", ylabel="simulated declination (°)")
bottom.plot(tycho.t / 365.25, tycho.x, ".")
bottom.set(xlabel="year", ylabel="Tycho's declination (°)")
figure.savefig("planets.png", dpi=120)
