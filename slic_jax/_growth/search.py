"""The search for one equation's form: a beam from below, pruning from above, then single moves."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .families import WHOLE
from .laws import Factor, Form, Law, Part, Places
from .pool import Entry, Pool, monomials, products
from .regression import Regression

# How widely to look, and so how long it takes. These were set on ODEBench.
_BEAM, _FITTED_EACH_SIZE, _EACH_KIND, _IMPROVED = 6, 16, 3, 3
MOST_PARTS, _MOST_FACTORS = 8, 3
# A fit is cut short once it is clearly this far behind the best, on the scale of −2 log likelihood.
_MARGIN = 10.0


class Offer(NamedTuple):
    """A form, with the score that it has before its constants are fitted."""

    estimate: float
    form: Form


class _Priced(NamedTuple):
    pool: Pool
    charges: Float[np.ndarray, " entries"]
    kinds: list[Int[np.ndarray, " _"]]
    """The cubic's entries, and the others by their number of constants. A coarse grid hides more
    of the worth of those with more, so each kind is ranked apart.
    """


class Search:
    """All laws that have been tried on one equation's rows."""

    def __init__(
        self,
        regression: Regression,
        pool: Pool,
        factors: Mapping[Factor, Places],
        required: tuple[Part, ...],
        explains: Callable[[Law], bool],
    ):
        self.regression, self.factors, self.required = regression, factors, required
        self.explains = explains
        self.priced, self.tried = self._priced(pool), dict[frozenset[Part], Law]()
        self._expanded, self._improved = dict[frozenset[Part], list[Offer]](), set()

    def ranked(self) -> list[Law]:
        return sorted(self.tried.values(), key=lambda law: law.score)

    def _priced(self, pool: Pool, paid: Iterable[Factor] = ()) -> _Priced:
        tariff, parts = self.regression.tariff, [entry.part for entry in pool.entries]
        own = {f: tariff.of_factor(f) for f in {f for part in parts for f in part.factors}}
        own |= dict.fromkeys(paid, 0)
        charges = [tariff.of_part(part) + sum(own[f] for f in part.factors) for part in parts]
        kinds = np.array([e.part.grown + e.places.shape[1] for e in pool.entries])
        return _Priced(pool, np.array(charges), [np.flatnonzero(kinds == k) for k in set(kinds)])

    def _best_entries(self, base: Form, priced: _Priced) -> Iterator[tuple[float, Part, Places]]:
        regression, (pool, charges, kinds) = self.regression, priced
        rss = regression.remainders(base, pool)
        charge = regression.tariff.of_form(base)
        scores = regression.score(np.minimum.reduceat(rss, pool.starts), charge + charges)
        for kind in kinds:
            for i in kind[np.argsort(scores[kind], kind="stable")[:_EACH_KIND]]:
                (part, places), first = pool.entries[i], pool.starts[i]
                if np.isfinite(scores[i]):
                    yield (
                        float(scores[i]),
                        part,
                        places[np.argmin(rss[first : first + len(places)])],
                    )

    def additions(self, base: Form) -> list[Offer]:
        """The most promising forms with one more term, which may share a factor with the rest."""
        if base.key in self._expanded:
            return self._expanded[base.key]
        offers = []
        for estimate, part, places in self._best_entries(base, self.priced):
            part = part._replace(factors=tuple(map(base.fresh, part.factors)))
            offers.append(Offer(estimate, base.adding(part, dict.fromkeys(part.factors, places))))
        if shared := {factor: places[None] for factor, places in base.places.items()}:
            pool = products(self.regression.cloud, shared, 2, self.regression.operator).mixed()
            found = self._best_entries(base, self._priced(pool, shared))
            offers += [Offer(estimate, base.adding(part, {})) for estimate, part, _ in found]
        lawful = lambda form: len(form.key) == len(form.parts) and len(form.places) <= _MOST_FACTORS
        return self._expanded.setdefault(base.key, [o for o in offers if lawful(o.form)])

    def fit(self, form: Form, to_beat: float = np.inf, estimate: float = np.inf) -> Law:
        known = self.tried.get(form.key)
        # An estimate that beats the fit comes from another basin of the constants.
        if known is None or estimate < known.score - _MARGIN:
            law = self.regression.fit(form, to_beat + _MARGIN)
            known = self.tried[form.key] = (
                law if known is None or law.score < known.score else known
            )
        return known

    def _fit_all(self, offers: Iterable[Offer], kept: int, to_beat: float = np.inf) -> list[Law]:
        """The best few of the offers, once they are fitted."""
        best: dict[frozenset[Part], Law] = {}
        for estimate, form in sorted(offers, key=lambda offer: offer.estimate):
            scores = sorted(law.score for law in best.values())
            bar = min(to_beat, scores[kept - 1] if len(scores) >= kept else np.inf)
            best[form.key] = self.fit(form, bar, estimate)
        return sorted(best.values(), key=lambda law: law.score)[:kept]

    def from_below(self) -> None:
        """Add terms one at a time. Polynomials keep a beam of their own, as stems for others."""
        plain, grown = [self.fit(Form(self.required, {}))], []
        best, idle = plain[0].score, 0
        for size in range(len(self.required) + 1, MOST_PARTS + 1):
            if idle == 2 or not self._could_win(size):
                return
            offers = [offer for law in plain + grown for offer in self.additions(law.form)]
            offers += [offer for law in grown[:2] for offer in self._with_product(law.form)]
            kinds: dict[int, list[Offer]] = {}
            for offer in sorted(offers, key=lambda offer: offer.estimate):
                constants = sum(map(len, offer.form.places.values()))
                kinds.setdefault(offer.form.grown + min(constants, 2), []).append(offer)
            plain = self._fit_all(kinds.pop(0, []), _BEAM)
            grown = self._fit_all(
                (o for own in kinds.values() for o in own[:_FITTED_EACH_SIZE]), _BEAM
            )
            least = min((law.score for law in plain + grown), default=np.inf)
            best, idle = min(best, least), 0 if least < best else idle + 1

    def from_above(self, others: Form, afresh: bool) -> None:
        """Join a grown term, or those of the `others`, to all monomials up to each degree. Then
        drop the terms that are needless.
        """
        regression = self.regression
        for degree in range(1, 4):
            parts = map(Part, monomials(regression.tariff.variables, degree))
            allowed = (part for part in parts if np.isfinite(regression.tariff.of_part(part)))
            base = Form(tuple(dict.fromkeys((*self.required, *allowed))), {})
            if 2 * len(base.parts) >= regression.count or not self._could_win(degree + 1):
                return
            if others.parts:
                self._prune(self.fit(Form(base.parts + others.parts, others.places)))
            for law in self._fit_all(self.additions(base), _IMPROVED) if afresh else ():
                self._prune(law)

    def _could_win(self, size: int) -> bool:
        """Once only noise is left, a law of this size can gain little by fitting better."""
        best, cheapest = self.ranked()[0], min(self.regression.tariff.monomials.values())
        return size * cheapest < best.charge + _MARGIN or not self.explains(best)

    def _prune(self, law: Law) -> None:
        while np.isfinite(law.score):
            smaller = self.regression.weakest_dropped(law, self.required)
            if smaller is None or (after := self.fit(smaller)).score > law.score + _MARGIN:
                return
            law = after

    def _reshaped(self, form: Form) -> Iterator[Form]:
        """With a whole number for a constant, or with a second variable beside a factor's first."""
        cloud = self.regression.cloud
        for factor, places in form.places.items():
            family = factor.family
            for i, (letter, span) in enumerate(zip(family.letters, cloud.spans(factor))):
                value = float(span.value(places[i]))
                for whole in {np.floor(value), np.ceil(value)} & set(WHOLE.get(letter, ())):
                    pinned = factor._replace(family=family.pinned(letter, whole))
                    yield form.exchanging(factor, pinned, np.delete(places, i))
            if family.letters and family.arity == 1:
                wider = family.with_text("u", "(u + b*v)")
                named = dict(zip(family.letters, places), b=0.0)
                start = np.array([named[letter] for letter in wider.letters])
                for other in np.flatnonzero(np.ptp(cloud.values, axis=1) > 0).tolist():
                    if other not in factor.variables:
                        yield form.exchanging(
                            factor, Factor(wider, (*factor.variables, other)), start
                        )

    def _with_product(self, form: Form) -> Iterator[Offer]:
        for factor in form.places:
            yield from self._multiplied(form, form, Part((), (factor,)))

    def _multiplied(self, form: Form, base: Form, part: Part) -> Iterator[Offer]:
        """`base`, and `part` of `form` times a second factor in another variable."""
        cloud, held = self.regression.cloud, set(part.factors[0].variables)
        factors = {f: grid for f, grid in self.factors.items() if held.isdisjoint(f.variables)}
        absorbed = lambda factor: factor.family.absorbs and factor.variables[0] in part.monomial
        factors = {f: grid for f, grid in factors.items() if grid.shape[1] < 2 and not absorbed(f)}
        if not factors:
            return
        entries = [Entry(part._replace(factors=(*part.factors, f)), factors[f]) for f in factors]
        values = np.vstack([cloud.factor(f, grid) for f, grid in factors.items()])
        values *= cloud.part(part, form.places)
        pool = Pool.of(entries, iter([values]), self.regression.operator).mixed()
        for estimate, found, places in self._best_entries(base, self._priced(pool)):
            new = form.fresh(found.factors[-1])
            own = {f: form.places[f] for f in part.factors} | {new: places}
            yield Offer(estimate, base.adding(part._replace(factors=tuple(own)), own))

    def _neighbours(self, form: Form) -> Iterator[Offer]:
        free = [part for part in form.parts if part not in self.required]
        yield from (Offer(np.inf, each) for each in self._reshaped(form))
        yield from self.additions(form)
        yield from self._with_product(form)
        for part in free:
            yield Offer(np.inf, form.without(part))
            yield from self.additions(form.without(part))
            for factor in part.factors:
                yield from self._multiplied(
                    form, form.without(part), Part(part.monomial, (factor,))
                )
        pairs = (self.additions(form.without(*pair)) for pair in itertools.combinations(free, 2))
        yield from sorted(itertools.chain(*pairs), key=lambda o: o.estimate)[:_FITTED_EACH_SIZE]

    def improve(self) -> None:
        """Try every move from the best few laws, until no new law joins them."""
        while True:
            best = self.ranked()[:_IMPROVED]
            fresh = [law for law in best if law.form.key not in self._improved]
            spare = len(self._improved) < 2 * _IMPROVED
            fresh = [
                law
                for law in fresh
                if law is best[0] or (spare and law.score < best[0].score + _MARGIN)
            ]
            if not fresh:
                return
            self._improved.add(fresh[0].form.key)
            if len(fresh[0].form.parts) <= MOST_PARTS:
                self._fit_all(self._neighbours(fresh[0].form), 1, best[0].score)
