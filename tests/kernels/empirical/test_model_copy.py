"""Tests that `empirical_ntk` modifies neither the caller's module nor any process-wide state."""

import copy
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parametrizations

from ntkcompanion import InputError, empirical_ntk
from ntkcompanion.datasets import gaussian
from ntkcompanion.seeding import generator

X = gaussian(generator(0, "model copy"), 7, 3).float()


@pytest.fixture
def model():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 20), nn.BatchNorm1d(20), nn.Tanh(), nn.Linear(20, 1)).eval()


@pytest.fixture
def process_group():
    if not (dist.is_available() and dist.is_gloo_available()):
        pytest.skip("this torch has no gloo backend")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("pass_wrapper", [False, True])
def test_model_copy_preserves_distributed_gradient_reduction(model, process_group, pass_wrapper):
    expected = empirical_ntk(copy.deepcopy(model), X)
    wrapper, reduced_sizes = nn.parallel.DistributedDataParallel(model), []

    def record_reduction(state, bucket):
        reduced_sizes.append(bucket.buffer().numel())
        future = torch.futures.Future()
        future.set_result(bucket.buffer())
        return future

    wrapper.register_comm_hook(None, record_reduction)
    torch.testing.assert_close(empirical_ntk(wrapper if pass_wrapper else model, X), expected)
    assert reduced_sizes == []
    wrapper(X).sum().backward()
    assert sum(reduced_sizes) == sum(parameter.numel() for parameter in model.parameters())


def test_model_copy_does_not_modify_module_during_call(model):
    weight, states = model[0].weight, []

    def get_state():
        return model[0].weight is weight, weight.dtype, weight.data_ptr(), model[1].running_mean.dtype

    with ThreadPoolExecutor(1) as observer:
        model.register_forward_pre_hook(lambda *_: states.append(observer.submit(get_state).result()))
        empirical_ntk(model, X)
    assert set(states) == {get_state()}


def test_model_copy_skips_parameter_gradient_hooks(model):
    expected, gradients = empirical_ntk(model, X), []
    model[0].bias.register_hook(lambda gradient: gradients.append(gradient) or gradient * 0)
    assert torch.equal(empirical_ntk(model, X), expected)
    assert gradients == []


def test_model_copy_isolates_nested_containers_and_tensor_attributes(model):
    def record_call(module, inputs):
        module.log["calls"].append(1)
        module.names.add("called")
        module.call_count.add_(1)

    model.log, model.names, model.call_count = {"calls": []}, set(), torch.zeros(())
    model.register_forward_pre_hook(record_call)
    empirical_ntk(model, X)
    assert (model.log, model.names, model.call_count.item()) == ({"calls": []}, set(), 0)


def test_model_copy_isolates_buffers_accessed_through_closure(model):
    outer = nn.Sequential(model.train())
    outer.forward = lambda x: model(x)
    expected = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match="other examples in the batch"):
        empirical_ntk(outer, X)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_model_copy_isolates_spectral_norm_state(model):
    parametrizations.spectral_norm(model[3]).train()
    expected = copy.deepcopy(model.state_dict())
    empirical_ntk(model, X)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_model_copy_accepts_attributes_unsupported_by_deepcopy(model):
    expected = empirical_ntk(model, X)
    model.lock, model.library, model.last_output = threading.Lock(), torch, model(X)
    model[3].weight.multiplier = 3.0
    model[3].register_forward_hook(lambda layer, inputs, output: layer.weight.multiplier * output)
    torch.testing.assert_close(empirical_ntk(model, X), 9 * expected)


@pytest.mark.parametrize("in_place", [False, True])
def test_model_copy_bypasses_torch_compile(model, in_place):
    expected, graphs = empirical_ntk(model, X), []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = model.compile(backend=record_graph) if in_place else torch.compile(model, backend=record_graph)
    torch.testing.assert_close(empirical_ntk(model if in_place else compiled, X), expected)
    assert graphs == []


def test_concurrent_calls_restore_rng_state_and_warning_filters(model):
    def is_accepted(candidate):
        try:
            empirical_ntk(candidate, X)
        except InputError:
            return False
        return True

    models = [model, nn.Sequential(model, nn.Dropout())] * 8
    empirical_ntk(model, X)  # torch's lazy imports register additional warning filters
    rng_state, filters = torch.get_rng_state(), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_accepted, models)) == [True, False] * 8
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert warnings.filters == filters
