"""Several devices need a process of their own, which runs this file."""

import os
import subprocess
import sys

import numpy as np


def test_gopcs_sharded_over_devices_learn_what_they_do_alone():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def compare():
    from clouds import comb

    from hybridinr_jax.configs import presets
    from hybridinr_jax.fitting import devices, gopc
    from hybridinr_jax.signals import model
    from hybridinr_jax.signals.occupancy import octree
    from hybridinr_jax.signals.occupancy.walk import TileCodec

    def size(refiner, tiles):
        return len(refiner.enhancement) + len(TileCodec(refiner.model, refiner.enhancement).encode(*tiles))

    assert len(devices.split_along(0, 2).device_set) == 2 and len(devices.split_along(0, 3).device_set) == 1
    config, bank = presets.get_config("fast"), [model.named("dense-prior")]
    config.overfit.update(steps=64, min_nodes=0, optimiser="adam", rate=0.01)
    gopcs = [[octree.build(comb(50))], [octree.build(comb(60, 1)[:, ::-1])]]
    for tiles, together in zip(gopcs, gopc.fit(gopcs, config, bank), strict=True):
        (alone,) = gopc.fit([tiles], config, bank)
        assert together.enhancement
        np.testing.assert_allclose(size(together, tiles), size(alone, tiles), rtol=0.05)


if __name__ == "__main__":
    compare()
