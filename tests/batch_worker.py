"""One process of a test on several devices or hosts: FOLDER DEVICES [ADDRESS RANK]."""

import sys
from pathlib import Path

import jax
import numpy as np

import slic_jax as slic
from slic_jax._batch import mapping

folder, devices, *host = sys.argv[1:]
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", int(devices))
if host:
    jax.distributed.initialize(
        host[0],
        2,
        int(host[1]),
        coordinator_bind_address=host[0],
        cluster_detection_method="deactivate",
    )
else:
    mapping._worth_sharding = lambda: True  # Treat the simulated devices as accelerators.
models = []


def watched(x, t):
    model = slic.discover(x, t, library=slic.Polynomial(2), method="weak")
    models.append(model)
    return model


batch = slic.discover_batch(np.load(Path(folder) / "xs.npy"), 0.02, using=watched)
if host:
    assert len(models) == 4, "each host should fit half of the seven replicates"
else:
    assert len(models[0].coefficients.val.sharding.device_set) == 4
np.save(Path(folder) / f"{jax.process_index()}.npy", batch.coefficients)
