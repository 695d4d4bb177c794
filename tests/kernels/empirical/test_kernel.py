"""Tests of `empirical_ntk` against an autograd loop, on models that each exercise one edge case."""

import copy
import logging
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from ntkcompanion import ImplicitNetwork, InputError, NTKRidge, ntk
from ntkcompanion.datasets import gaussian
from ntkcompanion.kernels import empirical_ntk
from ntkcompanion.kernels._empirical.layerwise import LayerwiseGradients
from ntkcompanion.seeding import generator

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(weight_norm|torch.jit.(script|trace)).* is deprecated",
    "ignore:Using padding='same'",
    "ignore:empirical_ntk falls back",
)


@pytest.fixture(autouse=True)
def _torch_seed():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def compute_jacobian(model, X):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rows = []
    for x in X:
        parts = []
        for output in model(x[None].clone()).flatten():
            parts += torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
        rows.append(torch.cat([part.to_dense().flatten() for part in parts]))
    return torch.stack(rows)


def compute_reference_kernel(model, X, Z=None):
    return (compute_jacobian(model, X) @ compute_jacobian(model, X if Z is None else Z).H).real


def compute_reference_forms(model, X):
    """Return the kernel for each value of `outputs`."""
    J = compute_jacobian(model, X).unflatten(1, (model(X[0][None].clone()).numel(), -1))
    full = torch.einsum("icp,jdp->ijcd", J, J.conj()).real
    diagonal = full.diagonal(dim1=2, dim2=3)
    return {"trace": diagonal.sum(2), "diagonal": diagonal, "full": full}


def assert_kernels_close(K, expected):
    torch.testing.assert_close(K, expected, rtol=0, atol=1e-10 * expected.abs().max().item())


def make_inputs(*shape):
    return gaussian(generator(0, "empirical"), 7, *shape)


def make_tokens():
    return torch.from_numpy(generator(0, "tokens").integers(0, 5, (7, 7)))  # sequence length = batch size


class LambdaModule(nn.Module):
    """A module whose forward pass is `function(self, x)`, with the given `attributes`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def script_model(model):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.script(model)


def trace_model(model):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.trace(model, torch.ones(2, 3))


def make_mlp(output_count=1, make_activation=nn.Tanh):
    """Return an MLP wide enough for the gradient of its second layer to be stored in factored form."""
    return nn.Sequential(
        nn.Linear(3, 20), make_activation(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, output_count)
    )


def make_partly_frozen_model():
    model = make_mlp()
    model[0].requires_grad_(False)
    model[2].bias.requires_grad_(False)
    model[4].weight.requires_grad_(False)
    model.register_parameter("unused", nn.Parameter(torch.ones(2, 2)))
    return model


def make_reused_layer_model():
    layer = nn.Linear(30, 30)
    return nn.Sequential(nn.Linear(3, 30), layer, nn.Tanh(), layer, nn.Tanh(), nn.Linear(30, 2))


def make_tied_weight_model():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def make_normalized_model():
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.PReLU(), nn.GroupNorm(2, 4), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.LayerNorm(16), nn.Dropout(), nn.Linear(16, 2))
    model(torch.randn(9, 2, 6, 6))
    return model.eval()


def make_transformer():
    """Return a transformer with the batch on axis 1, and output weights tied to the embedding."""
    return LambdaModule(
        lambda net, x: F.linear(net.encoder(net.embedding(x.T)).mean(0), net.embedding.weight),
        embedding=nn.Embedding(5, 8, padding_idx=0),
        encoder=nn.TransformerEncoderLayer(8, 2, 16),
    ).eval()


def make_attention_pooling_model():
    """Return a model in which one layer call has an input without a batch axis."""

    def forward(net, x):
        query = net.project(net.query).expand(len(x), 1, -1, -1)
        return F.scaled_dot_product_attention(query, net.project(x)[:, None], x[:, None])

    return LambdaModule(forward, query=nn.Parameter(torch.randn(7, 4)), project=nn.Linear(4, 4))


class ScaledLinear(nn.Linear):
    def forward(self, x):
        return F.linear(input=x / 3, weight=self.weight).sin() + 0.1 * self.bias


class CenteredConv(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight - self.weight.mean(), self.bias)


def make_hooked_model():
    model = make_mlp()
    model[0].register_forward_pre_hook(lambda layer, inputs: inputs[0].square())
    model[2].register_forward_hook(lambda layer, inputs, output: 3 * output + layer.weight[0])
    return model


def make_closure_hook_model():
    model = make_mlp()
    weight = model[0].weight
    model[4].register_forward_hook(lambda layer, inputs, output: output + weight.sum())
    return model


def make_parametrized_model():
    model = make_mlp()
    parametrizations.weight_norm(model[0])
    parametrizations.spectral_norm(model[2])
    nn.utils.weight_norm(model[4])
    return model.eval()


def make_convolutional_model():
    return nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), padding="same", dilation=(1, 2)),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 6, 3, padding=1, padding_mode="circular", groups=2),
        nn.Conv2d(6, 2, 2, stride=(2, 1), padding=(1, 0), padding_mode="reflect", bias=False),
        nn.ConvTranspose2d(2, 1, 2),
        nn.Flatten(2),
        nn.Conv1d(1, 2, 5, stride=7, padding="valid"),
    )


def make_video_model():
    """Return a model that applies one convolution to each frame, and again to their smaller mean output."""

    def forward(net, x):
        frame_features = net.conv(x.flatten(0, 1)).tanh().unflatten(0, x.shape[:2])
        return net.conv(frame_features.mean(1)).sum((2, 3))

    return LambdaModule(forward, conv=nn.Conv2d(2, 2, 2))


def make_in_place_model():
    def forward(net, x):
        h = net.first(x.mul_(2))
        return net.last(h.relu_()) + h.sum(1, keepdim=True)

    return LambdaModule(forward, first=nn.Linear(3, 20), last=nn.Linear(20, 20))


def make_branching_model():
    def forward(net, x):
        return torch.stack([net.left(row) if row[0] > 0 else net.right(row).tanh() for row in x])

    return LambdaModule(forward, left=nn.Linear(3, 2), right=nn.Linear(3, 2))


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return weight**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


def make_embedding_model(**options):
    return LambdaModule(
        lambda net, x: net.last(net.embedding(x).cumsum(1).tanh().mean(1)),
        embedding=nn.Embedding(5, 4, **options),
        last=nn.Linear(4, 2),
    )


def make_language_model(token_count=5):
    """Return a model with GPT-2's layers: position embeddings, `addmm`, and tied output weights."""

    def forward(net, x):
        h = net.tokens(x) + net.positions(torch.arange(x.shape[1]))
        h = torch.addmm(net.bias, h.flatten(0, 1), net.weight).view_as(h).cumsum(1).tanh()
        return F.linear(h, net.tokens.weight)[:, -1, :3]

    return LambdaModule(
        forward,
        tokens=nn.Embedding(token_count, 4),
        positions=nn.Embedding(7, 4),
        weight=nn.Parameter(torch.randn(4, 4)),
        bias=nn.Parameter(torch.randn(4)),
    )


