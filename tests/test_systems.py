"""Benchmark systems, metrics, noise studies and pictures."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from problems import LV, LV_CLEAN, LV_TIMES, fit_lv, solve

import slic_jax as slic
from slic_jax import metrics, plot, systems

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    ("system", "field", "start"),
    [
        (
            systems.rossler,
            lambda _, s: [-s[1] - s[2], s[0] + 0.2 * s[1], 0.5 + s[2] * (s[0] - 5.7)],
            [1, 2, 3],
        ),
        (systems.pendulum, lambda _, s: [s[1], -4 * np.sin(s[0])], [2, 0]),
    ],
)
def test_systems_match_scipy(system, field, start):
    expected = solve(field, start, system.t)[:, : len(system.names)]
    np.testing.assert_allclose(system.solve(start), expected, atol=1e-6)


def test_noise_has_one_size_for_each_run():
    x = np.stack([LV_CLEAN, 10 * LV_CLEAN])
    sigma = np.std(systems.add_noise(jax.random.key(0), x, 0.2) - x, axis=1)
    np.testing.assert_allclose(
        sigma, 0.2 * LV_CLEAN.std(axis=0).mean() * np.array([[1, 1], [10, 10]]), rtol=0.05
    )


def test_metrics_by_hand():
    true, found = np.array([[2.0, 0], [0, -2], [0, 0]]), np.array([[1.0, 0.5], [0, 0], [0, 0]])
    both = np.stack([found, true])
    np.testing.assert_allclose(metrics.accuracy(both, true), [4 / 6, 1], rtol=1e-6)
    np.testing.assert_allclose(metrics.false_positive_rate(both, true), [1 / 4, 0])
    np.testing.assert_allclose(metrics.smae(both, true), [3.5 / 4, 0])
    assert metrics.exact_recovery(np.stack([found, 3 * true, np.nan * true]), true).tolist() == [
        False,
        True,
        False,
    ]


def test_a_noise_study_worsens_with_noise_and_is_drawn():
    study = systems.noise_study(
        systems.lotka_volterra, [0, 0.05, 30], key=jax.random.key(0), draws=4, method="weak"
    )
    assert study.exact.tolist() == [[1, 1, 0]] and np.all(np.diff(study.smae) > 0)
    np.testing.assert_allclose(
        plot.recovery(study).lines[0].get_xydata(), [[0, 1], [5, 1], [3000, 0]]
    )


def test_criteria_that_share_their_rows_score_as_they_do_alone():
    study = lambda *criteria: systems.noise_study(
        systems.lotka_volterra,
        [0.3],
        key=jax.random.key(0),
        criteria=criteria,
        draws=4,
        method="weak",
    )
    together = study("slic", "aic").smae
    np.testing.assert_allclose(together, [study("slic").smae[0], study("aic").smae[0]], rtol=1e-8)
    assert together[0] != together[1]


def test_pictures_show_the_model():
    model, (_, ax) = fit_lv(), plt.subplots()
    assert plot.forecast(model, LV, LV_TIMES, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[1].get_ydata(), LV_CLEAN[:, 0], atol=0.4)
    assert len(plot.coefficients(model).get_yticklabels()) == 4
    assert plot.scores(model).lines[1].get_xydata().tolist() == [[2, 0]]
    kernel = plot.kernel(slic.load(SAVED / "kernel-1.json")).collections[0].get_array()
    np.testing.assert_allclose(kernel, 1, rtol=0.01)
    u, t = systems.pdes.burgers.simulate(), systems.pdes.burgers.t
    np.testing.assert_array_equal(
        plot.field(slic.load(SAVED / "pde-1.json"), u, t).collections[0].get_array(), u
    )
    plt.close("all")


def test_fields_and_kernels_batch_through_the_same_code():
    burgers, constant = systems.pdes.burgers, systems.kernels.KERNELS["constant"]
    u, n = burgers.simulate(), constant.measure(0)
    fields = slic.discover_batch(np.stack([u, np.nan * u]), burgers.t, grid=burgers.grid)
    kernels = slic.discover_batch(np.stack([n, np.nan * n]), constant.t, using=slic.discover_kernel)
    assert fields.ok.tolist() == kernels.ok.tolist() == [True, False]
    np.testing.assert_allclose(fields[0].coefficients, burgers.coefficients, rtol=1e-3)
    assert kernels[0].chosen == ("constant",)


@pytest.mark.slow
def test_an_unknown_constant_in_a_pde():
    library = slic.Terms("u", "u_xx", "u/(a + u)", parameters={"a": (0.1, 3)})
    system = systems.PDESystem(
        ("u",),
        ({"u_xx": 0.05, "u/(0.5 + u)": -1},),
        lambda x: 2 + np.sin(x) + 0.5 * np.cos(3 * x),
        ((0, 2 * np.pi),),
        (60, 64),
        2,
    )
    u = systems.add_field_noise(jax.random.key(0), system.simulate(), 0.005, 1)
    model = slic.discover_pde(u, system.t, system.grid, library=library, method="weak")
    assert float(model.parameters["a"]) == pytest.approx(0.5, rel=0.05)
    np.testing.assert_allclose(model.coefficients[:, 0], [0, 0.05, -1], rtol=0.05)
