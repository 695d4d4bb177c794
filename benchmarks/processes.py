"""The interpreter, environment variables and cores with which each implementation is measured."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
CPU_ONLY_MODULES = ("with_himalaya", "with_neural_tangents", "with_sklearn")
AVX2_VARIABLES = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",  # if unset, Numba adds the host's features to those of NUMBA_CPU_NAME
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",  # the AVX-512 targets of NumPy 2.4
}


class Measurement(NamedTuple):
    seconds: float  # per step
    peak_bytes: int  # of one process
    output: np.ndarray


def get_interpreter(module, options):
    """Return the Python executable for `module`: the current one, or one in `options.peers`."""
    if module in ("with_ntkcompanion", "with_subpackages") or options.peers is None:
        return sys.executable
    names = {"with_neural_tangents": "neural_tangents"}
    if options.device == "cuda":
        names["with_jax"] = "jax_cuda"
    return options.peers / names.get(module, "current") / "bin" / "python"


def make_environment(options, module=None, checkout=BENCHMARK_DIRECTORY.parent):
    """Return the environment variables of a process that runs `module` with the package in `checkout`."""
    # Some machines tie OpenBLAS to an older kernel with these variables.
    excluded_names = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    environment |= {
        "PYTHONPATH": str(checkout),
        "OMP_NUM_THREADS": str(1 if options.cpu_time else cpu_count()),
        "JAX_PLATFORMS": "cpu" if module in CPU_ONLY_MODULES else options.device,  # no fallback to the CPU
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the processes share the GPU
    }
    if options.avx2:
        environment |= AVX2_VARIABLES
        if module == "with_neural_tangents":
            # Its jaxlib 0.4.30 aborts on xla_cpu_max_isa, but prefers 256-bit vectors by default.
            del environment["XLA_FLAGS"]
    return environment


def select_cores(case, implementation, options):
    """Return the core of each process to start for `implementation`. None stands for all cores."""
    cores = sorted(os.sched_getaffinity(0))[: cpu_count()]
    if options.cpu_time or case.cores == "one":
        return cores[-1:]
    is_process_per_core = case.cores == "each" and not implementation.endswith("_threaded")
    return cores if is_process_per_core and options.device == "cpu" else [None]


class Runner:
    """A context manager for the processes of one implementation, which are idle between its rounds.

    If a process fails, its standard error is raised as a `ChildProcessError`.
    """

    def __init__(self, case, implementation, inputs_path, options, checkout):
        module = implementation.partition(":")[0]
        command = [get_interpreter(module, options), BENCHMARK_DIRECTORY / "measure.py", implementation]
        command += [inputs_path, "--device", options.device, *["--cpu-time"] * options.cpu_time]
        environment = make_environment(options, module, checkout)
        self._case, self._step_times, self.elapsed_seconds = case, [], 0.0
        with ExitStack() as stack:
            self._stderr = stack.enter_context(tempfile.TemporaryFile("w+"))
            self._processes = []
            for core in select_cores(case, implementation, options):
                process = subprocess.Popen(
                    [*command, *([] if core is None else ["--core", str(core)])],
                    env=environment if core is None else environment | {"OMP_NUM_THREADS": "1"},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr,
                )
                self._processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            self._warmup_output = self._receive_results()[0]
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def run_round(self):
        """Time the workload once more, and return the `Measurement` of all rounds so far."""
        time.sleep(0.3)  # the threads of the previous process busy-wait for a moment
        start_time = time.perf_counter()
        for process in self._processes:
            os.write(process.stdin.fileno(), b"\n")
        times, peaks, outputs = zip(*self._receive_results(), strict=True)
        self.elapsed_seconds += time.perf_counter() - start_time
        self._step_times.append(1 / sum(self._case.step_count / seconds for seconds in times))
        output = self._warmup_output if self._case.is_chaotic else outputs[0]
        return Measurement(np.median(self._step_times), peaks[0], np.array(output))

    def _receive_results(self):
        results = []
        for process in self._processes:
            try:
                results.append(pickle.load(process.stdout))
            except EOFError:
                status = process.wait()
                self._stderr.seek(0)
                raise ChildProcessError(self._stderr.read().strip() or f"exit status {status}") from None
        return results