def make_list_attribute_model():
    layer = nn.Linear(3, 2)
    return LambdaModule(lambda net, x: net.layer(x) * net.scales[0], layer=layer, scales=[layer.bias])


def make_residual_model():
    """Return a three-channel network with a ResNet block."""

    def forward(net, x):
        h = net.stem(x)
        return net.last((net.block(h) + net.shortcut(h)).relu().mean((2, 3)))

    return LambdaModule(
        forward,
        stem=nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1)),
        block=nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU(inplace=True)),
        shortcut=nn.Conv2d(4, 6, 1, 2),
        last=nn.Linear(6, 3),
    ).eval()


def make_antisymmetric_model():
    """Return a model whose hidden units cancel in pairs, so that its output is only rounding error."""
    model = nn.Sequential(nn.Linear(3, 50, bias=False), nn.Tanh(), nn.Linear(50, 1, bias=False))
    with torch.no_grad():
        model[0].weight[25:] = model[0].weight[:25]
        model[2].weight[:, 25:] = -model[2].weight[:, :25]
    return model


VECTORIZED_MODELS = {
    "multiple outputs": (partial(make_mlp, 5), make_inputs(3)),
    "softmax": (lambda: make_mlp(3).append(nn.Softmax(1)), make_inputs(3)),
    "squeezed output": (
        lambda: LambdaModule(lambda net, x: net.body(x).squeeze(), body=make_mlp()),
        make_inputs(3),
    ),
    "single weight": (lambda: nn.Linear(3, 1, bias=False), make_inputs(3)),
    "no layers": (
        lambda: LambdaModule(lambda net, x: (net.a * x).sin(), a=nn.Parameter(torch.tensor(2.0))),
        make_inputs(),
    ),
    "frozen and unused": (make_partly_frozen_model, make_inputs(3)),
    "reused layer": (make_reused_layer_model, make_inputs(3)),
    "tied weights": (make_tied_weight_model, make_inputs(3)),
    "weight used outside layer": (
        lambda: LambdaModule(lambda net, x: net.layer(x).tanh() @ net.layer.weight, layer=nn.Linear(3, 20)),
        make_inputs(3),
    ),
    "normalization": (make_normalized_model, make_inputs(2, 6, 6)),
    "transformer": (make_transformer, make_tokens()),
    "attention pooling": (make_attention_pooling_model, make_inputs(7, 4)),
    "Linear subclass": (lambda: nn.Sequential(ScaledLinear(3, 20), ScaledLinear(20, 20)), make_inputs(3)),
    "Conv2d subclass": (lambda: CenteredConv(2, 2, 2), make_inputs(2, 3, 3)),
    "hooks": (make_hooked_model, make_inputs(3)),
    "hook closure over weight": (make_closure_hook_model, make_inputs(3)),
    "parametrizations": (make_parametrized_model, make_inputs(3)),
    "in place": (make_in_place_model, make_inputs(3)),
    "convolutions": (make_convolutional_model, make_inputs(2, 5, 4)),
    "factored convolution": (lambda: nn.Conv3d(4, 9, 3), make_inputs(4, 3, 4, 3)),
    "per-frame convolution": (make_video_model, make_inputs(3, 2, 4, 4)),
    "residual block": (make_residual_model, make_inputs(3, 8, 8)),
    "language model": (make_language_model, make_tokens()),
    "padding_idx": (partial(make_embedding_model, padding_idx=2), make_tokens()),
    "negative padding_idx": (
        lambda: LambdaModule(
            lambda net, x: F.embedding(x.int(), net.w, -1).sum(1).sin(), w=nn.Parameter(torch.randn(5, 2))
        ),
        make_tokens(),
    ),
    "scale_grad_by_freq": (partial(make_embedding_model, scale_grad_by_freq=True), make_tokens()),
    "sparse embedding": (partial(make_embedding_model, sparse=True), make_tokens()),
    "weight as matmul operands": (
        lambda: LambdaModule(
            lambda net, x: (net.w @ (x @ net.w).tanh().mT).mT @ net.v,
            w=nn.Parameter(torch.randn(3, 3)),
            v=nn.Parameter(torch.randn(3, 2)),
        ),
        make_inputs(2, 3),
    ),
    "antisymmetric initialization": (make_antisymmetric_model, make_inputs(3)),
}
OTHER_MODELS = {
    "LSTM": (
        lambda: LambdaModule(lambda net, x: net.lstm(x)[0][:, -1], lstm=nn.LSTM(3, 2, batch_first=True)),
        make_inputs(4, 3),
    ),
    "data-dependent branch": (make_branching_model, make_inputs(3)),
    "custom autograd function": (
        lambda: LambdaModule(lambda net, x: x @ Cube.apply(net.w), w=nn.Parameter(torch.randn(3))),
        make_inputs(3),
    ),
    "parameter in list attribute": (make_list_attribute_model, make_inputs(3)),
    "max_norm": (partial(make_embedding_model, max_norm=1.0), make_tokens()),
    "sparse embedding bag": (lambda: nn.EmbeddingBag(5, 2, sparse=True), make_tokens()),
    "complex weights": (
        lambda: LambdaModule(
            lambda net, x: (x * net.w).sum(1).abs(), w=nn.Parameter(torch.randn(3, dtype=torch.cdouble))
        ),
        make_inputs(3),
    ),
    "TorchScript": (lambda: script_model(make_mlp(2)), make_inputs(3)),
    "traced": (lambda: trace_model(make_mlp(2)), make_inputs(3)),
    "TorchScript submodule": (
        lambda: nn.Sequential(nn.Linear(3, 3), script_model(make_mlp(2))),
        make_inputs(3),
    ),
    "torch.fx": (lambda: torch.fx.symbolic_trace(make_mlp(2)), make_inputs(3)),
    "implicit network": (lambda: ImplicitNetwork(3, 10, gamma=0.3, tolerance=1e-14), make_inputs(3)),
}
MODELS = VECTORIZED_MODELS | OTHER_MODELS
FORMS = ["trace", "diagonal", "full"]


