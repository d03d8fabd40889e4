import os
import tempfile

import jax
import pytest
from hypothesis import settings

# Compiling is nearly all of the tests' time. These flags halve it for what the tests `jit`.
flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if jax.__version__.startswith("0.10."):
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", flags)
jax.config.update("jax_enable_x64", True)
settings.register_profile("quick", max_examples=10, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """All workers and examples share their compiled programs, and none touches the user's."""
    if "SLIC_JAX_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["SLIC_JAX_CACHE"] = folder.name


@pytest.fixture(scope="session")
def datasets():
    """The loaders of outside data, which tests read from a local folder and never download."""
    if not os.path.isdir(os.environ.get("SLIC_JAX_DATA", "")):
        pytest.skip("needs the outside data: set SLIC_JAX_DATA to a folder that holds it")
    from slic_jax import datasets

    return datasets
