"""Two records of Hudson's Bay Company pelts: one follows Lotka–Volterra, and one does not."""

import matplotlib.pyplot as plt
import numpy as np

import slic_jax as slic
from slic_jax import datasets, plot

library = slic.Polynomial(2)
figure, axes = plt.subplots(2, figsize=(8, 6), layout="constrained")
for start, ax in zip((1900, 1845), axes):
    x, years, names = datasets.lynx_hare(start)
    hare, lynx = x.T
    theta = np.column_stack([hare**0, hare, lynx, hare**2, hare * lynx, lynx**2])
    model = slic.discover(x, years, names=names, library=library)
    plain = slic.sparse_regression(
        theta, np.gradient(x, axis=0), search=slic.STLSQ(0.1), terms=model.terms
    )
    print(f"From {start}, differences and STLSQ at 0.1 (y0 is hare_t, y1 is lynx_t):")
    print(*str(plain).splitlines()[:2], "The default:", model, "", sep="\n")
    plot.forecast(model, x, years, x0=x[0], ax=ax).set_title(f"Adequate: {bool(model.adequate)}")
figure.savefig("lynx_hare.png", dpi=120)
