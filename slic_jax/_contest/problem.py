"""What a contest is about, the laws that enter it, and what each is charged."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._filter.lineariser import Whitened, whitened
from .._filter.noise import Learnt, Linearised
from .._filter.readings import Readings
from .._filter.review import Judgement
from .._filter.transition import transition
from .._fit.evidence import STEADY_SHARE
from .._runtime.modes import xp
from .._select.shortlist import Law
from .._terms.basis import Basis
from .._terms.expression import symbols
from .offer import Channels, Offer

SHORT = 100
"""Fewer samples than this cannot fix a rich model of their noise."""
LOOSE = 100.0
"""A looseness at which the states follow the readings, whatever the law."""
# A term costs this share of its prior odds, and an Occam factor that grows with the information in
# these units. A record of fewer readings than these pays a part of that factor. All were set on the
# short records of the benchmark and on measured ones.
_ODDS_SHARE, _INFORMATION_SCALE, _FEW_READINGS, _CONSTANT_CHARGE = 0.6, 20.0, 20, 4.0


class Entrant(NamedTuple):
    """A law with the states and the noise that go with it."""

    values: Float[Array, " channels"]
    support: Bool[Array, " channels"]
    links: Bool[Array, " channels"]
    """The channels whose coefficients set the scales of the hidden states."""
    parameters: Float[Array, " parameters"]
    path: Float[Array, "size n"]
    units: Float[Array, " variables"]
    levels: Float[Array, "kinds states"]
    score: Float[Array, ""]
    substeps: Int[Array, ""]
    """How many its steps need."""
    looseness: Float[Array, ""]
    """The process noise, in units of the readings' variance for each radian."""
    information: Float[Array, ""]
    """The signal's variance over that of the forecasts' errors, times the samples."""


class Problem(NamedTuple):
    readings: Readings
    judgement: Judgement
    basis: Basis
    offer: Offer
    bounds: Float[Array, "parameters 2"]
    steady: Bool[Array, ""]
    """Whether no law is right, so that each is judged by its simulation and pays more."""

    @property
    def counts(self) -> Float[Array, " states"]:
        """How many readings of each state do more than fix where a run starts."""
        readings, judgement = self.readings, self.judgement
        foreseen = xp.roll(judgement.linked, 1) | readings.pinned[: len(readings.values)]
        exact = (readings.weights > 0) & ~judgement.outliers & (readings.clipped == 0)
        return xp.sum(exact & foreseen, axis=1, dtype=readings.values.dtype)

    def odds(self, entrant: Entrant, dispersion: ArrayLike = 1) -> Float[Array, " channels"]:
        occam = jnp.log1p(entrant.information / _INFORMATION_SCALE)
        paid = jnp.minimum(jnp.sum(self.counts) / _FEW_READINGS, 1)
        return paid * occam + self.offer.odds * _ODDS_SHARE * dispersion

    def rate_units(self, units: Array) -> Float[Array, " states"]:
        readings = self.readings
        return units[: len(readings.values)] / readings.time_unit**readings.dynamics.order

    def table(self, entrant: Entrant) -> Float[Array, "states terms"]:
        fixed = self.offer.fixed
        return fixed + self.offer.channels.table(entrant.values, fixed.shape[1])

    def unknowns(self, entrant: Entrant) -> tuple[Array, Bool[Array, " parameters"]]:
        """How many numbers are fitted beside the measured starts, and the constants among them."""
        readings, (low, high) = self.readings, self.bounds.T
        held = [symbols(term.product) for term in self.basis.terms]
        uses = np.array([[p.name in each for each in held] for p in self.basis.parameters], bool)
        uses = uses.reshape(len(low), len(held))
        present = jnp.any(self.table(entrant) != 0, axis=0)
        used = jnp.any(uses & present, axis=1) & (low < high)
        starts = self.judgement.linked & ~jnp.roll(self.judgement.linked, 1)
        unread = jnp.pad(~readings.hidden, (0, len(entrant.path) - len(readings.values)))
        starts = starts & ~readings.pinned & ~unread[:, None]
        return jnp.sum(entrant.support & ~entrant.links) + jnp.sum(used) + jnp.sum(starts), used

    def charge(self, entrant: Entrant) -> Float[Array, ""]:
        """Variances that are fitted to few readings exaggerate what each term saves."""
        (unknowns, used), count = self.unknowns(entrant), jnp.sum(self.counts)
        dispersion = count / jnp.maximum(count - unknowns, 1e-3)
        constants = _CONSTANT_CHARGE * jnp.sum(used)
        criterions = self.steady * count * jnp.log1p(unknowns.astype(count.dtype)) * STEADY_SHARE
        return (
            self.odds(entrant, dispersion) @ entrant.support + dispersion * constants + criterions
        )

    def whitened(
        self, entrant: Entrant, taken: Int[Array, " k"], substeps: Array
    ) -> tuple[Linearised, Whitened]:
        """With columns for the `taken` channels and then the constants."""
        readings, units = (
            self.readings._replace(units=entrant.units),
            self.rate_units(entrant.units),
        )
        path, still, judgement = entrant.path, jnp.zeros_like(entrant.path), self.judgement
        directions, terms = (each[taken] for each in self.offer.channels)
        step = transition(
            readings, path, still, self.basis, Channels(directions / units, terms),
            (self.table(entrant) / units[:, None], entrant.parameters), judgement.linked,
            judgement.joins, substeps,
        )  # fmt: skip
        noise = Learnt.guessed(entrant.levels, len(path))
        model = Linearised.of(readings, step, path, still, judgement.outliers, noise)
        law = Law(entrant.values[taken][None], entrant.parameters)
        return model, whitened(model, entrant.levels, law, 0)

    def taken(self, entrant: Entrant) -> Int[Array, " most"]:
        return jnp.argsort(~entrant.support, stable=True)[: self.offer.plan.most]

    def limits(self, entrant: Entrant, taken: Array) -> Float[Array, "2 unknowns"]:
        """Of the `taken` channels and the constants. They meet for one that may not move."""
        free, values = (entrant.support & ~entrant.links)[taken], entrant.values[taken]
        own = jnp.where(free, jnp.stack([self.offer.low, self.offer.high])[:, taken], values)
        return jnp.concatenate([own, self.bounds.T], axis=1)
