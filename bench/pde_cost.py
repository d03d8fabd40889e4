"""What `discover_pde` costs.

python bench/pde_cost.py speed                # KS beside PySINDy's weak form
python bench/pde_cost.py memory               # Sine-Gordon on 205 × 403 × 129 points
python bench/pde_cost.py memory --degree 34 --order 6   # the same with 956 terms
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np

import slic_jax as slic
from slic_jax.systems import pdes


def seconds(call: Callable) -> tuple[float, float]:
    """On the clock and on the processor, which other work on the machine does not inflate."""
    wall, processor = time.perf_counter(), time.process_time()
    jax.block_until_ready(call())
    return time.perf_counter() - wall, time.process_time() - processor


def speed() -> None:
    import pysindy

    u, t, grid = pdes.kuramoto_sivashinsky.data()
    u = u + 0.1 * u.std() * np.random.default_rng(0).normal(size=u.shape)

    def rival() -> np.ndarray:
        library = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(3, include_bias=False),
            derivative_order=4,
            spatiotemporal_grid=np.stack(np.meshgrid(grid[0], t, indexing="ij"), axis=-1),
            include_bias=True,
            K=500,
        )
        model = pysindy.SINDy(feature_library=library, optimizer=pysindy.STLSQ(threshold=0.1))
        return model.fit(u.T[..., None], t=t[1] - t[0]).coefficients()

    calls = {"PySINDy": rival} | {
        method: lambda method=method: slic.discover_pde(u, t, grid, method=method)
        for method in ("auto", "weak", "paper")
    }
    warm = {}
    for name, call in calls.items():
        first = seconds(call)[1]
        wall, warm[name] = map(statistics.median, zip(*(seconds(call) for _ in range(9))))
        print(
            f"{name:8} processor: first {first:.1f} s, warm {1e3 * warm[name]:.1f} ms, "
            f"{warm['PySINDy'] / warm[name]:.0f}× PySINDy's speed; clock: warm {1e3 * wall:.1f} ms"
        )


def memory(degree: int, order: int) -> None:
    system = pdes.sine_gordon
    u = np.ascontiguousarray(system.simulate())
    u += np.random.default_rng(0).normal(0, 0.1 * u.std(), u.shape)
    library = slic.Derivatives(slic.Polynomial(degree), order) + slic.Fourier(1)
    call = lambda: slic.discover_pde(u, system.t, system.grid, library=library, order=2)
    model = call()
    print(model)
    print(f"{len(model.terms)} terms, warm call {seconds(call)[1]:.1f} s on the processor")
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"Input {u.nbytes / 1e9:.3f} GB; peak of the whole process {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("speed", "memory"))
    parser.add_argument("--degree", type=int, default=2)
    parser.add_argument("--order", type=int, default=2)
    args = parser.parse_args()
    speed() if args.what == "speed" else memory(args.degree, args.order)
