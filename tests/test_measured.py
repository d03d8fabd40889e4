"""Real measurements, and the loaders that fetch them."""

import functools
import hashlib
import http.server
import threading

import jax
import pytest
from problems import QUADRATIC, equations, mentions

import slic_jax as slic
import slic_jax.datasets

CUBIC = {"order": 2, "library": slic.Polynomial(3, constant=False)}


def assert_duffing(model):
    found = equations(model)[0]
    assert len(found) <= 4 and found["x**3"] > 0
    assert found["x"] == pytest.approx(-60.87, rel=0.01)
    assert -0.16 < found["x_t"] < -0.12


@pytest.mark.slow
def test_sloshing_is_a_duffing_oscillator_under_jit(datasets):
    x, t, _ = datasets.sloshing_decay()[0]
    model = jax.jit(lambda x: slic.discover(x, t[:300], **CUBIC))(x[:300])
    assert_duffing(model)
    assert "x*x_t**2" in equations(model)[0] or mentions(model, "x**3", "x*x_t**2")


@pytest.mark.parametrize("run", range(3))
def test_whole_sloshing_records_gather_no_extra_terms(datasets, run):
    x, t, _ = datasets.sloshing_decay()[run]
    model = slic.discover(x, t, **CUBIC)
    assert_duffing(model)
    assert mentions(model, "x**3", "x*x_t**2")


def test_the_papers_method_gives_the_papers_equation(datasets):
    x, t, _ = datasets.sloshing_decay()[0]
    model = slic.discover(x[:300], t[:300], method="paper", **CUBIC)
    assert_duffing(model)
    assert set(equations(model)[0]) == {"x", "x_t", "x**3"}


@pytest.mark.parametrize("method", ["auto", "weak"])
def test_the_pendulum_from_its_angle_alone(datasets, method):
    x, t, _ = datasets.pendulum()
    library = slic.Polynomial(1) + slic.Fourier(2, of=["x"])
    found = equations(slic.discover(x, t, order=2, library=library, method=method))[0]
    assert len(found) <= 3 and found["x_t"] < 0
    assert found["sin(x)"] == pytest.approx(64.22, rel=0.01)


def test_lynx_and_hare(datasets):
    model = slic.discover(*datasets.lynx_hare(1900)[:2], library=QUADRATIC)
    assert [set(each) for each in equations(model)] == [{"x", "x*y"}, {"y", "x*y"}]
    assert not slic.discover(*datasets.lynx_hare(1845)[:2], library=QUADRATIC).adequate


def test_loaders_give_the_documented_sizes(datasets):
    assert sum(len(response.phase) for response in datasets.sloshing_forced().values()) == 82
    assert datasets.tycho_mars().x.shape == (350,)
    assert datasets.lynx_hare(1900).x[0].tolist() == [30, 4]
    assert datasets.kuramoto_sivashinsky().u.shape == (301, 256)


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """A loopback server that holds one small file in place of a real one."""
    served = tmp_path / "served" / "A=1%.txt"
    served.parent.mkdir()
    served.write_text("1845 2 3\n1846 4 5\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        entry = (served.name, hashlib.sha256(served.read_bytes()).hexdigest())
        monkeypatch.setattr(slic.datasets, "_FILES", {"lynx_hare_1845.txt": entry})
        monkeypatch.setattr(slic.datasets, "_ORIGIN", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("SLIC_JAX_DATA", raising=False)
        yield served
        server.shutdown()


def test_a_file_is_downloaded_once(origin):
    assert slic.datasets.lynx_hare(1845).x.tolist() == [[2, 3], [4, 5]]
    origin.unlink()
    assert slic.datasets.lynx_hare(1845).t.tolist() == [1845, 1846]


def test_a_changed_download_is_refused(origin):
    origin.write_text("1845 0 0\n")
    with pytest.raises(ValueError, match="SHA256"):
        slic.datasets.lynx_hare(1845)


def test_a_local_folder_is_checked_and_never_written(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("SLIC_JAX_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="SLIC_JAX_DATA"):
        slic.datasets.lynx_hare(1845)
    (tmp_path / "lynx_hare_1845.txt").write_text("mine")
    with pytest.raises(ValueError, match="checksum"):
        slic.datasets.lynx_hare(1845)
    assert (tmp_path / "lynx_hare_1845.txt").read_text() == "mine"
