"""The examples, and the code in the README and the docs, all run."""

import re
import runpy
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]
EXPECTED = {
    "quickstart": r"y_t = 2\d\.\d+ x - [01]\.\d+ y - [01]\.\d+ x\*z\n",
    "calibrate_sensor": r"Learnt saturation 0\.1(49|50)",
    "kepler": r"three orbits:\nr_t = 1.000 rho\nrho_t = -1.000 1/r\*\*2 \+ 1.000 "
    r"1/r\*\*3\ntheta_t = 1.000 1/r\*\*2",
    "lynx_hare": r"lynx_t is not adequate",
    "pendulum": r"64\.\d+ sin\(x\)",
    "planets": r"rhoB_t = -39.48 1/rB\*\*2",
    "rosenzweig_macarthur": r"\na = 0\.(5[7-9]|6[0-2])",
}


@pytest.fixture(autouse=True)
def like_a_new_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    plt.switch_backend("Agg")
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)
    plt.close("all")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, request, capsys, tmp_path):
    if "datasets" in path.read_text():
        request.getfixturevalue("datasets")
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(EXPECTED.get(path.stem, r"\w+ = -?\d"), capsys.readouterr().out)
    assert path.stem == "quickstart" or list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, request, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "datasets" in code:
        request.getfixturevalue("datasets")
    (script := tmp_path / "page.py").write_text(code)
    assert "slic" in runpy.run_path(str(script))
