"""Find the equations behind measured data, with nothing to tune.

`slic_jax.systems`, `.datasets`, `.metrics` and `.plot` are imported separately.
"""

from ._aggregation.discover import discover_kernel, regress_kernel
from ._aggregation.model import KernelModel
from ._aggregation.solver import smoluchowski
from ._batch.discover import Ensemble, discover_batch, discover_ensemble
from ._batch.result import Batch
from ._loading import load
from ._model.model import Model
from ._noise.variance import estimate_noise
from ._numerics.smoothing import differentiate, smooth
from ._ode.discover import discover, weak_form
from ._ode.model import ODEModel
from ._pde.discover import discover_pde
from ._pde.model import PDEModel
from ._pointwise.discover import discover_function, discover_map
from ._pointwise.model import FunctionModel, MapModel
from ._select.criteria import Candidate
from ._select.search import BestSubset
from ._select.thresholding import STLSQ, Lasso, ThresholdSweep
from ._sparse_regression import sparse_regression
from ._terms.derivatives import Derivatives
from ._terms.library import Fourier, Function, Library, Polynomial, Terms

__all__ = [
    "Batch",
    "BestSubset",
    "Candidate",
    "Derivatives",
    "Ensemble",
    "Fourier",
    "Function",
    "FunctionModel",
    "KernelModel",
    "Lasso",
    "Library",
    "MapModel",
    "Model",
    "ODEModel",
    "PDEModel",
    "Polynomial",
    "STLSQ",
    "Terms",
    "ThresholdSweep",
    "differentiate",
    "discover",
    "discover_batch",
    "discover_ensemble",
    "discover_function",
    "discover_kernel",
    "discover_map",
    "discover_pde",
    "estimate_noise",
    "load",
    "regress_kernel",
    "smoluchowski",
    "smooth",
    "sparse_regression",
    "weak_form",
]
