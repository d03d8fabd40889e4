"""PySINDy 2.1 as the benchmarks run it."""

import warnings

import numpy as np
import pysindy as ps

warnings.filterwarnings("ignore", module="pysindy")
THRESHOLD = 0.1


def weak(runs: np.ndarray, step: float, functions=None, names=None) -> ps.SINDy:
    """The weak form: 200 windows, each a thirtieth of the span on either side."""
    t = step * np.arange(runs.shape[1])
    library = ps.WeakPDELibrary(
        function_library=functions or ps.PolynomialLibrary(3),
        spatiotemporal_grid=t,
        K=200,
        H_xt=t[-1] / 30,
    )
    return ps.SINDy(feature_library=library, optimizer=ps.STLSQ(THRESHOLD)).fit(
        list(runs), t=[t] * len(runs), feature_names=names
    )


def smoothed_differences(runs: np.ndarray, step: float) -> ps.SINDy:
    """Its fastest path."""
    model = ps.SINDy(
        feature_library=ps.PolynomialLibrary(3),
        optimizer=ps.STLSQ(THRESHOLD),
        differentiation_method=ps.SmoothedFiniteDifference(),
    )
    return model.fit(list(runs), t=step)


def stlsq(theta: np.ndarray, y: np.ndarray) -> ps.STLSQ:
    return ps.STLSQ(THRESHOLD).fit(theta, y)


def coefficients(runs: np.ndarray, step: float, options: dict) -> np.ndarray:
    """The weak form's coefficients, laid out like ours.

    It has no second-order form, so it is given velocities from its own smoothed differences, and
    only the equation of the velocity is judged.
    """
    library, order = options["library"], options.get("order", 1)
    if order == 2:
        slope = ps.SmoothedFiniteDifference()
        runs = np.stack([np.hstack([run, slope(run, step)]) for run in runs])
    if hasattr(library, "degree"):
        functions = ps.PolynomialLibrary(library.degree, include_bias=library.constant)
    else:
        functions = ps.GeneralizedLibrary(
            [ps.PolynomialLibrary(0), ps.FourierLibrary(5)], inputs_per_library=[[0], [0]]
        )
    np.random.seed(0)  # It places its windows with NumPy's global generator.
    return weak(runs, step, functions).coefficients().T[:, order - 1 :]
