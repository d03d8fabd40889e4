import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import LV, LV_CLEAN, LV_TIMES, QUADRATIC, fit_lv, noisy

import slic_jax as slic

REPLICATES = np.stack([noisy(LV_CLEAN, 0.1, seed) for seed in range(7)])


def batch_of(xs, **options):
    return slic.discover_batch(xs, LV_TIMES, library=QUADRATIC, **options)


@given(st.integers(1, 7), st.integers(1, 8), st.sampled_from(["auto", "weak"]))
def test_a_batch_matches_a_loop(count, chunk_size, method):
    batch = batch_of(REPLICATES[:count], chunk_size=chunk_size, method=method)
    assert len(batch) == count
    for member, x in zip(batch, REPLICATES):
        jax.tree.map(np.testing.assert_array_equal, member, fit_lv(x, method=method))


def test_a_bad_replicate_fails_alone_and_summaries_skip_it():
    xs = REPLICATES.copy()
    xs[0], xs[3, 10, 1] = np.nan, np.inf
    batch = batch_of(xs)
    assert np.flatnonzero(~batch.ok).tolist() == [0, 3] and np.isnan(batch[3].coefficients).all()
    good = np.asarray(batch[batch.ok].coefficients)
    np.testing.assert_array_equal(good, batch_of(REPLICATES[[1, 2, 4, 5, 6]]).coefficients)
    np.testing.assert_array_equal(batch.inclusion, good[0] != 0)
    np.testing.assert_allclose(batch.median, np.median(good, axis=0))
    np.testing.assert_allclose(batch.spread, good.std(axis=0))
    assert str(batch).startswith("7 replicates, 2 failed, 5 adequate\nx_t: x in 100%")
    assert "No model was found" in str(batch[0])


def test_many_weak_fits_match_single_calls_even_where_one_needs_mending():
    xs = np.stack([noisy(LV_CLEAN, 0.1, seed) for seed in range(203)])
    xs[0], xs[30, 10, 1], xs[31, 700, 0], xs[202, 5, 0] = np.nan, np.nan, 500, np.inf
    batch = batch_of(xs, method="weak")
    assert np.flatnonzero(~batch.ok).tolist() == [0, 202]
    for i in 1, 29, 30, 31, 32, 201:
        alone = fit_lv(xs[i], method="weak")
        np.testing.assert_allclose(batch[i].coefficients, alone.coefficients, rtol=1e-9)
        assert batch[i].notes == alone.notes


def test_replicates_may_differ_in_length():
    batch = slic.discover_batch([LV, LV[:1400]], 0.02, library=QUADRATIC)
    np.testing.assert_array_equal(batch[1].coefficients, fit_lv(LV[:1400], 0.02).coefficients)


def test_mistakes_common_to_all_replicates_raise():
    with pytest.raises(ValueError, match="t has 1499 times"):
        slic.discover_batch(REPLICATES, LV_TIMES[1:])
    with pytest.raises(ValueError, match="xs must hold"):
        batch_of(REPLICATES[:0])
    with pytest.raises(IndexError):
        batch_of(REPLICATES)[7]


def run_workers(tmp_path, *argument_lists):
    np.save(tmp_path / "xs.npy", REPLICATES)
    worker = [sys.executable, Path(__file__).parent / "batch_worker.py", tmp_path]
    processes = [subprocess.Popen([*worker, *arguments]) for arguments in argument_lists]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    expected = batch_of(REPLICATES, method="weak").coefficients
    for rank in range(len(processes)):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected, rtol=1e-9)


def test_four_devices_share_a_batch(tmp_path):
    run_workers(tmp_path, ["4"])


def test_two_hosts_share_a_batch(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_workers(tmp_path, ["1", address, "0"], ["1", address, "1"])
