"""Times and labels, as the reader hands them on."""

import datetime as dt
import zoneinfo

import numpy as np
import pandas as pd
import pytest

import slic_jax as slic
from slic_jax._data.reading import read
from slic_jax._pointwise.points import paired

X = np.arange(24.0).reshape(12, 2)
FRAME = pd.DataFrame(X, columns=["hare", "lynx"])
TIMED = FRAME.set_axis(0.5 * np.arange(12))
YEARLY = FRAME.set_axis(pd.Index(1900 + np.arange(12), name="year"))
U = 100.0 + np.arange(12)
DAY, PARIS = 86400, zoneinfo.ZoneInfo("Europe/Paris")
HOURS = [dt.datetime(2024, 3, 30, 20, tzinfo=dt.UTC) + dt.timedelta(hours=i) for i in range(12)]
AGES = np.datetime64("1700-01-01") + 16_000 * np.arange(12)


def run(x, t=None, inputs=None, weights=None):
    return read(x, t, None, inputs, weights).runs[0]


@pytest.mark.parametrize(
    ("t", "step"),
    [
        (pd.Timedelta(2500, "ns"), 2.5e-6),
        (np.timedelta64(2500, "ps"), 2.5e-9),
        (dt.timedelta(days=200_000), 200_000 * DAY),
        ([pd.Timedelta(2500 * i, "ns") for i in range(12)], 2.5e-6),
        (pd.date_range("2024", periods=12, freq="2500ns", tz=PARIS), 2.5e-6),
        (list(pd.date_range("2024", periods=12, freq="2500ns")), 2.5e-6),
        (pd.Series(pd.date_range("2024-03-30 20:00", periods=12, freq="h", tz=PARIS)), 3600),
        ([hour.astimezone(PARIS) for hour in HOURS], 3600),
        (AGES, 16_000 * DAY),
        (AGES.tolist(), 16_000 * DAY),
        (pd.DatetimeIndex(AGES.astype("M8[ns]")), 16_000 * DAY),
        (np.datetime64("0800") + 400 * np.arange(12), 146_097 * DAY),
    ],
)
def test_dates_and_durations_count_in_seconds(t, step):
    np.testing.assert_allclose(run(X, t).times, step * np.arange(12), rtol=1e-9)


def test_times_without_a_length_are_refused():
    with pytest.raises(ValueError, match="months or years"):
        run(X, np.timedelta64(1, "M"))
    with pytest.raises(ValueError, match=r"t\[3\] is nan"):
        run(X, np.where(np.arange(12) == 3, np.datetime64("NaT"), AGES))


def test_row_numbers_are_never_taken_for_times():
    for rows in FRAME.mask(FRAME == 6).dropna(), FRAME[FRAME.hare > 0], FRAME[::-1].sort_index():
        with pytest.raises(TypeError, match="t is missing.*row numbers"):
            run(rows)
    np.testing.assert_array_equal(run(YEARLY).times, 1900 + np.arange(12))


def test_a_set_of_names_is_refused():
    for call in (
        lambda names: slic.discover(X, 1, names=names),
        lambda names: slic.discover_pde(np.ones((9, 4, 2)), 1, np.arange(4), names=names),
        lambda names: slic.sparse_regression(X, U, terms=names),
        lambda names: slic.Function("f", max, of=names),
    ):
        with pytest.raises(TypeError, match="is a set, which has no order"):
            call({"hare", "lynx"})


@pytest.mark.parametrize(
    ("x", "t", "u", "expected"),
    [
        (TIMED, None, pd.Series(U, TIMED.index)[::-1], U),
        (TIMED.iloc[1:], None, pd.Series(U, TIMED.index), U[1:]),
        (TIMED, None, pd.Series(U, TIMED.index).iloc[1:], [np.nan, *U[1:]]),
        (TIMED, None, pd.Series(U), U),
        (YEARLY, None, pd.Series(U, 1900 + np.arange(12))[::-1], U),
        (FRAME.drop(4), 1, pd.Series(U), np.delete(U, 4)),
        (FRAME, 1, pd.Series(U).sample(frac=1, random_state=0), U),
        (TIMED.reset_index(), "index", pd.Series(U)[::-1], U),
        (TIMED.reset_index(), "index", pd.Series(U, TIMED.index)[::-1], U),
    ],
)
def test_a_series_is_aligned_with_the_frame(x, t, u, expected):
    for inputs in {"u": u}, u.to_frame("u"):
        np.testing.assert_array_equal(run(x, t, inputs).values[:, -1], expected)


def test_times_weights_and_targets_are_aligned_too():
    backwards = pd.Series(U)[::-1]
    data = read(FRAME, backwards, None, None, backwards)
    np.testing.assert_array_equal([data.runs[0].times, data.runs[0].weights[:, 0]], [U, U])
    np.testing.assert_array_equal(paired(data, backwards, "y").targets[0, :12], U)


def test_a_series_with_other_labels_is_refused():
    for index in 50.0 + np.arange(12), pd.DatetimeIndex(HOURS), np.zeros(12):
        with pytest.raises(ValueError, match=r"inputs\['u'\] cannot be aligned"):
            run(TIMED, inputs={"u": pd.Series(U, index)})