def get_min_memory(compute_kernel):
    with pytest.raises(
        MemoryError, match=r"memory=100 is too small.*at least [\d,]+ bytes"
    ) as exception_info:
        compute_kernel(memory=100)
    return int(str(exception_info.value).split()[-2].replace(",", ""))


@pytest.mark.parametrize("name", MODELS)
def test_empirical_ntk_matches_autograd_loop(name):
    make_model, X = MODELS[name]
    model = make_model()
    kernels = {form: empirical_ntk(model, X, outputs=form) for form in FORMS}
    cross_kernel = empirical_ntk(model, X[:2], X[1:])
    expected = compute_reference_forms(model.double(), X)
    for form, K in kernels.items():
        assert_kernels_close(K, expected[form])
        assert torch.equal(K, K.permute(1, 0, 3, 2) if form == "full" else K.transpose(0, 1))
    assert_kernels_close(cross_kernel, expected["trace"][:2, 1:])


@pytest.mark.parametrize("name", VECTORIZED_MODELS)
@pytest.mark.parametrize("method", ["vectorized", "layerwise"])
@pytest.mark.parametrize("is_factored", [False, True])
def test_closed_forms_match_autograd_loop(name, method, is_factored, monkeypatch):
    """Select the method and the representation, so that a fallback cannot mask a failure."""

    def is_factored_form_cheaper(self, weight_name, output_count):
        return is_factored and all(call.groups == 1 for call in self._get_calls(weight_name))

    monkeypatch.setattr(LayerwiseGradients, "_is_factored_form_cheaper", is_factored_form_cheaper)
    make_model, X = VECTORIZED_MODELS[name]
    model = make_model()
    K = empirical_ntk(model, X[:3], X[2:4], outputs="full", method=method)
    assert_kernels_close(K, compute_reference_forms(model.double(), X[:4])["full"][:3, 2:])


