"""Tests of `EmpiricalNTKOperator` against an explicit Jacobian, and with SciPy's solvers."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import identity
from scipy.sparse.linalg import aslinearoperator, cg, eigsh, lobpcg
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

from ntkcompanion import EmpiricalNTKOperator, InputError, empirical_ntk
from ntkcompanion._utils.threads import OPENMP_ADDRESSES
from ntkcompanion.datasets import gaussian
from ntkcompanion.kernels._empirical import operator as operator_module
from ntkcompanion.seeding import generator
from tests.kernels.empirical.test_kernel import (
    INVALID_MODELS,
    MODELS,
    LambdaModule,
    make_inputs,
    make_mlp,
    make_normalized_model,
    make_tokens,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(weight_norm|torch.jit.(script|trace)).* is deprecated", "ignore:Using padding='same'"
)
parametrize_memory = pytest.mark.parametrize("memory", [5e8, 0], ids=["cached", "uncached"])


@pytest.fixture(autouse=True)
def _torch_seed():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setitem(operator_module._MAX_BATCH_SIZE, "cpu", 3)


def compute_kernel_from_outputs(model, outputs):
    """Return JJᵀ, where J has one row per element of each tensor in `outputs`."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rows = []
    for value in (value for output in outputs for value in output.flatten()):
        parts = torch.autograd.grad(value, parameters, retain_graph=True, materialize_grads=True)
        rows.append(torch.cat([part.to_dense().flatten() for part in parts]))
    jacobian = torch.stack(rows)
    return (jacobian @ jacobian.H).real.numpy()


def compute_full_kernel(model, X):
    return compute_kernel_from_outputs(model.double(), (model(x[None].clone()) for x in X))


def assert_operator_close(operator, expected, tolerance=1e-10):
    """Compare the products of `operator` and of the matrix `expected` with three random vectors."""
    assert operator.shape == expected.shape
    vectors = generator(0, "vectors").standard_normal((len(expected), 3))
    product = expected @ vectors
    np.testing.assert_allclose(operator @ vectors, product, rtol=0, atol=tolerance * np.abs(product).max())


@parametrize_memory
@pytest.mark.parametrize("name", MODELS)
def test_operator_matches_explicit_jacobian(name, memory, small_batches):
    make_model, X = MODELS[name]
    model = make_model()
    operator = EmpiricalNTKOperator(model, X, memory=memory)
    assert_operator_close(operator, compute_full_kernel(model, X))


@pytest.mark.parametrize(
    ("name", "uncached_method"),
    [
        ("multiple outputs", "forward mode"),
        ("reused layer", "forward mode"),
        ("tied weights", "forward mode"),
        ("hook closure over weight", "forward mode"),
        ("convolutions", "forward mode"),
        ("residual block", "forward mode"),
        ("attention pooling", "forward mode"),
        ("complex weights", "forward mode"),
        ("transformer", "double backward"),  # forward mode ignores padding_idx
        ("parametrizations", "double backward"),
        ("custom autograd function", "double backward"),
    ],
)
def test_operator_selects_fastest_correct_method(name, uncached_method):
    """Check the method, because a fallback masks the failure of a faster one."""
    make_model, X = MODELS[name]
    model = make_model()
    assert EmpiricalNTKOperator(model, X).method_counts == {"cached graph": 7}
    assert EmpiricalNTKOperator(model, X, memory=0).method_counts == {uncached_method: 7}


class OnceDifferentiableSine(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].cos()


@pytest.mark.parametrize(("memory", "method"), [(5e8, "cached Jacobian"), (0, "loop")])
@pytest.mark.parametrize("scale", [1, 1e-7])
def test_operator_detects_silently_omitted_double_backward(scale, memory, method):
    def forward(net, x):
        return net.body(x) + scale * OnceDifferentiableSine.apply(net.body(2 * x))

    model, X = LambdaModule(forward, body=make_mlp(2)), make_inputs(3)
    operator = EmpiricalNTKOperator(model, X, memory=memory)
    assert operator.method_counts == {method: 7}
    assert_operator_close(operator, compute_full_kernel(model, X))


def test_operator_caches_graph_of_model_with_float32_layer():
    model = LambdaModule(lambda net, x: net.body(x).float().softmax(1).to(x.dtype), body=make_mlp(3))
    operator = EmpiricalNTKOperator(model, make_inputs(3))
    assert operator.method_counts == {"cached graph": 7}
    assert_operator_close(operator, compute_full_kernel(model, make_inputs(3)), 1e-5)


