"""Find the equations behind measured data, with nothing to tune."""

from ._model.model import Model
from ._numerics.criteria import Candidate
from ._numerics.search import BestSubset
from ._numerics.smoothing import differentiate, estimate_noise, smooth
from ._numerics.thresholding import STLSQ, Lasso, ThresholdSweep
from ._sparse_regression import sparse_regression
from ._terms.library import Fourier, Function, Library, Polynomial, Terms
from ._ode.discover import discover
