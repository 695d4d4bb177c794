"""Device selection, and checks of the free memory on a device."""

import re

import torch

from ..exceptions import InputError, InsufficientMemoryError
from .host_memory import get_free_host_memory
from .settings import get_settings

Device = str | torch.device

_MIN_CHECKED_BYTES = 2**26  # for a smaller allocation, the check would cost more than the computation


def parse_device(device: Device) -> torch.device:
    """Parse `device`, such as "cpu", "cuda" or "cuda:1", without checking that this machine has it."""
    if not re.fullmatch(r"(cpu|cuda)(:\d+)?", str(device)):
        raise InputError(f"device must be 'cpu', 'cuda' or 'auto', not {device!r}")
    return torch.device(device)


def choose_device(device: Device = "cpu") -> torch.device:
    """Resolve `device` ("cpu", "cuda", "cuda:1" or "auto"). Only "auto" falls back to the CPU."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    parsed_device = parse_device(device)
    if parsed_device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is {str(device)!r}, but no CUDA GPU is available; use 'cpu' or 'auto'")
    return parsed_device


def get_device_name(device: Device) -> str:
    """Return the GPU model for `device`, or "cpu". On a cluster, only the requested `device` is known."""
    if get_settings().scheduler:
        return f"{device} on a dask cluster"
    if device != "cpu" and torch.cuda.is_available():
        return torch.cuda.get_device_name(choose_device(device))
    return "cpu" if device == "auto" else str(device)


def get_free_memory(device: torch.device) -> int:
    """Return the number of bytes that can still be allocated on `device`."""
    if device.type == "cpu":
        return get_free_host_memory()
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def require_memory(size: float, purpose: str, device: torch.device) -> None:
    """Raise an `InsufficientMemoryError` that names `purpose` unless `size` bytes are free on `device`."""
    if size > _MIN_CHECKED_BYTES and size > (free_bytes := get_free_memory(device)):
        raise InsufficientMemoryError(
            f"{purpose} needs {size / 1e9:,.1f} GB, but {free_bytes / 1e9:,.1f} GB are free on {device}"
        )
