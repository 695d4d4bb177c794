"""Time `empirical_ntk` against a plain autograd loop on a pretrained model, with one thread.

Usage: `python benchmarks/pretrained_models.py MODEL [--examples N] [--outputs C] [--dtype float32]`.

The models and outputs are those of docs/kernels.md. The first run downloads the model. resnet18 needs timm.
"""

import argparse
import copy
import resource
import time

import torch

from ntkcompanion import empirical_ntk

TEXT = "a wide network trained by gradient descent behaves like ridge regression with its tangent kernel"


def make_texts(n):
    """Return `n` texts of 8 to 15 words."""
    words = TEXT.split()
    return [" ".join((words[i % len(words) :] + words)[: 8 + i % 8]) for i in range(n)]


def load_resnet18(n, output_count):
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    return model, {"x": torch.randn(n, 3, 224, 224)}, lambda logits: logits[:, :output_count], "vectorized"


def load_minilm(n, output_count):
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = AutoTokenizer.from_pretrained(name)(make_texts(n), padding=True, return_tensors="pt")
    model = AutoModel.from_pretrained(name)
    return model, tokens, lambda output: output.last_hidden_state[:, 0, :output_count], "layerwise"


def load_distilgpt2(n, output_count):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    tokens = AutoTokenizer.from_pretrained(name)(
        make_texts(n), truncation=True, max_length=8, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(name)
    return model, tokens, lambda output: output.logits[:, -1, :output_count], "layerwise"


def compute_loop_kernel(model, inputs, output_fn, dtype):
    """Return J Jᵀ. Each example takes one forward pass, and each gradient is copied once, into J."""
    model = copy.deepcopy(model).to(dtype)
    parameters = list(model.parameters())
    sizes = [parameter.numel() for parameter in parameters]
    n, jacobian = len(next(iter(inputs.values()))), None
    for i in range(n):
        example = {
            key: x[i : i + 1].to(dtype if x.is_floating_point() else None) for key, x in inputs.items()
        }
        (outputs,) = output_fn(model(**example))
        if jacobian is None:
            jacobian = torch.empty(n, len(outputs), sum(sizes), dtype=dtype)
        for row, output in zip(jacobian[i], outputs, strict=True):
            gradients = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
            for part, gradient in zip(row.split(sizes), gradients, strict=True):
                part.view_as(gradient).copy_(gradient)
    return jacobian.flatten(1) @ jacobian.flatten(1).T


def measure_call(function):
    """Return the result of `function`, its processor time, and the process's peak memory so far in GB."""
    start = time.process_time()
    result = function()
    return result, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    loaders = {"resnet18": load_resnet18, "minilm": load_minilm, "distilgpt2": load_distilgpt2}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", choices=loaders)
    parser.add_argument("--examples", type=int, default=8)
    parser.add_argument("--outputs", type=int, default=2)
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, inputs, output_fn, method = loaders[arguments.model](arguments.examples, arguments.outputs)
    empirical_ntk(torch.nn.Linear(1, 1), [[1.0]])  # torch.func imports more modules on its first call
    dtype = getattr(torch, arguments.dtype)
    K, seconds, peak = measure_call(
        lambda: empirical_ntk(model, inputs, output_fn=output_fn, dtype=dtype, method=method)
    )
    expected, loop_seconds, loop_peak = measure_call(
        lambda: compute_loop_kernel(model, inputs, output_fn, dtype)
    )
    print(
        f"{arguments.model}, n={len(K)}, C={arguments.outputs}, {dtype}: "
        f"empirical_ntk {seconds:.1f} s, {peak:.1f} GB; loop {loop_seconds:.1f} s, {loop_peak:.1f} GB; "
        f"relative difference {(K - expected).abs().max() / expected.abs().max():.0e}"
    )


if __name__ == "__main__":
    main()
