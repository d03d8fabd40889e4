"""Figure 2 of the SLIC paper and its sweeps, with the default method beside the seven criteria.

python bench/figure2.py [--parts odes pdes sweeps] [--draws 25] [--systems NAME ...]

Each finished study is kept in `results/figure2/`, so an interrupted run resumes where it stopped.
"""

import argparse
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
from tqdm import tqdm

from slic_jax import systems

RESULTS = Path(__file__).parent.parent / "results" / "figure2"
CRITERIA = ("slic", "aic", "aicc", "hqic", "bic", "kic", "bc")
LEVELS = (0, 0.05, 0.1, 0.2, 0.3, 0.4)
METRICS = ("accuracy", "false_positive_rate", "smae")
METHODS = {"paper": CRITERIA, "auto": ("slic",)}
LINES = [*CRITERIA, "default"]
SCORES = ("exact", *METRICS)
SWEEP_NOISE = 0.1


class Panel(NamedTuple):
    """One column of a figure: studies whose levels, or whose variants, lie along its x axis."""

    title: str
    axis: str
    variants: dict[float | None, systems.ODESystem | systems.PDESystem]
    levels: tuple[float, ...]


def with_last_equation_scaled(system: systems.ODESystem, factor: float) -> systems.ODESystem:
    *others, last = system.equations
    return dataclasses.replace(
        system, equations=(*others, {term: factor * c for term, c in last.items()})
    )


# Subsampling keeps the span and thins it; the sampling rate keeps the number of samples.
SWEEPS = {
    "subsampling": lambda s, f: dataclasses.replace(s, step=s.step * f),
    "sampling interval": lambda s, f: dataclasses.replace(
        s, step=s.step * f, duration=s.duration * f
    ),
    "record length": lambda s, f: dataclasses.replace(s, duration=s.duration * f),
    "parameters": with_last_equation_scaled,
}
FACTORS = {
    "subsampling": (1, 3, 10),
    "sampling interval": (0.5, 1, 3),
    "record length": (0.25, 0.5, 1),
    "parameters": (0.5, 1, 2),
}


def figures(parts: list[str], names: list[str] | None) -> Iterator[tuple[str, list[Panel]]]:
    chosen = lambda known: {
        name: system for name, system in known.items() if not names or name in names
    }
    for part, known in ("odes", systems.ODES), ("pdes", systems.PDES):
        if part in parts and chosen(known):
            yield (
                part,
                [
                    Panel(name, "noise (%)", {None: system}, LEVELS)
                    for name, system in chosen(known).items()
                ],
            )
    for sweep, vary in SWEEPS.items() if "sweeps" in parts and chosen(systems.ODES) else ():
        yield (
            sweep,
            [
                Panel(
                    name,
                    f"{sweep} (×)",
                    {f: vary(system, f) for f in FACTORS[sweep]},
                    (SWEEP_NOISE,),
                )
                for name, system in chosen(systems.ODES).items()
            ],
        )


def study(label: str, system, levels: tuple, method: str, draws: int) -> np.ndarray:
    """The `SCORES`, by criterion and level."""
    path = RESULTS / f"{label}-{method}-{draws}.json"
    if not path.exists():
        found = systems.noise_study(
            system,
            levels,
            key=jax.random.key(0),
            criteria=METHODS[method],
            draws=draws,
            method=method,
        )
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps([getattr(found, name).tolist() for name in SCORES]))
        draft.replace(path)
    return np.array(json.loads(path.read_text()))


def measure(name: str, panel: Panel, draws: int) -> np.ndarray:
    """The `SCORES` for each of the `LINES`, along the panel's axis."""
    along = [
        np.hstack([study(f"{name}-{panel.title}-{f}", s, panel.levels, m, draws) for m in METHODS])
        for f, s in panel.variants.items()
    ]
    jax.clear_caches()
    return np.concatenate(along, axis=-1)


def draw(name: str, panels: list[Panel], results: list[np.ndarray]) -> None:
    figure, axes = plt.subplots(
        3, len(panels), figsize=(2.6 * len(panels), 7), layout="constrained", squeeze=False
    )
    for panel, column, scores in zip(panels, axes.T, results):
        across = 100 * np.array(LEVELS) if None in panel.variants else list(panel.variants)
        for ax, metric, lines in zip(column, METRICS, scores[1:]):
            for label, line in zip(LINES, lines):
                colour = "k" if label == "default" else None
                ax.plot(across, line, "o-", markersize=3, label=label, color=colour)
            ax.set(yscale="log" if metric == "smae" else "linear")
        column[0].set_title(panel.title)
        column[-1].set_xlabel(panel.axis)
    for ax, label in zip(axes[:, 0], ("accuracy", "false-positive rate", "SMAE")):
        ax.set_ylabel(label)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    figure.savefig(RESULTS / f"{name}.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["odes", "pdes", "sweeps"])
    parser.add_argument("--systems", nargs="+")
    parser.add_argument("--draws", type=int, default=25)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name, panels in figures(arguments.parts, arguments.systems):
        results = [measure(name, panel, arguments.draws) for panel in tqdm(panels, name)]
        draw(name, panels, results)
        print(f"\n| {name} | " + " | ".join(LINES) + " |\n|---" + "|---" * len(LINES) + "|")
        for score, means in zip(SCORES, np.mean(results, axis=(0, 3))):
            print(f"| {score} | " + " | ".join(f"{value:.3g}" for value in means) + " |")


if __name__ == "__main__":
    main()