@settings(max_examples=60)
@given(
    name=st.sampled_from(
        ["multiple outputs", "language model", "residual block", "weight used outside layer"]
    ),
    form=st.sampled_from(FORMS),
    method=st.sampled_from(["vectorized", "layerwise", "jacobian"]),
    row_counts=st.tuples(st.integers(1, 5), st.none() | st.integers(1, 5)),
    memory_factor=st.sampled_from([1, 2, 5, 30, 1000]),
)
def test_empirical_ntk_matches_autograd_loop_at_any_memory(name, form, method, row_counts, memory_factor):
    (make_model, inputs), (n, k) = MODELS[name], row_counts
    model = make_model().double()
    compute_kernel = partial(empirical_ntk, model, inputs[:n], k and inputs[-k:], outputs=form, method=method)
    K = compute_kernel(memory=memory_factor * get_min_memory(compute_kernel))
    expected = compute_reference_forms(model, inputs)[form][:n]
    assert_kernels_close(K, expected[:, -k:] if k else expected[:, :n])


@settings(max_examples=30)
@given(
    axis_count=st.integers(1, 3),
    options=st.fixed_dictionaries(
        {name: st.integers(1, 2) for name in ("stride", "dilation", "padding")}
        | {"kernel_size": st.integers(1, 3), "padding_mode": st.sampled_from(["zeros", "circular"])}
    ),
    form=st.sampled_from(FORMS),
    method=st.sampled_from(["vectorized", "layerwise"]),
)
def test_pixel_form_matches_autograd_loop_on_images_of_two_sizes(axis_count, options, form, method):
    convolution = getattr(nn, f"Conv{axis_count}d")(2, 3, bias=False, **options)
    model = nn.Sequential(convolution, nn.Tanh(), getattr(nn, f"AdaptiveAvgPool{axis_count}d")(1)).double()
    images = [torch.randn(2, *[size] * axis_count).double() for size in (4, 4, 5, 4)]
    loader = torch.utils.data.DataLoader(images, batch_size=1)
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("_is_factored_form_cheaper", "_is_pixel_form_cheaper"):
            monkeypatch.setattr(LayerwiseGradients, name, lambda *arguments: True)
        K = empirical_ntk(model, loader, outputs=form, method=method)
    assert_kernels_close(K, compute_reference_forms(model, images)[form])


def test_empirical_ntk_does_not_form_embedding_gradient():
    """One dense gradient of the tied weight would take 1.6 MB."""
    model, X = make_language_model(token_count=50_000).double(), make_tokens()[:, :1]
    embedding = nn.Embedding(50_000, 4)
    assert torch.equal(empirical_ntk(embedding, X, memory=1e4), 4.0 * (X == X.T).double())
    assert_kernels_close(empirical_ntk(model, X, memory=6e6), compute_reference_kernel(model, X))


