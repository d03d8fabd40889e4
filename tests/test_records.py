"""Data as people hold it: irregular, holed, spiky, weighted, labelled or wrong."""

import numpy as np
import pandas as pd
import pytest
from problems import (
    LV,
    LV_CLEAN,
    LV_TIMES,
    LV_TRUTH,
    QUADRATIC,
    assert_equations,
    equations,
    fit_lv,
    lotka_volterra,
    mentions,
    noisy,
)

import slic_jax as slic

BOTH = pytest.mark.parametrize("method", ["auto", "weak"])


def assert_same(model, other, rtol=1e-9):
    np.testing.assert_allclose(model.coefficients, other.coefficients, rtol=rtol)


def test_clean_data_gets_no_notes():
    assert fit_lv().notes == ()


@BOTH
def test_holes_are_filled_and_a_long_gap_is_not_bridged(method):
    x = np.where(np.random.default_rng(0).random(LV.shape) < 0.1, np.nan, LV)
    x[600:750] = np.nan
    x[750:] = np.where(np.isnan(x[750:]), np.nan, noisy(lotka_volterra((2, 3), LV_TIMES[:750])))
    model = fit_lv(x, method=method)
    assert_equations(model, LV_TRUTH, 0.01)
    assert mentions(model, "Missing cells filled") and mentions(model, "dropped", "15")
    assert model.adequate


def test_channels_sampled_in_turn():
    x = LV.copy()
    x[::2, 0] = x[1::2, 1] = np.nan
    assert_equations(fit_lv(x), LV_TRUTH, 0.01)


@BOTH
@pytest.mark.parametrize("seed", range(3))
def test_spikes_are_replaced(method, seed):
    rng = np.random.default_rng(seed)
    spikes = rng.random(LV.shape) < 0.01
    spikes[0, 0] = spikes[-1, 1] = spikes[700, 0] = spikes[701, 0] = True
    model = fit_lv(LV + 10 * LV.std(axis=0) * spikes * rng.choice([-1, 1], LV.shape), method=method)
    assert_equations(model, LV_TRUTH, 0.01)
    assert mentions(model, "Spikes", str(spikes.sum()))


@BOTH
@pytest.mark.parametrize("level", [0, 0.01])
def test_random_times(method, level):
    t = np.sort(np.random.default_rng(0).uniform(0, 30, 1500))
    assert_equations(
        fit_lv(noisy(lotka_volterra(t=t), level), t, method=method), LV_TRUTH, max(level, 1e-4)
    )


def test_a_jump_in_time_is_not_bridged():
    t = np.append(LV_TIMES[:750], 100 + LV_TIMES[:750])
    model = fit_lv(np.concatenate([LV[:750], LV[:750]]), t)
    assert_equations(model, LV_TRUTH, 0.01)
    assert mentions(model, "Long gaps", "1")


def test_rounded_and_distant_stamps_give_the_answer_of_exact_ones():
    t = np.arange(1500) / 30
    assert_same(fit_lv(t=t.round(3)), fit_lv(t=t), 1e-6)
    assert_same(fit_lv(t=1.7e9 + LV_TIMES), fit_lv(), 1e-7)
    assert_same(fit_lv(t=LV_TIMES.astype(np.float32)), fit_lv(), 1e-7)


def test_runs_of_different_lengths_and_steps():
    runs = [
        noisy(lotka_volterra(t=0.01 * np.arange(900))),
        noisy(lotka_volterra((1, 1), 0.05 * np.arange(400))),
    ]
    assert_equations(fit_lv(runs, [0.01, 0.05]), LV_TRUTH, 0.01)


@BOTH
def test_many_short_runs(method):
    starts = np.random.default_rng(0).uniform(0.5, 6, (100, 2))
    clean = np.stack([lotka_volterra(start, 0.05 * np.arange(8)) for start in starts])
    x = clean + 0.01 * np.random.default_rng(1).standard_normal(clean.shape)
    assert_equations(fit_lv(x, 0.05, method=method), LV_TRUTH, 0.03)


def test_array_kinds_give_the_same_answer():
    counts = np.round(1000 * LV)
    for x in counts.astype(int), counts.astype(np.float32), counts.tolist(), [counts], counts[None]:
        assert_same(fit_lv(x), fit_lv(counts))
    holed = np.where(np.arange(1500)[:, None] % 50 == 7, np.nan, LV)
    for x in (
        np.ma.array(np.nan_to_num(holed, nan=-999), mask=np.isnan(holed)),
        pd.DataFrame(holed).astype("Float64"),
    ):
        assert_same(fit_lv(x), fit_lv(holed))


def test_data_frames_give_names_and_times():
    stamps = pd.Timestamp("2024-03-31", tz="Europe/Paris") + pd.to_timedelta(
        20 * np.arange(1500), "ms"
    )
    frame = pd.DataFrame(LV, stamps, ["prey count", "lynx"])
    for x, t in (
        (frame, None),
        (frame, frame.index),
        (frame.tz_localize(None).reset_index(), "index"),
    ):
        model = fit_lv(x, t, method="weak")
        assert model.terms[4] == "prey count*lynx"
        assert_same(model, fit_lv(method="weak"))
    swapped = fit_lv([frame[:700], frame[700:][["lynx", "prey count"]]], None, method="weak")
    assert_same(swapped, fit_lv([LV[:700], LV[700:]], 0.02, method="weak"))
    np.testing.assert_allclose(model.predict(frame[["lynx", "prey count"]]), model.predict(LV))


