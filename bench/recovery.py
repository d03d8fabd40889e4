"""Exact recovery on the ODE benchmarks, for each method and for PySINDy.

python bench/recovery.py SUITE [--methods auto weak paper pysindy] [--draws N] [--levels ...]
"""

import argparse
import collections
import functools

import jax
import numpy as np
from cases import SUITES, Case
from tqdm import tqdm

import slic_jax as slic


@functools.cache
def _in_float32(**options):
    return jax.jit(lambda x, step: slic.discover(x, step, **options))


def measure(case: Case, method: str) -> dict[str, float]:
    """Whether the terms are right, and if so the coefficient error and the intervals' coverage."""
    model = None
    if method == "pysindy":
        import peer

        found = peer.coefficients(case.x, case.step, case.options)
    elif method == "float32":
        with jax.enable_x64(False):
            model = _in_float32(**case.options)(case.x, case.step)
    else:
        model = slic.discover(case.x, case.step, method=method, **case.options)
    found = found if model is None else np.asarray(model.coefficients)
    present, miss = case.truth != 0, np.abs(found - case.truth)
    exact = np.array_equal(found != 0, present)
    result = {"exact": exact, "error": miss.sum() / np.abs(case.truth).sum() if exact else np.nan}
    if model is not None:
        covered = np.mean((miss < 1.96 * np.asarray(model.standard_errors))[present])
        result |= {"adequate": bool(model.adequate), "coverage": covered if exact else np.nan}
    return result


def summary(results: list[dict[str, dict]], method: str) -> str:
    column = lambda name, by=method: np.array([r[by].get(name, np.nan) for r in results], float)
    right = column("exact") == 1
    text = f"{method} {right.sum()}/{len(right)} = {right.mean():.1%}"
    if method == "auto" and right.any():
        text += (
            f" (adequate {column('adequate').mean():.0%}, coverage "
            f"{np.nanmean(column('coverage')):.0%}"
        )
        if "paper" in results[0] and (both := right & (column("exact", "paper") == 1)).any():
            text += (
                ", error over paper's "
                f"{np.median((column('error') / column('error', 'paper'))[both]):.2f}"
            )
        text += ")"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument(
        "--methods", nargs="+", default=["auto", "weak", "paper", "pysindy"], help="also: float32"
    )
    parser.add_argument("--levels", nargs="+", type=int, help="noise levels in percent")
    parser.add_argument("--draws", type=int)
    parser.add_argument("--groups", nargs="+", default=[""], help="the starts of some rows' names")
    arguments = parser.parse_args()
    cases, levels, draws = SUITES[arguments.suite]
    groups, misses = collections.defaultdict(list), collections.Counter()
    for case in tqdm(
        cases(arguments.levels or levels, arguments.draws or draws), unit="case", disable=None
    ):
        if not case.group.startswith(tuple(arguments.groups)):
            continue
        result = {method: measure(case, method) for method in arguments.methods}
        groups[case.group].append(result)
        misses[case.name] += not result[arguments.methods[0]]["exact"]
    for group, results in (groups | {"all": sum(groups.values(), [])}).items():
        print(f"{group}: " + "; ".join(summary(results, method) for method in arguments.methods))
    print(f"missed by {arguments.methods[0]}:", dict(+misses))


if __name__ == "__main__":
    main()