@given(data=st.data(), axes=st.integers(1, 3), groups=st.integers(1, 2), is_transposed=st.booleans())
def test_operator_matches_explicit_jacobian_for_random_convolutions(data, axes, groups, is_transposed):
    def draw_sizes(min_size, max_size):
        return data.draw(st.tuples(*[st.integers(min_size, max_size)] * axes))

    layer_class = getattr(nn, f"Conv{'Transpose' * is_transposed}{axes}d")
    options = {"stride": draw_sizes(1, 3), "padding": draw_sizes(0, 2), "dilation": draw_sizes(1, 2)}
    layers = nn.Sequential(
        layer_class(1, 2, 1), layer_class(2, 4, draw_sizes(1, 3), groups=groups, **options)
    )
    model = LambdaModule(lambda net, x: net.layers(x).sin().flatten(1).sum(1), layers=layers)
    X = make_inputs(1, *draw_sizes(5, 6))[:3]
    operator = EmpiricalNTKOperator(model, X)
    assert operator.method_counts == {"cached graph": 3}
    assert_operator_close(operator, compute_full_kernel(model, X))


@parametrize_memory
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_operator_supports_checkpointing(use_reentrant, memory):
    body, X = make_normalized_model(), make_inputs(2, 6, 6)
    model = LambdaModule(lambda net, x: checkpoint(net.body, x, use_reentrant=use_reentrant), body=body)
    assert_operator_close(EmpiricalNTKOperator(model, X, memory=memory), compute_full_kernel(body, X))


@pytest.mark.skipif(not all(OPENMP_ADDRESSES.values()), reason="needs torch's OpenMP threads")
@pytest.mark.skipif(not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"), reason="needs a later torch")
@pytest.mark.parametrize("kind", ["plain", "checkpoint", "function"])
def test_operator_runs_batches_in_parallel_unless_backward_pass_calls_model_code(
    kind, small_batches, monkeypatch
):
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda context, tensor: 2 * tensor)

    forward = {
        "plain": lambda net, x: net.body(x),
        "checkpoint": lambda net, x: checkpoint(net.body, x, use_reentrant=False),
        "function": lambda net, x: Double.apply(net.body(x)),
    }[kind]
    body = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(48, 2))
    model, X = LambdaModule(forward, body=body), torch.randn(14, 2, 6, 6, dtype=torch.float64)
    monkeypatch.setattr(operator_module, "run_in_threads", spy := Mock(wraps=operator_module.run_in_threads))
    torch.get_num_threads()  # torch's first call resets OpenMP's limit
    with threadpool_limits(2, user_api="openmp"):
        operator = EmpiricalNTKOperator(model, X)
        assert operator.method_counts == {"cached graph": 14}
        assert_operator_close(operator, compute_full_kernel(model, X))
    assert spy.called == (kind == "plain")


@parametrize_memory
@pytest.mark.parametrize("uses_transform", [False, True])
def test_operator_supports_forward_that_differentiates_inputs(uses_transform, memory):
    def forward(net, x):
        if uses_transform:
            return torch.func.grad(lambda x: net.body(x).sum())(x)
        return torch.autograd.grad(net.body(x).sum(), x, create_graph=True)[0]

    model = LambdaModule(forward, body=nn.Sequential(nn.Conv1d(1, 2, 2), nn.Tanh(), nn.Conv1d(2, 1, 2)))
    X = make_inputs(1, 3)
    operator = EmpiricalNTKOperator(model, X, memory=memory)
    assert_operator_close(operator, compute_full_kernel(model, X.clone().requires_grad_()))


def test_operator_does_not_cache_graph_that_next_forward_pass_overwrites(small_batches):
    model = LambdaModule(
        lambda net, x: net.body(net.workspace[: len(x)].copy_(x)),
        body=make_mlp(),
        workspace=torch.zeros(9, 3).double(),
    )
    assert_operator_close(
        EmpiricalNTKOperator(model, make_inputs(3)), compute_full_kernel(model.body, make_inputs(3))
    )


def test_operator_caches_only_batches_that_fit_in_memory(small_batches):
    # Per example, the graph retains two layers of 20 activations, the output and u: 42 float64 values.
    model, X = make_mlp(), make_inputs(3)
    operator = EmpiricalNTKOperator(model, X, memory=5 * 42 * 8)
    assert operator.method_counts == {"cached graph": 3, "forward mode": 4}
    assert_operator_close(operator, compute_full_kernel(model, X))
    assert EmpiricalNTKOperator(model, X, memory=7 * 42 * 8).method_counts == {"cached graph": 7}


