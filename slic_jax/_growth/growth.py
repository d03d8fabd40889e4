"""When to grow the cubic, and whether to keep what has grown."""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._model.model import Model
from .._runtime.precision import is_traced, precision_for
from .._select.criteria import Criterion
from .._select.parameters import Estimates
from .._select.prior import Prior
from .._terms.basis import Basis
from .._terms.expression import symbols
from .._terms.library import Library, Polynomial
from .doubt import in_doubt
from .laws import Law
from .offer import Offer, offer_of, rival_notes
from .screen import AbstractScreen, cubic_law, finalists

Kind = TypeVar("Kind", bound=Model)

CUBIC = Polynomial(3)
# Beyond the first the screen takes minutes, and under the second any form can be made to fit.
_MOST_VARIABLES, _FEWEST_ROWS = 8, 12
_ALLOWED = contextvars.ContextVar("growth", default=True)


def without_growth(function: Callable[..., Kind]) -> Callable[..., Kind]:
    """`function`, with the cubic as its default library. The models of a batch must share terms."""

    def call(*args: Any, **kwargs: Any) -> Kind:
        token = _ALLOWED.set(False)
        try:
            return function(*args, **kwargs)
        finally:
            _ALLOWED.reset(token)

    return call


def _is_noise_driven(model: Any) -> bool:
    return bool(np.asarray(model.noise.process).any())


def _is_better(grown: Model, cubic: Model) -> bool:
    """The full fit has weighed the terms. Where neither law is adequate, SLIC must agree."""
    if np.all(grown.fit.adequate) or np.all(cubic.fit.adequate):
        return bool(np.all(grown.fit.adequate))

    def score(model: Model) -> float:
        sizes = 1 + np.count_nonzero(model.coefficients, axis=0)
        return np.log(np.asarray(model.fit.unexplained, float) ** 2 * sizes).sum()

    return score(grown) < score(cubic)


class Grower(NamedTuple, Generic[Kind]):
    """What a verb supplies for its library to be grown."""

    bind: Callable[[Library], tuple[Basis, Prior]]
    fit: Callable[[Basis, Prior], Kind]
    screen: Callable[[Sequence[Law]], AbstractScreen | None]
    """Makes the rows, given the cubic's laws."""
    criterion: Criterion
    refines_constants: bool = True
    """Whether the full fit moves constants from where they are put, or has to search for them."""
    degrees: Sequence[str] = ()
    """The variables that are angles in degrees."""

    def _with_offer(self, offer: Offer, cubic: Kind) -> Kind:
        """Each equation may use the cubic and its own grown terms."""
        basis, prior = self.bind(CUBIC + offer.library())
        own = [[t in cubic.basis.terms or t in terms for t in basis.terms] for terms in offer.terms]
        prior = prior._replace(allowed=np.asarray(prior.allowed) & own)
        if basis.parameters and self.refines_constants:
            names = (parameter.name for parameter in cubic.basis.parameters)
            placed = dict(zip(names, zip(cubic.fit.parameters, cubic.fit.parameter_errors)))
            placed |= {name: constant[1:] for name, constant in offer.constants.items()}
            estimates = np.array([placed[parameter.name] for parameter in basis.parameters], float)
            prior = prior._replace(estimates=Estimates(*estimates.T))
        return self.fit(basis, prior)

    def _fitted(self, offer: Offer, cubic: Kind) -> Kind | None:
        """The full fit, which is made again if it leaves a constant unused."""
        while any(offer.terms):
            try:
                model = self._with_offer(offer, cubic)
            except ValueError:  # A term has no value somewhere that the screen did not look.
                return None
            used = dict(zip(model.basis.terms, np.asarray(model.coefficients) != 0))
            terms = [tuple(t for t in own if used[t][i]) for i, own in enumerate(offer.terms)]
            held = {name for own in terms for term in own for name in symbols(term.product)}
            if any(terms) and held >= offer.constants.keys():
                return model
            offer = Offer(terms, {k: c for k, c in offer.constants.items() if k in held})
        return None

    def model(self) -> Kind:
        """The cubic's model, or one with more terms if that is better."""
        basis, prior = self.bind(CUBIC)
        cubic, scope = self.fit(basis, prior), basis.scope
        fixed = is_traced(cubic.ok) or not _ALLOWED.get() or len(scope.variables) > _MOST_VARIABLES
        if fixed or not in_doubt(cubic.fit, prior, len(scope.variables), _is_noise_driven(cubic)):
            return cubic
        with precision_for() as precision:
            start = precision.cast(cubic._concrete_fit())
            screen = self.screen([cubic_law(c, len(scope.variables)) for c in start.coefficients.T])
            if screen is None or screen.weighing.rows < _FEWEST_ROWS:
                return cubic
            degrees = [name in self.degrees for name in scope.variables]
            found, cloud = finalists(screen, prior, self.criterion, start, degrees)
            offer = offer_of(found, cloud, scope, [p.name for p in basis.parameters])
        grown = self._fitted(offer, cubic)
        if grown is None or not _is_better(grown, cubic):
            return cubic
        changed = np.any(np.asarray(grown.coefficients)[len(basis.terms) :], axis=0)
        notes = (
            note
            for own, equation, is_grown in zip(found, grown.equations, changed)
            for note in rival_notes(own, equation, cloud, scope)
            if is_grown
        )
        return dataclasses.replace(grown, remarks=(*grown.remarks, *notes))
