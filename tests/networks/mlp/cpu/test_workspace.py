import pytest
import torch

from ntkcompanion.networks.mlp._cpu import workspace


@pytest.mark.parametrize(
    ("member_count", "cost", "expected"),
    [
        (1, 10**5, (1, 1)),
        (1, 10**8, (4, 1)),
        (20, 10**4, (1, 1)),
        (20, 10**6, (4, 4)),
        (20, 10**8, (4, 4)),
        (5, 10**8, (4, 1)),  # with one network for each thread, three threads would be idle for the fifth
    ],
)
def test_choose_threads_splits_networks_or_layers(monkeypatch, member_count, cost, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(workspace, "can_use_torch_threads", lambda: True)
    assert workspace.choose_threads(member_count, cost) == expected


def test_choose_threads_uses_one_thread_without_openmp(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(workspace, "can_use_torch_threads", lambda: False)
    assert workspace.choose_threads(20, 10**8) == (1, 1)
