"""What every reader does: label the runs, and deal out the times and inputs that go with them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .layouts import aligned, depth, is_sequence

Clock = TypeVar("Clock")


class Runs(NamedTuple):
    """The checked arrays of a record, each with time on its first axis."""

    arrays: list[Any]
    labels: list[str]
    """What errors call each run."""
    several: bool
    """Whether they were given as several, so that other arguments may be too."""
    indexes: Sequence[Sequence[Any]]
    """For each run, the labels of its rows, if it was a table."""

    @staticmethod
    def of(
        given: Sequence[Any],
        several: bool,
        argument: str,
        check: Callable[[Any, str], Any],
        indexes: Sequence[Sequence[Any]] | None = None,
    ) -> "Runs":
        """`check(run, label)` makes a run an array, or says what is wrong with it."""
        if not len(given):
            raise ValueError(f"{argument} is empty: it has no runs.")
        labels = [f"{argument}[{i}]" for i in range(len(given))] if several else [argument]
        return Runs(list(map(check, given, labels)), labels, several, indexes or [()] * len(given))

    def require_equal(self, counts: Sequence[int], what: str) -> int:
        """The number of `what` that all runs have."""
        for label, count in zip(self.labels, counts):
            if count != counts[0]:
                raise ValueError(
                    f"{label} has {count} {what}, but {self.labels[0]} has {counts[0]}."
                )
        return counts[0]

    def each(self, value: Any, argument: str, rank: int | None = 1) -> list[Any]:
        """One entry for each run, from either that or one entry that all runs share.

        `rank` is the number of axes of a full entry. If that varies it is None, and then entries
        for each run must come in a list.
        """
        count, entries = len(self.arrays), None
        if self.several and (axes := depth(value)):
            if rank is None:
                nested = is_sequence(value)
            else:
                nested = axes > rank or (
                    rank == 1 and is_sequence(value) and any(map(depth, value))
                )
            if nested and len(value) != count:
                raise ValueError(f"{argument} has {len(value)} entries for {count} runs.")
            if nested or (rank and len(value) == count != len(self.arrays[0])):
                entries = list(value)
        entries = entries or [value] * count
        return [aligned(entry, own, argument) for entry, own in zip(entries, self.indexes)]

    def clocks(self, t: Any, read: Callable[[Any, int, str], Clock]) -> list[Clock]:
        """`read(times, length, label)` for each run, but once for those that share both."""
        found: dict[tuple[int, str], Clock] = {}
        clocks = []
        for i, (run, own) in enumerate(zip(self.arrays, self.each(t, "t"))):
            key = len(run), f"t[{i}]" if self.several and own is not t else "t"
            if key not in found:
                found[key] = read(own, *key)
            clocks.append(found[key])
        return clocks

    def inputs(self, inputs: Any, rank: int | None = 1) -> tuple[tuple[str, ...], list[dict]]:
        """The inputs' names, and for each run their values under what errors call them."""
        if inputs is None:
            inputs = {}
        is_mapping = isinstance(inputs, Mapping) or hasattr(inputs, "columns")
        if not is_mapping or not all(isinstance(name, str) and name.strip() for name in inputs):
            raise TypeError("inputs must be a dict from each input's name to its values.")
        dealt = [{} for _ in self.arrays]
        for name, value in inputs.items():
            label = f"inputs[{name!r}]"
            for own, entry in zip(dealt, self.each(value, label, rank)):
                own[label] = entry
        return tuple(map(str, inputs)), dealt
