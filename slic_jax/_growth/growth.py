"""Fit the cubic, screen wider terms if it is in doubt, and keep the better of the full fits."""

import contextvars
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._model.model import Model
from .._noise.adequacy import NEGLIGIBLE
from .._runtime.precision import is_traced, precision_for
from .._select.criteria import Criterion
from .._select.parameters import Estimates
from .._select.prior import Prior
from .._terms.basis import Basis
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


def _standing(model: Model | None) -> int:
    """Zero for a misfit, one for a law that needs random forcing, and two for one that does not."""
    return 0 if model is None or not np.all(model.fit.adequate) else 2 - _is_noise_driven(model)


def _chosen(model: Model) -> list[set]:
    used = np.asarray(model.coefficients).T != 0
    return [{term for term, held in zip(model.basis.terms, own) if held} for own in used]


def _is_better(found: Model, cubic: Model) -> bool:
    """The full fit has weighed the terms. Where neither law is adequate, SLIC must agree."""
    if _standing(found) or _standing(cubic):
        return _standing(found) >= _standing(cubic)

    def score(model: Model) -> float:
        sizes = 1 + np.count_nonzero(model.coefficients, axis=0)
        return np.log(np.asarray(model.fit.unexplained, float) ** 2 * sizes).sum()

    return score(found) < score(cubic)


class Grower(NamedTuple, Generic[Kind]):
    """What a verb supplies for its library to be grown."""

    bind: Callable[[Library], tuple[Basis, Prior]]
    fit: Callable[[Basis, Prior], Kind]
    screen: Callable[[Sequence[Law]], AbstractScreen | None]
    """Makes the rows, given the cubic's laws."""
    criterion: Criterion
    refines_constants: bool = True
    """Whether the full fit moves constants from where they are put, or has to search for them."""
    angles: Mapping[str, str] = MappingProxyType({})
    """The unit of each variable that is known to be an angle. Then the cubic is always in doubt."""

    def _with_offer(self, offer: Offer, cubic: Kind, imposed: bool) -> Kind | None:
        """Each equation chooses among the cubic and its own grown terms, or has its law imposed."""
        basis, prior = self.bind(CUBIC + offer.library())
        own = np.array([[term in terms for term in basis.terms] for terms in offer.terms])
        allowed = prior.allowed & (
            own | (np.arange(own.shape[1]) < len(cubic.terms)) & (not imposed)
        )
        prior = prior._replace(allowed=allowed, required=prior.required | (allowed & imposed))
        if basis.parameters and self.refines_constants:
            names = (parameter.name for parameter in cubic.basis.parameters)
            placed = dict(zip(names, zip(cubic.fit.parameters, cubic.fit.parameter_errors)))
            placed |= {name: constant[1:] for name, constant in offer.constants.items()}
            estimates = np.array([placed[parameter.name] for parameter in basis.parameters], float)
            prior = prior._replace(estimates=Estimates(*estimates.T))
        try:
            return self.fit(basis, prior)
        except ValueError:  # A term has no value somewhere that the screen did not look.
            return None

    def _fitted(self, offer: Offer, cubic: Kind, explained: bool) -> Kind | None:
        """The full fit on the offer. None if that gives nothing that the cubic did not."""
        if offer.grown and not explained and not _standing(cubic):
            # Left to choose, the full fit would spend terms of the cubic on the misfit.
            return self._with_offer(offer, cubic, True)
        free = self._with_offer(offer, cubic, False) if offer.grown else cubic
        # The full fit starts from the weak form's terms, which on a short record can lead it
        # astray, or without noise can keep terms that only make up for the constants' error.
        same = free is not None and _chosen(free) == list(map(set, offer.terms))
        exact = (
            free is not None and offer.grown and np.all(np.less(free.fit.unexplained, NEGLIGIBLE))
        )
        if explained and not same and (exact or _standing(free) < 2):
            imposed = self._with_offer(offer, cubic, True)
            if _standing(imposed) >= _standing(free) + (not exact):
                return imposed
        if free is None or not (kept := offer.among(_chosen(free))).grown:
            return None
        unused = kept.constants.keys() < offer.constants.keys()
        return self._fitted(kept, cubic, explained) if unused else free

    def model(self) -> Kind:
        """The cubic's model, or one with more terms if that is better."""
        basis, prior = self.bind(CUBIC)
        cubic, scope, count = self.fit(basis, prior), basis.scope, len(basis.scope.variables)
        if is_traced(cubic.ok) or not _ALLOWED.get() or count > _MOST_VARIABLES:
            return cubic
        if not (self.angles or in_doubt(cubic.fit, prior, count, _is_noise_driven(cubic))):
            return cubic
        with precision_for() as precision:
            start = precision.cast(cubic._concrete_fit())
            screen = self.screen([cubic_law(own, count) for own in start.coefficients.T])
            if screen is None or screen.weighing.rows < _FEWEST_ROWS:
                return cubic
            degrees = [self.angles.get(name) == "degrees" for name in scope.variables]
            found, cloud = finalists(screen, prior, self.criterion, start, degrees)
            offer = offer_of(found, cloud, scope, [p.name for p in basis.parameters])
        grown = self._fitted(offer, cubic, all(own.explained for own in found))
        if grown is None or not _is_better(grown, cubic):
            return cubic
        notes = [
            note
            for own, equation, terms, chosen in zip(
                found, grown.equations, offer.terms, _chosen(grown)
            )
            if own.law.form.grown and chosen >= set(terms)
            for note in rival_notes(own, equation, cloud, scope)
        ]
        return dataclasses.replace(grown, remarks=(*grown.remarks, *notes))
