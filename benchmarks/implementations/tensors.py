"""Conversion of the benchmark's NumPy inputs to torch."""

import torch


def to_tensors(device, *arrays):
    return [torch.from_numpy(array).to(device) for array in arrays]