@pytest.mark.parametrize("name", ["multiple outputs", "language model", "residual block", "LSTM"])
def test_empirical_ntk_computes_in_float32(name):
    make_model, X = MODELS[name]
    model, dtypes = make_model().double(), set()
    expected = compute_reference_forms(model, X)["full"]
    model.register_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype))
    K = empirical_ntk(model, X, outputs="full", dtype=torch.float32)
    assert dtypes == {K.dtype} == {torch.float32}
    torch.testing.assert_close(K.double(), expected, rtol=0, atol=1e-5 * expected.max().item())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("softmax", "vectorized"), ("custom autograd function", "layerwise"), ("complex weights", "jacobian")],
)
def test_empirical_ntk_reports_method(name, expected, caplog):
    make_model, X = MODELS[name]
    with warnings.catch_warnings(), caplog.at_level(logging.INFO, "ntkcompanion.kernels"):
        warnings.simplefilter("error")
        empirical_ntk(make_model(), X, method=expected)
        with (
            nullcontext() if expected == "vectorized" else pytest.warns(match=f"back to method='{expected}'")
        ):
            empirical_ntk(make_model(), X)
    assert [f"method='{expected}'" in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize("method", ["vectorized", "layerwise"])
def test_empirical_ntk_does_not_fall_back_from_explicit_method(method):
    make_model, X = MODELS["data-dependent branch"]
    with pytest.raises(InputError, match=f"method='{method}' does not support this model"):
        empirical_ntk(make_model(), X, method=method)


def test_empirical_ntk_detects_weight_used_outside_layer_for_one_example():
    def forward(net, x):
        return torch.stack([net.layer(row) + (net.layer.weight.sum() if row[0] > 9 else 0) for row in x])

    model, X = LambdaModule(forward, layer=nn.Linear(3, 2)).double(), make_inputs(3)
    X[2, 0] = 10
    assert_kernels_close(empirical_ntk(model, X), compute_reference_kernel(model, X))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_empirical_ntk_supports_checkpointing(use_reentrant):
    def forward(net, x):
        run_checkpointed = partial(checkpoint, use_reentrant=use_reentrant)
        return run_checkpointed(net.body[2:], run_checkpointed(net.body[:2], x))

    body, X = make_mlp(2).double(), make_inputs(3)
    K = empirical_ntk(LambdaModule(forward, body=body), X, outputs="full")
    assert_kernels_close(K, compute_reference_forms(body, X)["full"])
    assert "apply" not in vars(CheckpointFunction)


@pytest.mark.parametrize("differentiation", ["autograd", "autograd with requires_grad_", "jvp"])
def test_empirical_ntk_supports_forward_that_differentiates_inputs(differentiation):
    def forward(net, x):
        if differentiation == "jvp":
            return torch.cat(torch.func.jvp(net.body, (x,), (torch.ones_like(x),)), dim=1)
        u = net.body(x if differentiation == "autograd" else x.requires_grad_())
        return torch.cat([u, *torch.autograd.grad(u.sum(), x, create_graph=True)], dim=1)

    model, X = LambdaModule(forward, body=make_mlp()).double(), make_inputs(3)
    expected = compute_reference_forms(model, X.clone().requires_grad_())["full"].detach()
    assert_kernels_close(empirical_ntk(model, X, outputs="full"), expected)


def test_output_fn_selects_outputs_and_reads_model_parameters():
    def read_out(body, output):
        return output[:, 1:3] * body[4].bias[0]

    body, X = make_mlp(4), make_inputs(3)
    K = empirical_ntk(body, X, outputs="full", output_fn=partial(read_out, body))
    wrapper = LambdaModule(lambda net, x: read_out(net.body, net.body(x)), body=body.double())
    assert_kernels_close(K, compute_reference_forms(wrapper, X)["full"])


def test_output_fn_parameters_are_constants():
    body, head, X = make_mlp(4).double(), nn.Linear(4, 2).double(), make_inputs(3)
    K = empirical_ntk(body, X, output_fn=head, method="vectorized")
    assert not K.requires_grad
    assert_kernels_close(K, compute_reference_kernel(nn.Sequential(body, head.requires_grad_(False)), X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "sum"}, "outputs must be one of 'trace', 'diagonal', 'full', not 'sum'"),
        ({"method": "vmap"}, "method must be one of 'auto'"),
        ({"dtype": torch.float16}, "dtype must be one of torch.float64, torch.float32"),
        ({"output_fn": "logits"}, "output_fn must be callable, got 'logits'"),
        ({"output_fn": lambda output: output.logits}, "model or output_fn raised an error.*'logits'"),
    ],
)
def test_empirical_ntk_error_names_invalid_option(options, message):
    with pytest.raises(InputError, match=message):
        empirical_ntk(make_mlp(), make_inputs(3), **options)


