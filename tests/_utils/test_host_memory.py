import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from ntkcompanion._utils import host_memory
from ntkcompanion._utils.devices import require_memory
from ntkcompanion._utils.files import PACKAGE_DIRECTORY
from ntkcompanion.exceptions import InsufficientMemoryError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and these rlimits require Linux")
GB = 10**9


@pytest.fixture
def cgroup_writer(tmp_path, monkeypatch):
    """Mock a machine with 100 GB free, and return a function that writes its cgroup files."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(host_memory, "_iter_ulimit_free_bytes", list)
    monkeypatch.setattr(host_memory, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", tmp_path)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


def make_v2_files(group, limit, usage, cache=0):
    stat = f"anon 5\ninactive_file {cache}"
    return {f"{group}memory.max": limit, f"{group}memory.current": usage, f"{group}memory.stat": stat}


V1_FILES = {
    "cgroup": "5:cpu:/docker/a\n4:memory:/docker/a\n0::/",
    "memory/memory.limit_in_bytes": 3 * GB,  # a container sees its own cgroup as the root
    "memory/memory.usage_in_bytes": 2 * GB,
    "memory/memory.stat": f"total_inactive_file {GB}",
}


@pytest.mark.parametrize(
    ("files", "free_gb"),
    [
        ({}, 100),
        ({"cgroup": "0::/", **make_v2_files("", "max", GB)}, 100),
        ({"cgroup": "0::/", **make_v2_files("", 8 * GB, 5 * GB, cache=2 * GB)}, 5),
        (
            {
                "cgroup": "0::/job/step",
                **make_v2_files("job/", 4 * GB, GB),
                **make_v2_files("job/step/", "max", GB),
            },
            3,
        ),
        (V1_FILES, 2),
    ],
    ids=["no cgroups", "no limit", "container", "batch job", "cgroup v1"],
)
def test_require_memory_uses_minimum_cgroup_limit(cgroup_writer, files, free_gb):
    cgroup_writer(files)
    require_memory(free_gb * GB, "a fit", torch.device("cpu"))
    with pytest.raises(InsufficientMemoryError, match=f"but {free_gb}.0 GB are free"):
        require_memory(free_gb * GB + 1, "a fit", torch.device("cpu"))


def test_get_free_host_memory_respects_ulimit():
    program = (
        "import resource; from ntkcompanion._utils.host_memory import get_free_host_memory\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28)); print(get_free_host_memory())"
    )
    free_bytes = int(subprocess.check_output([sys.executable, "-c", program], cwd=PACKAGE_DIRECTORY.parent))
    assert 0 < free_bytes < 2**28
