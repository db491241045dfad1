"""One process of a two-process cluster, in which process 0 fails to commit a checkpoint.

Arguments: the process id, the coordinator's address and the checkpoint directory, beside which it writes `error.txt`.
"""

import sys
import time

import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from radt5_jax import Runtime, UserError
from radt5_jax.config.schema import MeshConfig
from radt5_jax.distributed.devices import initialize_devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.storage import write_text
from radt5_jax.training.checkpoints import CheckpointStore


def raise_disk_full(*_):
    raise OSError("No space left on device")


def main():
    process_id, coordinator, directory = sys.argv[1:]
    devices = initialize_devices(Runtime(coordinator=coordinator, processes=2, process_id=int(process_id)))
    array = Partitioner.from_devices(devices, MeshConfig()).make_per_device_array(np.ones(3, np.float32))
    ocp.PyTreeCheckpointHandler.finalize = raise_disk_full  # Only process 0 calls it.
    store = CheckpointStore(epath.Path(directory))
    store.save(1, {"params": {"kernel": array}}, {}, {})
    try:
        while True:
            store.raise_if_save_failed()
            time.sleep(0.01)
    except UserError as error:
        write_text(epath.Path(directory).with_name("error.txt"), str(error))


if __name__ == "__main__":
    main()