def test_a_run_of_zero_weight_is_left_out():
    model = fit_lv([LV, LV[::-1] ** 2], weights=[1, 0])
    assert_same(model, fit_lv())
    assert mentions(model, "x[1] has zero weight")


@BOTH
def test_weights_discount_poor_samples(method):
    poor = np.arange(1500) >= 700
    x = np.where(poor[:, None], noisy(LV_CLEAN, 0.5, 1), LV)
    assert_equations(fit_lv(x, weights=np.where(poor, 1 / 2500, 1), method=method), LV_TRUTH, 0.01)


def test_zeros_give_an_empty_equation_that_prints_and_simulates():
    model = fit_lv(np.zeros((50, 2)), 0.1)
    assert str(model).startswith("x_t = 0\ny_t = 0")
    np.testing.assert_array_equal(model.simulate([1, 2], [0, 1]).states, [[1, 2], [1, 2]])


def test_a_dead_channel_gets_an_empty_equation_and_a_note():
    model = fit_lv(np.column_stack([LV, np.full(1500, 3.0)])[:1100], 0.02)
    assert_equations(model, [*LV_TRUTH, {}], 0.01)
    assert mentions(model, "1 and z are twins") and model.adequate


def test_too_few_rows_are_named_with_the_channels_that_clash():
    x = np.cumsum(np.random.default_rng(0).standard_normal((200, 25)), axis=0)
    x[:, 3], x[:, 9] = 2.0, x[:, 5]
    model = slic.discover(x, 0.1, library=QUADRATIC, method="weak")
    assert np.isfinite(model.coefficients).all()
    assert (
        mentions(model, "Too few rows", "351")
        and mentions(model, "1 and x3")
        and mentions(model, "x5 and x9")
    )


def test_ten_samples_give_a_fit():
    model = fit_lv(np.exp(-np.outer(0.2 * np.arange(10), [1, 2.5])), 0.2)
    assert equations(model)[0] == {"x": pytest.approx(-1, rel=1e-3)}


def changed(array, index, value):
    array = np.array(array)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("x", "t", "options", "message"),
    [
        ([], 0.1, {}, "x is empty"),
        (np.zeros((0, 2)), 0.1, {}, "x is empty"),
        (LV[:2], 0.1, {}, "least length is 3"),
        (LV[:5], 0.1, {"method": "weak"}, "too short for method"),
        (LV.T, LV_TIMES, {}, "x looks transposed"),
        (LV.T, 0.02, {}, "x looks transposed"),
        (list(LV.T), LV_TIMES, {"names": ["a", "b"]}, "x looks transposed"),
        (LV[None, None], 0.1, {}, "x must have shape"),
        (LV.astype(str), 0.1, {}, "x must hold numbers"),
        (pd.DataFrame({"a": LV[:, 0], "site": "north"}), 0.1, {}, "x must hold numbers.*north"),
        (LV * 1j, 0.1, {}, "x is complex"),
        (changed(LV, (7, 1), np.inf), 0.1, {}, r"x\[7, 1\] is inf"),
        (changed(LV, np.s_[1:, 1], np.nan), 0.1, {}, "column 1 of x has only 1"),
        ([LV, LV[:, :1]], 0.1, {}, r"x\[1\] has 1 states"),
        (LV, None, {}, "t is missing"),
        (pd.DataFrame(LV), None, {}, "t is missing"),
        (np.zeros((20_000, 60)), 1, {"library": slic.Polynomial(1)}, "x is too large"),
        (LV, 0, {}, "t is a step"),
        (LV, np.ones(1500), {}, r"t\[1\].*repeats"),
        (LV, changed(LV_TIMES, 41, LV_TIMES[40]), {}, r"t\[41\].*repeats"),
        (LV, changed(LV_TIMES, 41, 0), {}, r"t\[41\].*earlier"),
        (LV, changed(LV_TIMES, 41, np.nan), {}, r"t\[41\] is nan"),
        (LV, LV_TIMES[:-1], {}, "t has 1499 times for 1500 samples"),
        ([LV, LV], [LV_TIMES] * 3, {}, "t has 3 entries for 2 runs"),
        (LV, 0.1, {"names": ["a"]}, "names has 1 entries"),
        (LV, 0.1, {"names": ["a", "a"]}, "'a' is used for two"),
        (LV, 0.1, {"inputs": {"u": np.ones(3)}}, r"inputs\['u'\]"),
        (LV, 0.1, {"weights": -1}, "weights must not be negative"),
        (LV, 0.1, {"order": 3}, "order must be 1 or 2"),
        (LV, 0.1, {"method": "week"}, "Did you mean 'weak'"),
        (
            -LV,
            0.1,
            {"library": slic.Terms("x", "log(y)"), "method": "weak"},
            r"log\(y\) cannot be evaluated",
        ),
    ],
)
def test_bad_input_names_the_argument_and_the_cause(x, t, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        slic.discover(x, t, **options)
