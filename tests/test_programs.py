"""Compiled programs in memory and on disk, and what a fit leaves of the process's settings."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from problems import fit_lv
from threadpoolctl import threadpool_info, threadpool_limits

import slic_jax as slic
from slic_jax._runtime import cache, programs
from slic_jax._runtime.precision import precision_for

pytestmark = pytest.mark.newest
TRACED = []


@programs.program
def doubled(x):
    TRACED.append(x.shape)
    return 2 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIC_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def traces_in_a_new_process(size=3):
    for key in [key for key in programs._BUILT if "doubled" in key[0]]:
        del programs._BUILT[key]
    TRACED.clear()
    with precision_for():
        np.testing.assert_array_equal(doubled(np.ones(size)), 2)
    return len(TRACED)


def test_a_later_process_reads_the_program_from_a_private_folder(folder):
    assert [traces_in_a_new_process(), traces_in_a_new_process()] == [1, 0]
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("fault", ["damaged", "shared", "off", "no folder", "other processor"])
def test_a_cache_that_cannot_be_used_costs_only_time(fault, folder, monkeypatch):
    traces_in_a_new_process()
    (entry,) = folder.iterdir()
    if fault == "damaged":
        entry.write_bytes(entry.read_bytes()[:-9])
    elif fault == "shared":
        folder.chmod(0o777)
    elif fault == "other processor":
        monkeypatch.setattr(cache, "_INSTALLATION", b"other")
    else:
        monkeypatch.setenv("SLIC_JAX_CACHE", "off" if fault == "off" else str(entry / "inside"))
    assert traces_in_a_new_process() == 1


def test_the_cache_is_bounded_and_drops_the_longest_unused(folder, monkeypatch):
    traces_in_a_new_process(3)
    (first,) = folder.iterdir()
    os.utime(first, (0, 0))
    monkeypatch.setattr(cache, "_MOST_BYTES", 1.5 * first.stat().st_size)
    traces_in_a_new_process(4)
    assert len(list(folder.iterdir())) == 1 and not first.exists()


def test_new_names_compile_nothing():
    expected, built = fit_lv().coefficients, set(programs._BUILT)
    np.testing.assert_array_equal(fit_lv(names=["lynx", "a hare"]).coefficients, expected)
    assert set(programs._BUILT) == built


def test_a_users_copy_of_slic_is_slic():
    own = lambda c: c.n * jnp.log(c.mse * c.k)
    np.testing.assert_array_equal(fit_lv(criterion=own).coefficients, fit_lv().coefficients)
    x = np.random.default_rng(0).standard_normal(2000)
    y = 2 * x + 2.2 * np.random.default_rng(1).standard_normal(2000)
    assert slic.discover_function(x, y, criterion=own).coefficients[1, 0] > 1.9


def test_fits_in_threads_leave_blas_as_they_found_it():
    fit_lv()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        list(pool.map(lambda _: fit_lv(), range(20)))
        assert threadpool_info() == before
