"""Compilation and caching of the callbacks. Their results are tested in test_trainer.py."""

import os
import shutil
import subprocess
import sys

import pytest

from ntkcompanion._utils.files import PACKAGE_DIRECTORY

PROGRAM = """
import numpy as np
import torch
from ntkcompanion.networks import Ensemble
from ntkcompanion.networks.mlp._cpu.steps import compile_prediction

X, W = torch.arange(6.0).reshape(2, 3), torch.arange(210.0).reshape(1, 3, 70)
assert torch.equal(Ensemble([W, torch.ones(1, 70, 1)])(X), (X @ W).sum(2))
print("cached" if compile_prediction(np.dtype("float32")).cache_hits else "compiled")
"""


@pytest.fixture
def launcher(tmp_path):
    """Return a function that starts `PROGRAM` on a copy of the package whose `__pycache__` is unwritable."""
    package_copy = tmp_path / PACKAGE_DIRECTORY.name
    shutil.copytree(PACKAGE_DIRECTORY, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    (package_copy / "networks/mlp/_cpu/__pycache__").touch()  # unlike permissions, a file also blocks root
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def start_program(**variables):
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.Popen(
            command, cwd=tmp_path, env=environment | variables, stdout=subprocess.PIPE, text=True
        )

    return start_program


def read_output(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()


pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="sets XDG_CACHE_HOME")]


def test_concurrent_compilation_writes_valid_cache_in_user_directory(launcher):
    processes = [launcher(), launcher()]
    assert "compiled" in [read_output(process) for process in processes]
    assert read_output(launcher()) == "cached"


def test_simd_source_change_invalidates_cache(launcher, tmp_path):
    read_output(launcher())
    simd_path = tmp_path / PACKAGE_DIRECTORY.name / "networks/mlp/_cpu/simd.py"
    simd_path.write_bytes(simd_path.read_bytes().replace(b"VECTOR_BYTES = 256", b"VECTOR_BYTES = 128"))
    assert read_output(launcher()) == "compiled"


def test_loops_run_without_cache_on_generic_cpu(launcher, tmp_path):
    (tmp_path / "cache").touch()
    assert read_output(launcher(NUMBA_CPU_NAME="generic")) == "compiled"


def test_disabled_jit_error_names_environment_variable():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(PACKAGE_DIRECTORY.parent)}
    result = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert "Refusal: NUMBA_DISABLE_JIT is set" in result.stderr
