"""curvlinops: the kernel as the product of its Jacobian operator and that operator's adjoint."""

import timeit

import torch
from curvlinops import JacobianLinearOperator

from .models import make_model
from .tensors import to_tensors


def prepare_kernel_product(device, X, **model_arguments):
    """Return the product with a fixed vector, at the fastest of three batch sizes."""
    (X,), model = to_tensors(device, X), make_model(device, **model_arguments)
    vector = torch.arange(len(X) * model_arguments["output_count"]).to(X).cos()

    def make_workload(batch_size):
        batches = [(batch, batch.new_zeros(len(batch))) for batch in X.split(batch_size)]
        J = JacobianLinearOperator(model, list(model.parameters()), batches, check_deterministic=False)
        K = J @ J.adjoint()
        return lambda is_warmup=False: (K @ vector)[::97].cpu()

    workloads = map(make_workload, (64, 512, 4096))
    return min(workloads, key=lambda workload: min(timeit.repeat(workload, number=1, repeat=2)))