def test_operator_limits_batch_size_by_activations_of_frozen_layers(monkeypatch):
    monkeypatch.setitem(operator_module._BATCH_BYTES, "cpu", 2**18)
    backbone = nn.Sequential(nn.Linear(3, 1000), nn.Tanh(), nn.Linear(1000, 2)).requires_grad_(False)
    model, batch_sizes = nn.Sequential(backbone, nn.Linear(2, 1)), []
    model.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    operator = EmpiricalNTKOperator(model, gaussian(generator(0, "batch"), 300, 3), memory=0)
    batch_sizes.clear()
    operator @ np.ones(300)
    assert max(batch_sizes) * 1000 * 8 <= 2 * 2**18


def test_cached_operator_runs_no_forward_pass():
    model, calls = make_mlp(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    operator = EmpiricalNTKOperator(model, make_inputs(3))
    calls.clear()
    operator @ np.ones(7)
    assert calls == []


class MaskedTokenModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 4), nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask):
        hidden = (self.embedding(input_ids) * attention_mask[..., None]).sum(1).tanh()
        return {"hidden": hidden, "logits": self.head(hidden)}


@parametrize_memory
@pytest.mark.parametrize("form", ["mapping", "tuple", "loader", "padded loader"])
def test_operator_accepts_structured_inputs_and_output_fn(form, memory):
    model, tokens = MaskedTokenModel().double(), make_tokens()
    mask = (torch.arange(7) <= torch.arange(7)[:, None]).long()
    padded_batches = [
        {"input_ids": tokens[start:stop, :stop], "attention_mask": mask[start:stop, :stop]}
        for start, stop in [(0, 3), (3, 7)]
    ]
    X = {
        "mapping": {"input_ids": tokens, "attention_mask": mask},
        "tuple": (tokens, mask),
        "loader": DataLoader(TensorDataset(tokens, mask, torch.zeros(7)), batch_size=2),
        "padded loader": DataLoader(padded_batches, batch_size=None),
    }[form]
    operator = EmpiricalNTKOperator(model, X, output_fn=lambda output: output["logits"], memory=memory)
    assert operator.output_count == 2
    assert_operator_close(operator, compute_kernel_from_outputs(model, model(tokens, mask)["logits"]))


def test_operator_index_order_matches_full_kernel():
    model, X = make_mlp(2), make_inputs(3).numpy()
    matrix = EmpiricalNTKOperator(model, X) @ np.eye(14)
    expected = empirical_ntk(model, X, outputs="full")
    np.testing.assert_allclose(matrix.reshape(7, 2, 7, 2).transpose(0, 2, 1, 3), expected, atol=1e-10)


def test_operator_accepts_single_example():
    model, X = make_mlp(2), make_inputs(3)[:1]
    assert_operator_close(EmpiricalNTKOperator(model, X), compute_full_kernel(model, X))


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_float32_operator_matches_explicit_jacobian_at_any_vector_scale(scale):
    model, X = make_normalized_model(), make_inputs(2, 6, 6)
    operator = EmpiricalNTKOperator(model, X, dtype=torch.float32)
    assert operator.dtype == (operator @ np.ones(14, np.float32)).dtype == np.float32
    assert operator.method_counts == {"cached graph": 7}
    assert_operator_close(
        operator @ aslinearoperator(scale * np.eye(14)), scale * compute_full_kernel(model, X), 1e-5
    )


def test_operator_accepts_integer_complex_and_zero_vectors():
    model, X = make_mlp(), make_inputs(3)
    operator, K = EmpiricalNTKOperator(model, X), compute_full_kernel(model, X)
    for vector in (np.arange(7)[::-1], np.arange(7) + 2j, np.zeros(7), np.ones((7, 1))):
        for product in (operator @ vector, operator.T @ vector, operator.rmatvec(vector)):
            np.testing.assert_allclose(product, K @ vector, rtol=1e-10, strict=True)


def test_scipy_solvers_match_dense_linear_algebra():
    model, X = make_mlp(2), gaussian(generator(0, "solvers"), 20, 3)
    operator, K = EmpiricalNTKOperator(model, X), compute_full_kernel(model, X)
    start = generator(0, "start").standard_normal((40, 3))
    expected = np.linalg.eigvalsh(K)[-3:]
    np.testing.assert_allclose(np.sort(eigsh(operator, k=3, v0=start[:, 0])[0]), expected, rtol=1e-10)
    np.testing.assert_allclose(np.sort(lobpcg(operator, start, tol=1e-6, maxiter=50)[0]), expected, rtol=1e-8)
    solution, status = cg(operator + aslinearoperator(identity(40)), start[:, 0], rtol=1e-12)
    assert status == 0
    np.testing.assert_allclose(solution, np.linalg.solve(K + np.eye(40), start[:, 0]), atol=1e-10)


