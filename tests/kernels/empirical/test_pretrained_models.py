"""The examples of docs/kernels.md on pretrained models run, and match an explicit Jacobian. They download."""

import re
from pathlib import Path

import pytest
import torch

from ntkcompanion import empirical_ntk

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[3] / "docs" / "kernels.md"


@pytest.fixture(autouse=True)
def _bounded_hub_timeout(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "300")  # above 2³¹ ms, it overflows in the HTTP client


def run_example(model_name):
    """Run the block that loads `model_name`. Its fence is `py`, which the offline docs test skips."""
    blocks = re.findall(r"^```py\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    (code,) = (block for block in blocks if model_name in block)
    namespace = {}
    exec(code, namespace)
    return namespace


def assert_matches_jacobian(K, subscripts, model, compute_outputs, examples):
    """Assert that `K` is the contraction of two Jacobians whose result has the einsum `subscripts`."""
    parameters = list(model.double().parameters())
    gradients = [
        torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
        for example in examples
        for output in compute_outputs(example[None])[0]
    ]
    jacobians = (torch.stack(parts).flatten(1) for parts in zip(*gradients, strict=True))
    full = sum(J @ J.T for J in jacobians).view(len(K), len(gradients) // len(K), len(K), -1)
    expected = torch.einsum(subscripts, full)
    torch.testing.assert_close(K, expected, rtol=0, atol=1e-10 * expected.max().item())


def test_resnet18_example_matches_jacobian():
    pytest.importorskip("timm")  # not a test dependency: it needs a torchvision build that matches torch's
    example = run_example("timm/resnet18.a1_in1k")
    K, model, images = example["K"], example["model"], example["images"].double()
    assert_matches_jacobian(K, "icjd->ijcd", model, lambda image: model(image)[:, [207, 281]], images)


def test_resnet18_architecture_matches_jacobian():
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, images = ResNetForImageClassification(config).eval(), torch.randn(2, 3, 224, 224).double()
    K = empirical_ntk(model, images, outputs="full", method="vectorized")
    assert_matches_jacobian(K, "icjd->ijcd", model, lambda image: model(image).logits, images)


def test_minilm_example_matches_jacobian_without_padding():
    example = run_example("sentence-transformers/all-MiniLM-L6-v2")
    K, model, tokens, output_fn = (example[name] for name in ("K", "model", "tokens", "select_features"))
    assert not tokens.attention_mask.all()
    unpadded = [ids[mask == 1] for ids, mask in zip(tokens.input_ids, tokens.attention_mask, strict=True)]
    assert_matches_jacobian(K, "icjc->ij", model, lambda ids: output_fn(model(ids)), unpadded)


def test_distilgpt2_example_matches_jacobian():
    example = run_example("distilbert/distilgpt2")
    K, model, tokens, output_fn = (example[name] for name in ("K", "model", "tokens", "select_logits"))
    assert_matches_jacobian(K, "icjc->ijc", model, lambda ids: output_fn(model(ids)), tokens.input_ids)


def test_default_outputs_omit_attention_cache():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=5, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, input_ids = GPT2LMHeadModel(config).eval(), torch.randint(5, (3, 4))
    assert len(model(input_ids)) == 2  # logits and a cache
    K = empirical_ntk(model, input_ids, outputs="full", method="layerwise")
    assert_matches_jacobian(K, "icjd->ijcd", model, lambda ids: model(ids).logits.flatten(1), input_ids)
