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
LINES = [("paper", criterion) for criterion in CRITERIA] + [("auto", "slic")]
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


def study(
    label: str, system, levels: tuple, method: str, criterion: str, draws: int
) -> dict[str, list]:
    path = RESULTS / f"{label}-{method}-{criterion}-{draws}.json"
    if not path.exists():
        found = systems.noise_study(
            system,
            levels,
            key=jax.random.key(0),
            criteria=criterion,
            draws=draws,
            method=method,
            progress=False,
        )
        draft = path.with_suffix(".tmp")
        draft.write_text(
            json.dumps({name: getattr(found, name)[0].tolist() for name in ("exact", *METRICS)})
        )
        draft.replace(path)
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["odes", "pdes", "sweeps"])
    parser.add_argument("--systems", nargs="+")
    parser.add_argument("--draws", type=int, default=25)
    arguments = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name, panels in figures(arguments.parts, arguments.systems):
        figure, axes = plt.subplots(
            3, len(panels), figsize=(3 * len(panels), 8), layout="constrained", squeeze=False
        )
        means = {line: [] for line in LINES}
        for panel, column in zip(panels, axes.T):
            for line in tqdm(LINES, f"{name}: {panel.title}", disable=None):
                parts = [
                    study(f"{name}-{panel.title}-{f}", s, panel.levels, *line, arguments.draws)
                    for f, s in panel.variants.items()
                ]
                across = 100 * np.array(LEVELS) if None in panel.variants else list(panel.variants)
                joined = {
                    metric: np.concatenate([part[metric] for part in parts]) for metric in parts[0]
                }
                means[line].append([values.mean() for values in joined.values()])
                style = (
                    {"label": "default", "color": "k"} if line[0] == "auto" else {"label": line[1]}
                )
                for ax, metric in zip(column, METRICS):
                    ax.plot(across, joined[metric], "o-", markersize=3, **style)
                    ax.set(
                        xlabel=panel.axis,
                        ylabel=metric.replace("_", " "),
                        yscale="log" if metric == "smae" else "linear",
                    )
            column[0].set_title(panel.title)
            jax.clear_caches()
        axes[0, 0].legend(fontsize="small")
        figure.savefig(RESULTS / f"{name}.png", dpi=120)
        print(
            f"\n| {name} | Exact | Accuracy | False-positive rate | SMAE |\n|---|---|---|---|---|"
        )
        for (method, criterion), rows in means.items():
            print(
                f"| {method}, {criterion} | "
                + " | ".join(f"{value:.3g}" for value in np.mean(rows, axis=0))
                + " |"
            )


if __name__ == "__main__":
    main()
