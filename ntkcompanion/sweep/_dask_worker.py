"""Functions that run on a dask worker. The scheduler imports this module too, so torch is imported lazily."""

import pickle

from distributed import Status, Worker

GPU_RESOURCE = "ntkcompanion-gpu"  # the dask resource that a GPU task requires


async def register_gpu_resource(dask_worker: Worker) -> bool:
    """Return whether `dask_worker` has a GPU. If it does, give it one unit of `GPU_RESOURCE`."""
    import torch

    if torch.cuda.is_available() and GPU_RESOURCE not in dask_worker.state.total_resources:
        await dask_worker.set_resources(**{GPU_RESOURCE: 1})
        # The scheduler reassigns tasks that wait for a resource only when a worker joins or resumes.
        dask_worker.status = Status.paused
        dask_worker.status = Status.running
    return torch.cuda.is_available()


def run_pickled_call(pickled_call: bytes, *buffers: bytes) -> object:
    """Unpickle `pickled_call` with its out-of-band `buffers`, and call it. The scheduler sees only bytes."""
    return pickle.loads(pickled_call, buffers=buffers)()