@given(data=st.data(), axes=st.integers(1, 3), groups=st.integers(1, 2))
def test_empirical_ntk_matches_autograd_loop_for_random_convolution_options(data, axes, groups):
    def draw_sizes(min_size, max_size):
        return data.draw(st.tuples(*[st.integers(min_size, max_size)] * axes))

    layer_class = [nn.Conv1d, nn.Conv2d, nn.Conv3d][axes - 1]
    layer = layer_class(
        2,
        4,
        draw_sizes(1, 3),
        stride=draw_sizes(1, 3),
        padding=draw_sizes(0, 2),
        dilation=draw_sizes(1, 2),
        groups=groups,
    )
    model = LambdaModule(lambda net, x: net.layer(x).sin().flatten(1).sum(1), layer=layer).double()
    X = make_inputs(2, *draw_sizes(5, 6))
    assert_kernels_close(empirical_ntk(model, X, method="vectorized"), compute_reference_kernel(model, X))


@pytest.mark.parametrize("name", ["multiple outputs", "reused layer", "LSTM"])
def test_empirical_ntk_is_correct_at_reported_minimum_memory(name):
    make_model, X = MODELS[name]
    model = make_model().double()
    min_memory = get_min_memory(partial(empirical_ntk, model, X))
    expected = compute_reference_kernel(model, X)
    for memory in (min_memory, 3 * min_memory):
        assert_kernels_close(empirical_ntk(model, X, memory=memory), expected)
        assert_kernels_close(empirical_ntk(model, X, X[:4], memory=memory), expected[:, :4])


def test_empirical_ntk_converges_to_ntk_at_large_width():
    m, X = 20_000, make_inputs(3)
    first, signs = nn.Linear(3, m, bias=False), torch.randn(m).sign().double()
    nn.init.normal_(first.weight)
    K = empirical_ntk(LambdaModule(lambda net, x: net.first(x).relu() @ signs / m**0.5, first=first), X)
    assert (K - ntk(X)).norm() < 3 / m**0.5 * ntk(X).norm()


def test_empirical_ntk_concatenates_tuple_and_dict_outputs():
    body, X = make_mlp(4), make_inputs(3)
    split = LambdaModule(
        lambda net, x: {"a": net.body(x)[:, 0], "b": net.body(x)[:, 1:].split(2, 1)}, body=body
    )
    assert_kernels_close(empirical_ntk(split, X), empirical_ntk(body, X))


def test_empirical_ntk_returns_float64_array_for_array_like_input():
    model, X = make_mlp(), generator(0, "whole numbers").integers(0, 5, (6, 3))
    expected = empirical_ntk(model, torch.tensor(X).double()).numpy()
    negative_strides = X[::-1].copy()[::-1]
    for array_like in (
        X,
        X.tolist(),
        X.astype("u1"),
        X.astype("f2"),
        X.astype(object),
        negative_strides,
        pd.DataFrame(X),
    ):
        np.testing.assert_array_equal(empirical_ntk(model, array_like), expected, strict=True)


def test_empirical_ntk_casts_only_integer_valued_floats_to_indices():
    model, X = make_transformer(), make_tokens().double()
    assert torch.equal(empirical_ntk(model, X), empirical_ntk(model, make_tokens()))
    X[1, 1] = 0.5
    with pytest.raises(InputError, match="raised an error on examples"):
        empirical_ntk(model, X)


def test_empirical_ntk_falls_back_to_float32_if_model_requires_it():
    model, X = LambdaModule(lambda net, x: net.body(x.float()), body=make_mlp(2)), make_inputs(3)
    with pytest.warns(RuntimeWarning, match="model runs in torch.float32"):
        K = empirical_ntk(model, X)
    torch.testing.assert_close(K, compute_reference_kernel(model, X).double(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_empirical_ntk_runs_with_grad_mode_disabled(mode):
    model, X = make_mlp(), make_inputs(3)
    with mode():
        K = empirical_ntk(model, X.clone().requires_grad_())
    assert not K.requires_grad
    assert torch.equal(K, empirical_ntk(model, X))


@pytest.mark.parametrize("name", ["frozen and unused", "reused layer", "per-frame convolution"])
def test_empirical_ntk_input_gradient_passes_gradcheck(name):
    make_model, X = MODELS[name]
    model, X = make_model(), X[:3].clone().requires_grad_()
    assert torch.autograd.gradcheck(partial(empirical_ntk, model), (X,), fast_mode=True)
    assert torch.autograd.gradcheck(partial(empirical_ntk, model, X.detach().clone()), (X,), fast_mode=True)
    empirical_ntk(model, X).sum().backward()
    assert all(parameter.grad is None for parameter in model.parameters())


def test_empirical_ntk_rejects_input_gradient_without_vmap_support():
    with pytest.raises(InputError, match="detach X and Z"):
        empirical_ntk(make_branching_model(), make_inputs(3).requires_grad_())


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd, torch.func.vmap])
def test_empirical_ntk_rejects_torch_func_transforms(transform):
    with pytest.raises(InputError, match=r"with torch\.autograd"):
        transform(partial(empirical_ntk, make_mlp()))(make_inputs(3))


