"""Measured and published data sets, fetched from their authors' repositories on first use.

Files are checked against their SHA-256 sums and cached. If the environment variable
`SLIC_JAX_DATA` names a folder, files are read from there and nothing is downloaded. Please credit
the authors named in each loader.
"""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pooch
from scipy.io import loadmat

_ORIGIN = "https://raw.githubusercontent.com"
_SLOSHING = "haller-group/SSMLearn/a333ae68d9ecc4be0b349b8ed78eb206bcddfaff/examples/sloshing/data"
_PDE_FIND = "snagcliffs/PDE-FIND/86911349b9fac82996e35465a13d06205730cc05/Datasets"
_FILES = {
    "sloshing_decay.mat": (
        f"{_SLOSHING}/xData.mat",
        "3cabb5e5503737358b6dc7ad0ee9754ce6f17a985ad3afa6f74ee441ee795b4f",
    ),
    "sloshing_forced_0.09.txt": (
        f"{_SLOSHING}/Measurements_A=0.09%.txt",
        "c6848949e75814f63f44ae3c8563281d2aa834f60ea438c60cbc198af79ee13a",
    ),
    "sloshing_forced_0.17.txt": (
        f"{_SLOSHING}/Measurements_A=0.17%.txt",
        "6268f08ef5f85a4ebc0dc6941cb2fc0584502f27fa3cf1f7f6d3062b5eb26cff",
    ),
    "sloshing_forced_0.32.txt": (
        f"{_SLOSHING}/Measurements_A=0.32%.txt",
        "57aaa585426342b9ff11b3aa9a9a328aa7056c086e6c6d1df5750f6bafba8721",
    ),
    "pendulum.mat": (
        "dynamicslab/MultiArm-Pendulum/e99a7e13fe2adc8fc647321a156b6cb59a48a698/"
        "ParameterEstimation/SinglePendulum/SinglePendulumDataForParameterEstimation.mat",
        "f3b8cdda4a6e86405ec37ff32b98be76fd37806a609cba7870628c1e40377a98",
    ),
    "lynx_hare_1845.txt": (
        "pyro-ppl/datasets/a32915c210878a1d4a36adcdc7d3448f89d5e4ee/LynxHare.txt",
        "47d957b8eb72d772d87a514e9afc8be03586eb314c49a8ae0a4adcbe58b2164f",
    ),
    "lynx_hare_1900.csv": (
        "stan-dev/example-models/2847a61097354785ceda9fba40c7f761d6664491/"
        "knitr/lotka-volterra/hudson-bay-lynx-hare.csv",
        "66d3b24d30221a5654ab48cc461ea1d3f725f8f5719016f702cfb56610b4ee63",
    ),
    "tycho_mars.csv": (
        "yoavfreund/TychoBrahe/4632b0e082165a1f407244a3dac7fd9c7c4490e5/mars.csv",
        "1e77b08537a1e08e1a58de38a3dffb14f4abea439673e5feed1d97dd76d3fa61",
    ),
    "burgers.mat": (
        f"{_PDE_FIND}/burgers.mat",
        "a3e94965062ff4fc4b473c0909e0b1fb891dbc740dd7359743f38b351a281b8e",
    ),
    "kdv.mat": (
        f"{_PDE_FIND}/kdv.mat",
        "e858b69d5c6dbf867dadb889cdd22fb598b3e48625042594378817750a153d4f",
    ),
    "nls.mat": (
        f"{_PDE_FIND}/nls.mat",
        "69557d29360eed330379c0ae03527eae3df747e49e72f512171f663b1d78956f",
    ),
    "ks.mat": (
        "MathBioCU/WSINDy_PDE/d9296be4c17c5e0b4df14472f4cd8276a8ae4eed/datasets/KS.mat",
        "afa3430910edf118d4c6c425a2cfb79a69f788755bc37c32b628f11d2dfe0c36",
    ),
}


class Series(NamedTuple):
    """One run: `x` has shape (time,) or (time, states)."""

    x: np.ndarray
    t: np.ndarray
    names: tuple[str, ...]


class Field(NamedTuple):
    """A field of shape (time, *space) and its coordinates, in the order `discover_pde` takes."""

    u: np.ndarray
    t: np.ndarray
    grid: tuple[np.ndarray, ...]


class Response(NamedTuple):
    """Steady responses of the sloshing tank to one drive amplitude."""

    frequency: np.ndarray
    """The drive's frequency over the natural frequency."""
    amplitude: np.ndarray
    """In percent of the tank's width."""
    phase: np.ndarray
    """In degrees."""


