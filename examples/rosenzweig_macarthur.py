"""A law that is not a polynomial (Figure 6 of Donovan and Su, 2022).

A cubic fit is not the truncated Taylor series, and neither is the law. The default says that the
cubic library is not adequate (once it misses by more than 0.01%), and finds the law once the
library holds a term of its form.
"""

import dataclasses

import matplotlib.pyplot as plt
import numpy as np

import slic_jax as slic
from slic_jax import systems

R, S, C, D = 2 / 3, 3 / 4, 1, 4 / 3
TAUS = np.geomspace(0.02, 0.8, 7)


def true_and_truncated(tau):
    capacity = (D + C * tau) / (S * tau * (D - C * tau)) + 1
    growth, meal = {"x": R, "x**2": -R / capacity}, f"x*y/(1 + {S * tau}*x)"
    true = systems.ODESystem(
        ("x", "y"), (growth | {meal: -S}, {"y": -C, meal: D * S}), slic.Polynomial(3), 0.05, 60
    )
    series = (
        growth | {"x*y": -S, "x**2*y": S**2 * tau},
        {"y": -C, "x*y": D * S, "x**2*y": -D * S**2 * tau},
    )
    return true, dataclasses.replace(true, equations=series)


errors = {"truncated series": [], "cubic library, STLSQ": [], "cubic library, default": []}
for tau in TAUS:
    true, truncated = true_and_truncated(tau)
    x = np.asarray(true.solve([1.0, 2.0]))
    plain = slic.discover(x, true.t, method="weak", search=slic.STLSQ(0.01))
    model = slic.discover(x, true.t, library=slic.Polynomial(3))
    paths = (
        truncated.solve(x[0]),
        plain.simulate(x[0], true.t).states,
        model.simulate(x[0], true.t).states,
    )
    for each, path in zip(errors.values(), paths):
        each.append(np.sqrt(np.mean((path - x) ** 2)))
    print(
        f"τ = {tau:.2f}: {np.count_nonzero(model.coefficients)} cubic terms, adequate: "
        f"{bool(model.adequate)}"
    )

noisy = x + 0.03 * x.std(axis=0) * np.random.default_rng(0).standard_normal(x.shape)
rational = slic.Terms("x*y/(1 + a*x)", parameters={"a": (0.1, 5.0)})
print(f"With a rational term, at 3% noise (a is truly {S * TAUS[-1]:.2f}):")
print(slic.discover(noisy, true.t, library=slic.Polynomial(2) + rational))

figure, ax = plt.subplots(layout="constrained")
for name, each in errors.items():
    ax.loglog(TAUS, each, "o-", label=name)
ax.set(xlabel="handling time τ", ylabel="distance from the true path ")
ax.minorticks_off()
ax.set_xticks(TAUS, [f"{tau:.2f}" for tau in TAUS])
ax.legend()
figure.savefig("rosenzweig_macarthur.png", dpi=120)