def forward_with_side_effects(net, x):
    net.calls += 1
    net.call_count_buffer = net.call_count_buffer + 1
    net.last = net.body(x)
    net.history.append(net.last)
    return net.last


@pytest.mark.parametrize("training", [False, True], ids=["accepted", "rejected"])
def test_empirical_ntk_does_not_modify_model_state(training):
    model = LambdaModule(forward_with_side_effects, body=make_normalized_model(), calls=0, history=[]).train(
        training
    )
    model.register_buffer("call_count_buffer", torch.zeros(1))
    X = make_inputs(2, 6, 6).float()
    model.body(X).sum().backward()
    pending_output = model.body(X).sum()

    def get_state():
        tensors = [
            *model.state_dict().values(),
            *(p.grad for p in model.parameters()),
            torch.get_rng_state(),
            X,
        ]
        modes = [module.training for module in model.modules()]
        addresses = [parameter.data_ptr() for parameter in model.parameters()]
        values = [(tensor.dtype, tensor.tolist()) for tensor in tensors]
        return values, modes, addresses, list(vars(model)), model.calls, len(model.history)

    expected_state = get_state()
    with pytest.raises(InputError) if training else nullcontext():
        empirical_ntk(model, X)
    assert get_state() == expected_state
    pending_output.backward()


def test_empirical_ntk_is_thread_safe_for_shared_model():
    model, X = make_mlp(), make_inputs(3)
    with ThreadPoolExecutor(4) as pool:
        kernels = list(pool.map(partial(empirical_ntk, model), [X] * 8))
    assert model[0].weight.dtype == torch.float32
    for K in kernels:
        assert_kernels_close(K, compute_reference_kernel(copy.deepcopy(model).double(), X))


def make_batch_centered_zero_model():
    model = LambdaModule(lambda net, x: net.last(x - x.mean(0)), last=nn.Linear(3, 1))
    nn.init.zeros_(model.last.weight)
    return model


def make_postprocessed_factory(function):
    return lambda: LambdaModule(lambda net, x: function(net.body(x)), body=make_mlp())


NOISE_RNG = generator(0, "noise")
INVALID_MODELS = {
    "low-probability dropout": (
        partial(make_mlp, 1, lambda: nn.Dropout(1e-9)),
        "draws random numbers.*model.eval",
    ),
    "NumPy noise": (make_postprocessed_factory(lambda f: f + NOISE_RNG.normal()), "is nondeterministic"),
    "batch norm": (
        partial(make_mlp, 1, lambda: nn.BatchNorm1d(20)),
        "other examples in the batch.*model.eval",
    ),
    "softmax over the batch": (
        make_postprocessed_factory(lambda f: f.softmax(0)),
        "other examples in the batch",
    ),
    "zero initialization": (make_batch_centered_zero_model, "other examples in the batch"),
    "scalar output": (make_postprocessed_factory(torch.sum), "one row per example"),
    "integer output": (
        make_postprocessed_factory(lambda f: f.argmax(1)),
        "floating-point tensors, got torch.int64",
    ),
    "detached": (make_postprocessed_factory(torch.detach), "does not depend"),
    "NaN": (make_postprocessed_factory(lambda f: f * torch.nan), "output contains NaN"),
    "infinite gradient": (make_postprocessed_factory(lambda f: (f - f.detach()).sqrt()), "not finite"),
    "frozen": (lambda: make_mlp().requires_grad_(False), "no trainable parameters"),
    "lazy": (lambda: nn.LazyLinear(1), "run one forward pass"),
    "not a module": (lambda: torch.sin, "must be a torch.nn.Module"),
    "wrong feature count": (lambda: nn.Linear(4, 1), r"raised an error on examples of shape \(3,\)"),
}


@pytest.mark.parametrize("name", INVALID_MODELS)
def test_empirical_ntk_rejects_invalid_model(name):
    make_model, message = INVALID_MODELS[name]
    with pytest.raises(InputError, match=message):
        empirical_ntk(make_model(), make_inputs(3))


def drop_rows_over_capacity(outputs):
    """Zero all but the 8 largest rows of `outputs`, like a mixture of experts with a capacity limit."""
    return outputs * (outputs.argsort(0, descending=True).argsort(0) < 8)


def center_large_batches(values):
    return values - values.mean(0) if len(values) > 16 else values


def make_zero_initialized_model():
    model = LambdaModule(lambda net, x: net.last(center_large_batches(x)), last=nn.Linear(3, 1, bias=False))
    nn.init.zeros_(model.last.weight)
    return model


