"""NNGeometry's Gram matrix, from its hooks on each layer."""

import torch
from nngeometry.gram import GramMatrix
from torch.utils.data import DataLoader, TensorDataset

from .models import make_model
from .tensors import to_tensors


def prepare_empirical_ntk(device, X, form, **model_arguments):
    """Pass all examples as one batch, which is NNGeometry's fastest setting and needs no collation."""
    (X,), model = to_tensors(device, X), make_model(device, **model_arguments)
    torch.set_default_dtype(torch.float64)  # its buffers for convolutions have the default dtype

    def run_workload(is_warmup):
        inputs = X[:10] if is_warmup else X
        loader = DataLoader(TensorDataset(inputs), len(inputs), collate_fn=lambda _: [inputs.detach()])
        K = GramMatrix(model, loader).to_torch()[:, ::7, :, ::7]
        return torch.einsum("cidj->ijcd" if form == "full" else "cicj->ij", K).cpu()

    return run_workload
