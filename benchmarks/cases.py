"""Benchmark cases: the inputs of each workload, its implementations and the tolerance on their results."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from inputs import (
    make_image_estimator_inputs,
    make_implicit_inputs,
    make_mnist_inputs,
    make_model_inputs,
    make_point_estimator_inputs,
    make_ridge_inputs,
    make_shallow_inputs,
    make_simulated_inputs,
    make_sphere_inputs,
    make_table_inputs,
)

from ntkcompanion.experiments.mnist import load_digits


class Case(NamedTuple):
    title: str
    inputs: Callable[[], dict[str, Any]]
    implementations: dict[str, str]  # label -> "module:function" in implementations/, ntkcompanion first
    flops: float = 0  # of the textbook algorithm, for one step
    step_count: int = 1  # times are reported per step
    tolerance: float = 1e-8
    is_chaotic: bool = False  # float32 RMSprop: only the results of the warm-up are compared
    cores: Literal["all", "one", "each"] = "all"  # "each" runs one single-threaded process per core
    slow_peers: tuple[str, ...] = ()  # labels of peers that are never the fastest, which --short skips


def make_estimator_case(title, make_inputs, steps, cores="one", target_count=1):
    implementations = {
        "ntkcompanion": "with_ntkcompanion:prepare_estimator",
        "JAX": "with_jax:prepare_rmsprop",
    }
    if target_count == 1:
        implementations["plain torch"] = "with_torch:prepare_rmsprop"
    return Case(
        f"NetworkRegressor step, {title}" + (", one core" if cores == "one" else ""),
        partial(make_inputs, steps=steps),
        implementations,
        step_count=steps,
        tolerance=1e-2,
        is_chaotic=True,
        cores=cores,
        slow_peers=("plain torch",) if cores == "one" else (),
    )


def make_kernel_case(architecture, n, output_count, form):
    implementations = {"ntkcompanion": "with_ntkcompanion:prepare_empirical_ntk"}
    if architecture != "transformer":  # NNGeometry has no attention layer
        implementations["NNGeometry"] = "with_nngeometry:prepare_empirical_ntk"
    if architecture != "mlp" or n * output_count <= 500:  # its Jacobian takes 5 MB per row
        implementations["torch.func"] = "with_torch:prepare_empirical_ntk"
    return Case(
        f"Empirical NTK, {architecture}, n={n}, C={output_count}, {form}",
        partial(make_model_inputs, architecture, n, output_count, form=form),
        implementations,
        slow_peers=("torch.func",) if architecture in ("mlp", "cnn") else (),
    )


def make_operator_case(architecture, n):
    return Case(
        f"Kernel-vector product, {architecture}, n={n}, C=10",
        partial(make_model_inputs, architecture, n, 10),
        {
            "ntkcompanion": "with_ntkcompanion:prepare_kernel_product",
            "curvlinops": "with_curvlinops:prepare_kernel_product",
        },
    )


def make_main_cases(device):
    """Return the main comparisons by name. On a GPU `device`, each μ trains 100 networks."""
    copies, simulated_steps, mnist_steps = 1 if device == "cpu" else 100, 2000, 5000
    trainers = {
        "ntkcompanion": "with_subpackages:prepare_rmsprop",
        "plain torch": "with_torch:prepare_rmsprop",
        "JAX": "with_jax:prepare_rmsprop",
    }
    if device == "cpu":
        trainers |= {
            "plain torch, one loop on all cores": "with_torch:prepare_rmsprop_threaded",
            "torch, denormals flushed": "with_torch:prepare_rmsprop_flush_denormal",
            "Keras 3 with XLA": "with_keras:prepare_rmsprop",
        }
    slow_trainers = tuple(label for label in trainers if label not in ("ntkcompanion", "JAX"))

    def make_training_case(title, inputs, widths, batch, step_count):
        flops = 6 * batch * sum(a * b for a, b in pairwise(widths)) - 2 * batch * widths[0] * widths[1]
        options = {"tolerance": 1e-2, "is_chaotic": True, "cores": "each", "slow_peers": slow_trainers}
        return Case(title, inputs, trainers, flops, step_count, **options)

    return {
        "simulated": make_training_case(
            "RMSprop step, 2-500-500-1, n=100",
            partial(make_simulated_inputs, copies, simulated_steps),
            [2, 500, 500, 1],
            100,
            5 * copies * simulated_steps,
        ),
        "mnist": make_training_case(
            "RMSprop step, 784-500-500-1, batch 32",
            partial(make_mnist_inputs, copies, mnist_steps),
            [784, 500, 500, 1],
            32,
            2 * copies * mnist_steps,
        ),
        "estimator": make_estimator_case(
            "3-448-448-1, n=120", partial(make_point_estimator_inputs, 120, 3, 448), 2000, cores="all"
        ),
        "estimator_points": make_estimator_case(
            "5-320-320-1, n=200", partial(make_point_estimator_inputs, 200, 5, 320), 1000
        ),
        "estimator_images": make_estimator_case(
            "784-384-384-1, batch 64", partial(make_image_estimator_inputs, 2048, 384, batch=64), 1000
        ),
        "ridge": Case(
            "Validated ridge, n=3000, 100 μ, 700 label vectors",
            make_ridge_inputs,
            {
                "ntkcompanion": "with_subpackages:prepare_validated_ridge",
                "scikit-learn loop": "with_sklearn:prepare_validated_ridge",
                "himalaya": "with_himalaya:prepare_validated_ridge",
            },
            slow_peers=("scikit-learn loop",),
        ),
        "nystrom": Case(
            "Nyström ridge, n=50,000, 1,000 centers",
            partial(make_table_inputs, 50_000, 10),
            {
                "ntkcompanion": "with_ntkcompanion:prepare_nystrom",
                "scikit-learn": "with_sklearn:prepare_nystrom",
            },
            tolerance=0.05,  # on the test error: the two select different centers
        ),
        "empirical_mlp": make_kernel_case("mlp", 500, 1, "trace"),
        "empirical_cnn": make_kernel_case("cnn", 500, 1, "trace"),
        "full_mlp": make_kernel_case("mlp", 150, 10, "full"),
        "full_cnn": make_kernel_case("cnn", 100, 10, "full"),
        "operator_mlp": make_operator_case("mlp", 4000),
        "operator_cnn": make_operator_case("cnn", 2000),
        "gram": Case(
            "Gram matrix, n=9017, d=784",
            lambda: {"X": load_digits().X},
            {
                "ntkcompanion": "with_ntkcompanion:prepare_gram",
                "neural-tangents": "with_neural_tangents:prepare_gram",
            },
            flops=9017**2 * 784,
            tolerance=1e-7,
        ),
        "implicit": Case(
            "Implicit network step, n=200, m=1000",
            partial(make_implicit_inputs, 200, 784, 1000, alpha=0.01, steps=50),
            {
                "ntkcompanion": "with_subpackages:prepare_implicit_descent",
                "torchdeq": "with_torch:prepare_implicit_descent",
            },
            step_count=50,
            tolerance=1e-6,
        ),
    }


def make_additional_cases():
    """Return the comparisons on other sizes and architectures by name. --short omits them."""
    return {
        "estimator_targets": make_estimator_case(
            "10-48-48-1, n=200, 20 targets",
            partial(make_point_estimator_inputs, 200, 10, 48, target_count=20),
            500,
            cores="all",
            target_count=20,
        ),
        "large_mlp": make_kernel_case("mlp", 2000, 1, "trace"),
        "trace_mlp": make_kernel_case("mlp", 300, 5, "trace"),
        "trace_cnn": make_kernel_case("cnn", 200, 5, "trace"),
        "empirical_convolutional": make_kernel_case("convolutional", 600, 1, "trace"),
        "full_convolutional": make_kernel_case("convolutional", 150, 4, "full"),
        "empirical_transformer": make_kernel_case("transformer", 200, 1, "trace"),
        "shallow": Case(
            "One-hidden-layer step, n=50, m=32000",
            partial(make_shallow_inputs, 32000),
            {
                "ntkcompanion": "with_subpackages:prepare_shallow_descent",
                "autograd": "with_torch:prepare_shallow_descent",
            },
            step_count=200,
        ),
        "jacobian": Case(
            "Implicit Gram matrix H, n=50, m=500",
            partial(make_implicit_inputs, 50, 10, 500),
            {
                "ntkcompanion": "with_subpackages:prepare_implicit_gram",
                "torch.func": "with_torch:prepare_implicit_gram",
            },
        ),
    }


def make_scaling_cases():
    """Return cases for the public functions alone, from small inputs to ten times the usual size."""
    series = [
        (
            "with_ntkcompanion:prepare_gram",
            "ntk",
            [(50, 2), (2000, 2), (20_000, 2), (2000, 784), (20_000, 784)],
            {},
        ),
        ("with_ntkcompanion:prepare_fixed_ridge", "NTKRidge(1)", [(50, 2), (2000, 10), (20_000, 10)], {}),
        ("with_ntkcompanion:prepare_default_ridge", "NTKRidge()", [(50, 2), (500, 10), (5000, 10)], {}),
        (
            "with_ntkcompanion:prepare_nystrom_ntk",
            "NTKRidge(centers=1000)",
            [(10_000, 10), (1_000_000, 10)],
            {},
        ),
        (
            "with_ntkcompanion:prepare_early_stopping",
            "NTKEarlyStopping()",
            [(50, 2), (500, 10), (5000, 10)],
            {},
        ),
        (
            "with_ntkcompanion:prepare_network_regressor",
            "NetworkRegressor, m=50, 200 steps",
            [(100, 10)],
            {"m": 50},
        ),
        (
            "with_ntkcompanion:prepare_network_regressor",
            "NetworkRegressor, m=300, 200 steps",
            [(100, 10), (1000, 10), (10_000, 10)],
            {"m": 300},
        ),
        (
            "with_ntkcompanion:prepare_network_regressor",
            "NetworkRegressor, m=3000, 200 steps",
            [(100, 10)],
            {"m": 3000},
        ),
        (
            "with_subpackages:prepare_kernel_errors",
            "KernelErrors, 100 replications",
            [(100, 2)],
            {"count": 100},
        ),
        (
            "with_subpackages:prepare_kernel_errors",
            "KernelErrors, 1000 replications",
            [(100, 2)],
            {"count": 1000},
        ),
    ]
    return [
        Case(
            f"{title}, n={n}, d={d}",
            partial(make_sphere_inputs, n, d, **extra_inputs),
            {"ntkcompanion": implementation},
        )
        for implementation, title, sizes, extra_inputs in series
        for n, d in sizes
    ]
