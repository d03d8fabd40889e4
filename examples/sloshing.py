"""Water sloshing in a tank (Figure 3 of the SLIC paper).

The model is found from ten seconds of free decay. It then forecasts the rest of the decay, and the
steady response to a drive that it has never seen. Data: Bäuerlein and Avila (2021).
"""

import matplotlib.pyplot as plt
import numpy as np

import slic_jax as slic
from slic_jax import datasets, plot

COUPLING = 0.3183  # How the rig turns the drive's amplitude into force. Free decay cannot tell.
PAPER = {"x": -60.87, "x_t": -0.144, "x**3": 0.351}
AMPLITUDES = np.linspace(0.05, 9, 20_000)


def response(terms: dict[str, float], drive: float) -> tuple[np.ndarray, ...]:
    """Frequency, amplitude and phase along the whole curve, from a balance of one harmonic.

    With x = R cos Ωt, x³ acts as ¾R² x and x·x_t² as ¼R²Ω² x. Frequency is over the natural one.
    """
    natural = -terms["x"]
    stiffness = 1 - 0.75 * terms.get("x**3", 0) * AMPLITUDES**2 / natural
    mass = 1 + 0.25 * terms.get("x*x_t**2", 0) * AMPLITUDES**2
    damping = -terms["x_t"] / np.sqrt(natural)
    # (stiffness − mass·Ω²)² + (damping·Ω)² = (force·Ω² / R)² is a quadratic in Ω².
    a, b = mass**2 - (COUPLING * drive / AMPLITUDES) ** 2, stiffness * mass - damping**2 / 2
    spread = b**2 - a * stiffness**2
    real = (spread >= 0) & (a > 0)
    both = lambda below, above: np.concatenate([below[real], above[real][::-1]])
    root = np.sqrt(np.abs(spread))
    squared = both((b - root) / a, (b + root) / a)
    detuning = both(stiffness, stiffness) - both(mass, mass) * squared
    frequency = np.sqrt(squared)
    return (
        frequency,
        both(AMPLITUDES, AMPLITUDES),
        -np.degrees(np.arctan2(damping * frequency, detuning)),
    )


def median_errors(terms: dict[str, float]) -> np.ndarray:
    """Over the measured points, in % of amplitude and degrees of phase, on the nearest branch."""
    errors = []
    for drive, measured in datasets.sloshing_forced().items():
        frequency, amplitude, phase = response(terms, drive)
        for at, size, lag in zip(*measured):
            crossings = np.flatnonzero(np.diff(np.sign(frequency - at)))
            nearest = crossings[np.argmin(np.abs(amplitude[crossings] - size))]
            errors.append((100 * abs(amplitude[nearest] / size - 1), abs(phase[nearest] - lag)))
    return np.median(errors, axis=0)


(x, t, _), *others = datasets.sloshing_decay()
options = {"order": 2, "library": slic.Polynomial(3, constant=False)}
models = {
    "default": slic.discover(x[:300], t[:300], **options),
    "weak": slic.discover(x[:300], t[:300], method="weak", **options),
    "paper's method": slic.discover(x[:300], t[:300], method="paper", **options),
    "default, on the whole run": slic.discover(x, t, **options),
} | {
    f"default, on run {number}": slic.discover(run.x[:300], run.t[:300], **options)
    for number, run in enumerate(others, start=2)
}
terms = {name: dict(zip(m.terms, map(float, m.coefficients[:, 0]))) for name, m in models.items()}
for name, model in models.items():
    print(f"{name}:\n{model}")
for name, each in (terms | {"the paper's Eq. 8": PAPER}).items():
    print(
        "{}: median error {:.1f}% in amplitude, {:.1f}° in phase".format(name, *median_errors(each))
    )

figure, axes = plt.subplot_mosaic("ff;ap", figsize=(9, 6), layout="constrained")
plot.forecast(models["default"], x[:900], t[:900], ax=axes["f"]).axvspan(
    t[0], t[299], color="0.92", zorder=0
)
axes["f"].set_title("Trained on the shaded part")
for colour, (drive, measured) in enumerate(datasets.sloshing_forced().items()):
    frequency, *curves = response(terms["default"], drive)
    for ax, curve, points in zip((axes["a"], axes["p"]), curves, measured[1:]):
        ax.plot(frequency, curve, color=f"C{colour}", label=f"drive {drive}%")
        ax.plot(measured.frequency, points, ".", color=f"C{colour}")
        ax.set(xlim=(0.9, 1.06), xlabel="frequency / natural frequency")
axes["a"].set_ylabel("amplitude (% of width)")
axes["p"].set_ylabel("phase (°)")
axes["a"].legend()
figure.savefig("sloshing.png", dpi=120)