@pytest.mark.parametrize(
    "make_model",
    [
        make_postprocessed_factory(drop_rows_over_capacity),
        make_postprocessed_factory(center_large_batches),
        make_zero_initialized_model,
    ],
)
@pytest.mark.parametrize("split", [None, 1], ids=["X", "Z"])
def test_empirical_ntk_rejects_batch_dependence_at_large_batch_size(make_model, split):
    X = gaussian(generator(0, "batch"), 300, 3)
    with pytest.raises(InputError, match="other examples in the batch"):
        empirical_ntk(make_model(), *([X] if split is None else X.tensor_split([split])))


def test_empirical_ntk_rejects_batch_dependence_with_equal_probe_rows():
    X = make_inputs(3)
    X[3] = X[6] = X[0]
    with pytest.raises(InputError, match="other examples in the batch"):
        empirical_ntk(make_postprocessed_factory(lambda f: f - f.mean(0))(), X)


def test_empirical_ntk_rejects_tensor_precomputed_from_parameter():
    model = LambdaModule(lambda net, x: net.layer(x) + net.offset, layer=nn.Linear(3, 1))
    model.offset = model.layer.weight.sum()
    with pytest.raises(InputError, match="computed from its parameters before"):
        empirical_ntk(model, make_inputs(3))


@pytest.mark.parametrize(
    ("X", "Z", "message"),
    [
        ([[1, np.nan, 0]], None, "X contains NaN"),
        ([[1, 2, 3]], np.empty((0, 3)), "Z must contain at least one example"),
        ([[1, 2, 3]], [[1, 2]], r"X\.shape\[1:\]=\(3,\), got \(2,\)"),
        ([["a", "b", "c"]], None, "X must be an array of real numbers"),
        ([[1j, 2, 3]], None, "X must be an array of real numbers"),
    ],
)
def test_empirical_ntk_error_names_invalid_input(X, Z, message):
    with pytest.raises(InputError, match=message):
        empirical_ntk(make_mlp(), X, Z)


def test_empirical_ntk_memory_error_reports_required_size():
    with pytest.raises(MemoryError, match=r"needs 8,000\.\d GB"):
        empirical_ntk(nn.Linear(1, 1), np.ones((1_000_000, 1)))


def test_kernel_ridge_with_empirical_ntk_matches_ridge_on_jacobian():
    model, X = make_mlp(), make_inputs(3)
    y = X[:4, 0] - X[:4, 0].mean()
    ridge = NTKRidge(mu=0.5, kernel=partial(empirical_ntk, model)).fit(X[:4].numpy(), y.numpy())
    J = compute_jacobian(copy.deepcopy(model).double(), X)
    weights = torch.linalg.solve(J[:4].T @ J[:4] + 0.5 * torch.eye(J.shape[1]), J[:4].T @ y)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ridge)).predict(X[4:].numpy()), J[4:] @ weights)


@pytest.mark.gpu
def test_empirical_ntk_runs_on_model_device():
    model, X = make_normalized_model(), make_inputs(2, 6, 6)
    expected = empirical_ntk(model, X)
    K = empirical_ntk(model.cuda(), X)
    assert K.is_cuda
    assert_kernels_close(K.cpu(), expected)


BIAS_USES = {
    "once": lambda net, h: net.last(h),
    "in two layers": lambda net, h: net.last(F.linear(h, net.weight, net.first.bias).tanh()),
    "outside its layer": lambda net, h: net.last(h * net.first.bias),
    "with a reused weight": lambda net, h: net.last(F.linear(h, net.first.weight).tanh()),
    "with a weight outside its layer": lambda net, h: net.last(h * net.first.weight[0]),
    "broadcast": lambda net, h: net.last(F.linear(h, net.weight, net.scalar).tanh()),
    "in an unused call": lambda net, h: (F.linear(h, net.weight, net.last.bias), net.last(h))[1],
}


@pytest.mark.parametrize("method", ["vectorized", "layerwise"])
@pytest.mark.parametrize("name", BIAS_USES)
def test_empirical_ntk_counts_each_bias_gradient_once(name, method):
    model = LambdaModule(
        lambda net, x: BIAS_USES[name](net, net.first(x).tanh()),
        first=nn.Linear(20, 20),
        last=nn.Linear(20, 20 if name == "in an unused call" else 2),
        weight=nn.Parameter(torch.randn(20, 20)),
        scalar=nn.Parameter(torch.randn(1)),
    ).double()
    X = torch.randn(4, 20, dtype=torch.float64)
    K = empirical_ntk(model, X, outputs="full", method=method)
    assert_kernels_close(K, empirical_ntk(model, X, outputs="full", method="jacobian"))
