"""Exact recovery with each rule of the default switched off in turn, on systems it was tuned on.

python bench/ablation.py [RULE ...]
"""

import contextlib
import os
import sys
import time
from unittest import mock

os.environ["SLIC_JAX_CACHE"] = "off"  # Programs on disk know nothing of the patches below.

import cases
import numpy as np

import slic_jax as slic
from slic_jax._runtime import programs

RULES = {
    "none": {},
    "challenges": {"_fit.loop._CHALLENGES": 0},
    "searching afresh": {"_select.coupled.only_if": lambda needed, step, state: state},
    "occam factor": {"_fit.evidence._INFORMATION_SCALE": np.inf},
    "systematic share": {"_ode.levels.Levels.systematic_share": np.zeros(1)},
    "unresolved factor": {"_ode.samples.unresolved_factor": lambda *given: 0 * given[2] + 1},
    "ripple": {"_ode.samples._without_ripple": lambda _, before, fitted, defect: fitted},
    "generous start": {"_filter.fitting._GENEROSITY": 1},
    "second start": {"_filter.fitting._MOST_WORK_AFRESH": 0},
    "filter": {"_ode.pipeline.can_filter": lambda *_: False},
}


def suites() -> dict[str, list[cases.Case]]:
    tuned = lambda stream: [c for c in stream if c.name[0] <= "L" and c.x.shape[-1] == 3]
    # The fast oscillation of this one is not resolved, and it is never found.
    resolved = lambda stream: [c for c in tuned(stream) if c.name != "AtmosphericRegime"]
    coarse = [c for c in resolved(cases.other_noise((5,), 1)) if c.group.startswith("20 per")]
    return {
        "dysts, 20%": resolved(cases.dysts((20,), 1)),
        "20 samples a period": coarse,
        "Short Lorenz, 40%": list(cases.short_lorenz((40,), 20)),
    }


def exact(case: cases.Case) -> bool:
    model = slic.discover(case.x, case.step, **case.options)
    return np.array_equal(model.coefficients != 0, case.truth != 0)


def main() -> None:
    tried = suites()
    print("| Without |", *(f"{name}, of {len(own)} |" for name, own in tried.items()), "Seconds |")
    for rule in sys.argv[1:] or RULES:
        for key in [key for key in programs._BUILT if "_ode.samples" in key[0]]:
            del programs._BUILT[key]
        with contextlib.ExitStack() as patches:
            for name, value in RULES[rule].items():
                patches.enter_context(mock.patch(f"slic_jax.{name}", value))
            began = time.process_time()
            counts = [sum(map(exact, own)) for own in tried.values()]
        print(f"| {rule} |", *(f"{n} |" for n in counts), f"{time.process_time() - began:.0f} |")


if __name__ == "__main__":
    main()
