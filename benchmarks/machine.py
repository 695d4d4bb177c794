"""Print a JSON description of the hardware and the selected kernels: `python machine.py DEVICE`.

Libraries select their kernels on import, so run.py starts this script with the implementations' variables.
"""

import json
import re
import sys
import time
from pathlib import Path

import llvmlite.binding
import numba
import torch
from joblib import cpu_count
from threadpoolctl import threadpool_info

from ntkcompanion._utils.linalg import matmul


def read_cpu_info():
    return dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))


def describe_machine(device):
    """Return the processor's name, and the kernels that each BLAS library, torch and Numba selected."""
    cpu_info = read_cpu_info()
    blas_kernels = {
        f"{library['internal_api']} {library['version']} on {library.get('architecture')}"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    parts = [
        *([torch.cuda.get_device_name()] if device == "cuda" else []),
        f"{cpu_info.get('model name')} (family {cpu_info.get('cpu family')}), cores: {cpu_count()}",
        *sorted(blas_kernels),
        f"torch {torch.__version__} on {torch.backends.cpu.get_cpu_capability()}",
        f"Numba {numba.__version__} on {numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()}",
    ]
    return "; ".join(parts)


def measure_matmul_rate(dtype, device):
    """Return the floating-point operations per second of a large `dtype` matrix product on `device`."""
    thread_count = torch.get_num_threads()
    size = min(4000, 800 * thread_count) if device == "cpu" else 8192
    get_time = time.process_time if device == "cpu" and thread_count == 1 else time.perf_counter
    A, min_seconds = torch.rand(size, size, dtype=getattr(torch, dtype), device=device), float("inf")
    for _ in range(4):
        start_time = get_time()
        matmul(A, A)[0, 0].item()
        min_seconds = min(min_seconds, get_time() - start_time)
    return 2 * size**3 / min_seconds


if __name__ == "__main__":
    device = sys.argv[1]
    rates = {dtype: measure_matmul_rate(dtype, device) for dtype in ("float32", "float64")}
    print(json.dumps({"description": describe_machine(device), "rates": rates}))