def fetch(name: str) -> Path:
    """The local path of one raw file, downloaded if need be and checked."""
    path, checksum = _FILES[name]
    if not (folder := os.environ.get("SLIC_JAX_DATA")):
        url = f"{_ORIGIN}/{quote(path)}"
        return Path(pooch.retrieve(url, checksum, fname=name, path=pooch.os_cache("slic_jax")))
    file = Path(folder) / name
    if not file.is_file():
        raise FileNotFoundError(
            f"SLIC_JAX_DATA is set to {folder}, which has no {name}. Unset it to download the file."
        )
    if pooch.file_hash(str(file)) != checksum:
        raise ValueError(f"{file} does not match its checksum: it is damaged or another file.")
    return file


def sloshing_decay() -> list[Series]:
    """Three free decays of water in a tank: its centre of mass in % of the width, time in seconds.

    Bäuerlein and Avila, J. Fluid Mech. 925 (2021) A22.
    """
    return [
        Series(x.ravel(), t.ravel(), ("x",))
        for t, x in loadmat(fetch("sloshing_decay.mat"))["xData"]
    ]


def sloshing_forced() -> dict[float, Response]:
    """The same tank driven at three amplitudes (the keys, in % of its width): 82 points in all.

    Bäuerlein and Avila, J. Fluid Mech. 925 (2021) A22.
    """
    files = {drive: fetch(f"sloshing_forced_{drive}.txt") for drive in (0.09, 0.17, 0.32)}
    return {
        drive: Response(*np.loadtxt(file, skiprows=1, unpack=True)) for drive, file in files.items()
    }


def pendulum() -> Series:
    """The angle of a free pendulum from upright, in radians, every millisecond for 55 seconds.

    Kaheman et al., arXiv:2205.06231.
    """
    file = loadmat(fetch("pendulum.mat"))
    pieces = [piece[0] for piece in (*file["Y_id"].ravel(), *file["Y_vad"].ravel())]
    angle = np.concatenate(pieces)
    return Series(angle, 1e-3 * np.arange(len(angle)), ("x",))


def lynx_hare(start: int = 1900) -> Series:
    """Thousands of pelts a year. The series that start in 1900 and in 1845 are different records.

    Hudson's Bay Company records, via Howard (2009) for 1900–1920 and Odum for 1845–1935.
    """
    if start == 1900:
        year, lynx, hare = np.loadtxt(
            fetch("lynx_hare_1900.csv"), delimiter=",", skiprows=3, unpack=True
        )
    elif start == 1845:
        year, hare, lynx = np.loadtxt(fetch("lynx_hare_1845.txt"), unpack=True)
    else:
        raise ValueError(f"start must be 1900 or 1845; got {start!r}.")
    return Series(np.stack([hare, lynx], axis=1), year, ("hare", "lynx"))


def tycho_mars() -> Series:
    """The declination of Mars in degrees against days since 1 AD, averaged where times repeat.

    Observed by Tycho Brahe from 1582 to 1600, and transcribed by Wayne Pafko.
    """
    days, declination = np.loadtxt(
        fetch("tycho_mars.csv"), delimiter=",", quotechar='"', comments=None,
        skiprows=6, usecols=(13, 19), encoding="latin-1", unpack=True,
    )  # fmt: skip
    times, which = np.unique(days, return_inverse=True)
    return Series(np.bincount(which, declination) / np.bincount(which), times, ("declination",))


def _field(file: dict, u: np.ndarray) -> Field:
    return Field(u, file["t"].ravel().astype(float), (file["x"].ravel(),))


def burgers() -> Field:
    """u_t = −u u_x + 0.1 u_xx. Rudy et al., Sci. Adv. 3 (2017) e1602614."""
    file = loadmat(fetch("burgers.mat"))
    return _field(file, file["usol"].real.T)


def kdv() -> Field:
    """u_t = −6 u u_x − u_xxx, with two solitons. Rudy et al., Sci. Adv. 3 (2017) e1602614."""
    file = loadmat(fetch("kdv.mat"))
    return _field(file, file["usol"].real.T)


def nonlinear_schrodinger() -> Field:
    """i ψ_t = −ψ_xx / 2 − |ψ|² ψ, complex. Rudy et al., Sci. Adv. 3 (2017) e1602614."""
    file = loadmat(fetch("nls.mat"))
    return _field(file, file["usol"])


def kuramoto_sivashinsky() -> Field:
    """u_t = −u u_x − u_xx − u_xxxx. Messenger and Bortz, J. Comput. Phys. 443 (2021) 110525."""
    file = loadmat(fetch("ks.mat"))
    return _field(file, file["U_exact"][0, 0].T)