@pytest.mark.parametrize("name", INVALID_MODELS)
def test_operator_rejects_invalid_model(name):
    make_model, message = INVALID_MODELS[name]
    with pytest.raises(InputError, match=message):
        EmpiricalNTKOperator(make_model(), make_inputs(3))


@pytest.mark.parametrize(
    "postprocess",
    [lambda f: f - f.mean(0) if len(f) > 200 else f, lambda f: f + (f - f.detach()).mean(0)],
    ids=["large batches only", "gradient only"],
)
def test_operator_rejects_batch_dependence_that_output_check_misses(postprocess):
    model = LambdaModule(lambda net, x: postprocess(net.body(x)), body=make_mlp())
    with pytest.raises(InputError, match="other examples in the batch"):
        EmpiricalNTKOperator(model, gaussian(generator(0, "batch"), 300, 3))


def test_operator_rejects_nonfinite_output_at_unsampled_row():
    model, X = LambdaModule(lambda net, x: net.body(x) / x[:, :1], body=make_mlp()), np.ones((300, 3))
    X[1] = 0
    with pytest.raises(InputError, match="NaN or infinity at a row of X"):
        EmpiricalNTKOperator(model, X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": DataLoader(make_inputs(3), shuffle=True)}, "shuffle=False"),
        ({"X": DataLoader([torch.ones(2, 3), torch.ones(4, 3)])}, "select a fixed number with output_fn"),
        ({"X": [[1, np.nan, 0]]}, "X contains NaN"),
        ({"memory": -1}, "memory must be"),
        ({"dtype": torch.float16}, "dtype must be"),
    ],
)
def test_operator_error_names_invalid_argument(arguments, message):
    with pytest.raises(InputError, match=message):
        EmpiricalNTKOperator(make_mlp(), **{"X": make_inputs(3)} | arguments)


@parametrize_memory
def test_operator_ignores_later_changes_to_model_and_inputs(memory):
    model, X = make_normalized_model().double(), make_inputs(2, 6, 6)
    expected = compute_full_kernel(model, X)
    operator = EmpiricalNTKOperator(model, X.numpy(), memory=memory)
    model.train()(X).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    model.requires_grad_(False).float()
    X.zero_()
    assert_operator_close(operator, expected)


def test_uncached_operator_raises_if_closure_state_changes():
    options = {"scale": 1}
    operator = EmpiricalNTKOperator(
        make_mlp(), make_inputs(3), output_fn=lambda output: options["scale"] * output, memory=0
    )
    options["scale"] = 2
    with pytest.raises(InputError, match="changed since the operator was created"):
        operator @ np.ones(7)


@parametrize_memory
def test_operator_does_not_modify_model_or_global_state(memory):
    model = make_normalized_model()
    state, rng_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    EmpiricalNTKOperator(model, make_inputs(2, 6, 6), memory=memory) @ np.ones(14)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.backends.cuda.flash_sdp_enabled()


@parametrize_memory
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_operator_runs_with_grad_mode_disabled(mode, memory):
    model, X = make_mlp(), make_inputs(3)
    expected = compute_full_kernel(model, X)
    with mode():
        assert_operator_close(EmpiricalNTKOperator(model, X.clone(), memory=memory), expected)


@parametrize_memory
def test_operator_is_thread_safe(memory):
    model, X = make_mlp(), make_inputs(3)
    operator = EmpiricalNTKOperator(model, X, memory=memory)
    with ThreadPoolExecutor(4) as pool:
        columns = list(pool.map(operator.matvec, np.eye(7)))
    np.testing.assert_allclose(columns, compute_full_kernel(model, X), atol=1e-10)


def test_operator_reports_progress_of_construction_and_products(monkeypatch, small_batches):
    bars = []

    def make_recorded_bar(label, total, count, **options):
        bars.append(tqdm(desc=label, total=total, initial=count, file=io.StringIO()))
        return bars[-1]

    monkeypatch.setattr(operator_module, "make_progress_bar", make_recorded_bar)
    EmpiricalNTKOperator(make_mlp(), make_inputs(3)) @ np.ones((7, 2))
    expected = [("NTK operator", 7, 7), ("NTK product 1", 6, 6), ("NTK product 2", 6, 6)]
    assert [(bar.desc, bar.n, bar.total) for bar in bars] == expected


@pytest.mark.gpu
@parametrize_memory
def test_operator_runs_on_model_device(memory):
    model, X = make_normalized_model(), make_inputs(2, 6, 6)
    expected = compute_full_kernel(model, X)
    assert_operator_close(EmpiricalNTKOperator(model.cuda(), X, memory=memory), expected)
